// What a neuron keeps may have left the cache, and can come back while its task waits.

#if ONE_SAMPLE && NVIDIA && !defined(BAKED)
#define WARM(operand) if (HAS(op->operand)) PREFETCH(START(op->operand) + ELEMENT(op->y));
#define WARM_CELLS(Type, more)                                                                    \
    {                                                                                             \
        CHAIN Type *op = (CHAIN Type *)header;                                                    \
        const Header own = *header;                                                               \
        ROLLED for (int item = at.lane, s, g, r, c; item < own.items; item += LANES)              \
            if (locate(&own, box, 1, 1, item, &s, &g, &r, &c)) {                                  \
                WARM(mean) WARM(variance) WARM(gamma) WARM(beta) WARM(threshold) WARM(gate)       \
                WARM(membrane) more                                                               \
            }                                                                                     \
    }

INLINE void warm(CHAIN int *chain, const Place at) {
    CHAIN int *tile = at.task->tile;
    ROLLED for (int word = 0; word < at.task->words;) {
        CHAIN Header *header = (CHAIN Header *)(chain + word);
        const Box box = BOX(header);
        if (header->code == CODE_NEURON) WARM_CELLS(Neuron, )
        if (header->code == CODE_NEURON_GRADIENT) WARM_CELLS(NeuronGradient, WARM(x) WARM(y))
        word += header->words;
    }
}
#else
#define warm(chain, at)
#endif
