// With one sample, a map, a neuron or a neuron's gradient may ride on a product. A lane then hands its result on
// without a trip to memory, and what else the rider reads is loaded while the sum is under way.

enum { START_OF_SUM, RIDER_READS = 11 };

// Where a lane finishes a value of the product, and all that it reads for that.
typedef struct { const global float *from[RIDER_READS]; global float *out, *mapped; int handed; } Spot;
#define NO_SPOT ((Spot){{0}, 0, 0, 0})

#define RIDER(Type) ((CHAIN Type *)((CHAIN Product *)at.source + 1))
#define PLACE(operand) (HAS(operand) ? START(operand) + INDEX(operand) : 0)
#define CELL_READS(rider, e)                                                                              \
    spot.from[1] = START(rider->mean) + e, spot.from[2] = START(rider->variance) + e,                     \
    spot.from[3] = START(rider->gamma) + e, spot.from[4] = START(rider->beta) + e,                        \
    spot.from[5] = START(rider->threshold) + e, spot.from[6] = START(rider->gate) + e,                    \
    spot.from[7] = START(rider->membrane) + e, spot.from[8] = START(rider->count)
#define RIDING_CELL                                                                                       \
    const bool usual = true;                                                                              \
    ALONE                                                                                                 \
    Cell cells[1] = {BLANK_CELL};                                                                         \
    cells->mean = read[1], cells->variance = read[2], cells->gamma = read[3], cells->beta = read[4];      \
    cells->threshold = read[5], cells->gate = read[6], cells->held = read[7];

INLINE Spot spot_at(const Product *op, const int rides, const int g, const int r, const int c, const Place at) {
    const int s = 0;
    Spot spot = NO_SPOT;
    spot.out = START(op->out) + INDEX(op->out), spot.from[START_OF_SUM] = PLACE(op->start);
    if (rides == CODE_MAP) {
        CHAIN Map *rider = RIDER(Map);
        spot.from[1] = PLACE(rider->a), spot.from[2] = PLACE(rider->b), spot.from[3] = PLACE(rider->c);
        spot.mapped = PLACE(rider->out), spot.from[4] = rider->accumulate ? spot.mapped : 0;
        FOUR(i) spot.handed |= (spot.from[1 + i] == spot.out) << i;
    } else if (rides == CODE_NEURON) {
        const int e = spot.out - START(RIDER(Neuron)->x);
        CELL_READS(RIDER(Neuron), e);
    } else if (rides == CODE_NEURON_GRADIENT) {
        CHAIN NeuronGradient *rider = RIDER(NeuronGradient);
        const int e = spot.out - START(rider->dy);
        CELL_READS(rider, e), spot.from[9] = START(rider->x) + e, spot.from[10] = START(rider->y) + e;
    }
    return spot;
}

INLINE void read_spot(float *read, const Spot *spot) {
    UNROLL for (int i = 0; i < RIDER_READS; i++) read[i] = spot->from[i] ? *spot->from[i] : 0.0f;
}

INLINE void hand_on(const int rider, const float total, const Spot *spot, float *read, const Box box, const Place at) {
    if (rider == CODE_MAP) {
        const Map op = *RIDER(Map);
        FOUR(i) if (spot->handed >> i & 1) read[1 + i] = total;
        *spot->mapped = (op.accumulate ? read[4] : -0.0f) + mapped(&op, read[1], read[2], read[3]);
    } else if (rider == CODE_NEURON) {
        const Neuron copy = *RIDER(Neuron), *op = &copy;
        RIDING_CELL
        cells->input = total;
        const int e = spot->out - START(op->x);
        if (op->learns) advance_cells(op, cells, read[8], e, 0, box, inside, team, at, usual, true);
        else advance_cells(op, cells, 0.0f, e, 0, box, inside, team, at, usual, false);
    } else if (rider == CODE_NEURON_GRADIENT) {
        const NeuronGradient copy = *RIDER(NeuronGradient), *op = &copy;
        RIDING_CELL
        cells->input = read[9], cells->spike = read[10], cells->gradient = total;
        const int e = spot->out - START(op->dy);
        reverse_cells(op, cells, op->learns ? read[8] : INFINITY, e, 0, box, inside, team, at, usual);
    }
}
