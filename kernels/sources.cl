// Values that come from no layer: random draws and the code of a bar's time.

INLINE uint scramble(uint x) {
    x = (x ^ (x >> 16)) * 0x7feb352du;
    x = (x ^ (x >> 15)) * 0x846ca68bu;
    return x ^ (x >> 16);
}

// Counter-based, so that a draw depends on no order of execution.
INLINE uint random_bits(const uint key, const uint counter) { return scramble(key ^ scramble(counter + 0x9e3779b9u)); }

// In (0, 1).
INLINE float uniform(const uint key, const uint counter) {
    return ((random_bits(key, counter) >> 9) + 0.5f) * 0x1p-23f;
}

// Where i goes in a random order of `length` things: a Feistel network, applied until it lands inside.
INLINE uint shuffled(const uint key, uint i, const uint length) {
    const uint bits = (33 - clz(length)) / 2, low = (1u << bits) - 1;
    do
        for (uint turn = 0; turn < 8; turn++)
            i = (i & low) << bits | ((i >> bits) ^ (random_bits(key, (i & low) * 8 + turn) & low));
    while (i >= length);
    return i;
}

// `clock` holds the net's seed and the number of the block's first bar.
BODY(draw, Draw) {
    const global uint *clock = (const global uint *)DATA(op->clock);
    global float *out = DATA(op->out);
    const int length = op->header.size[3];
    FOR_BOX(1) {
        const uint bar = clock[1] + at.bar + s / op->streams;
        const uint key = random_bits(random_bits(random_bits(clock[0], bar), s % op->streams), op->salt);
        float v = 0.0f;
        if (op->distribution == DISTRIBUTION_UNIFORM) v = uniform(key, c);
        else if (op->distribution == DISTRIBUTION_NORMAL)
            v = sqrt(-2.0f * log(uniform(key, 2 * c))) * cospi(2.0f * uniform(key, 2 * c + 1));
        else if (op->distribution == DISTRIBUTION_KEEP) v = shuffled(key, c, length) >= op->zeros;
        else  // a mask: half as many picks as positions, which may repeat
            for (int pick = 0; pick < length / 2; pick++)
                v = mul_hi(random_bits(key, pick), (uint)length) == c ? 1.0f : v;
        out[INDEX(op->out)] = v;
    }
}

// out[g, r, c] = (sin, cos) of pi * (time[g] / period[c]) * 2^(r + 1)
BODY(time_code, TimeCode) {
    const global float *times = DATA(op->times), *periods = DATA(op->periods);
    global float *out = DATA(op->out);
    FOR_BOX(1) {
        const float time = times[INDEX(op->times)], period = periods[c];
        // OpenCL's division may be 2.5 units off, and at Unix times one unit turns the angle by radians.
        // The exact remainder corrects it to the nearest float.
        float turns = time / period;
        turns += fma(-turns, period, time) / period;
        const float angle = ldexp(M_PI_F * turns, r + 1);
        out[INDEX(op->out)] = sin(angle);
        out[INDEX(op->out) + op->out.k] = cos(angle);
    }
}
