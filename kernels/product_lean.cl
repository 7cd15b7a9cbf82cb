// product in blocks for one sample, where what counts is how soon a result is there. A warp takes a square of
// SIDE x SIDE and one slice of the sum, and loads its values one by one, whatever their layout. Lines past the edge
// repeat the last.
//
// A map, a neuron or a neuron's gradient may ride on it. A lane then hands its result on without a trip to memory,
// and what else the rider reads is loaded while the sum is under way.

#define SIDE (BLOCK / 2)

enum { START_OF_SUM, RIDER_READS = 11 };

// Where a lane finishes a value of one of the tile's squares, and all that it reads for that.
typedef struct { const global float *from[RIDER_READS]; global float *out, *mapped; int handed; } Spot;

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

INLINE Spot spot_of(const Box box, const Place at, const uint done, const uint value) {
    const Product copy = *(CHAIN Product *)at.source, *op = &copy;  // read anew, to free the registers in between
    int s, g, r, c;
    Spot spot = {{0}, 0, 0, 0};
    const bool inside = locate(&op->header, box, SIDE, SIDE, done + value / (SIDE * SIDE), &s, &g, &r, &c);
    r += value / SIDE % SIDE, c += value % SIDE;
    if (!(inside & (r < box.r1) & (c < box.c1))) return spot;
    spot.out = START(op->out) + INDEX(op->out), spot.from[START_OF_SUM] = PLACE(op->start);
    if (op->rider == CODE_MAP) {
        CHAIN Map *rider = RIDER(Map);
        spot.from[1] = PLACE(rider->a), spot.from[2] = PLACE(rider->b), spot.from[3] = PLACE(rider->c);
        spot.mapped = PLACE(rider->out), spot.from[4] = rider->accumulate ? spot.mapped : 0;
        FOUR(i) spot.handed |= (spot.from[1 + i] == spot.out) << i;
    } else if (op->rider == CODE_NEURON) {
        const int e = spot.out - START(RIDER(Neuron)->x);
        CELL_READS(RIDER(Neuron), e);
    } else if (op->rider == CODE_NEURON_GRADIENT) {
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

// A lane's terms of one step of the sum, [term][line], and where it finds the next.
typedef struct { float x[4][2], w[4][2]; } Step;
typedef struct { const global float *a[2], *b[2]; int a_step, b_step, k; } Cursor;

INLINE void read_step(Step *step, Cursor *at, const int depth, const int slices) {
    FOUR(n) BOTH(i) {
        const bool exists = at->k + 4 * n < depth;
        step->x[n][i] = exists ? at->a[i][n * at->a_step] : 0.0f;
        step->w[n][i] = exists ? at->b[i][n * at->b_step] : 0.0f;
    }
    BOTH(i) at->a[i] += 4 * slices * at->a_step, at->b[i] += 4 * slices * at->b_step;
    at->k += slices * STEP;
}

// The sum has rows `line` and `line + 8`, and two columns in each half of the square.
INLINE void multiply_step(float4 *sum, const Step *step) {
    float d[2][4];
    BOTH(j) FOUR(n) d[j][n] = 0.0f;
    BOTH(h) {
        Split left[4], right[2][2];
        FOUR(n) left[n] = split(step->x[2 * h + n / 2][n % 2]);
        FOUR(n) right[n % 2][n / 2] = split(step->w[2 * h + n / 2][n % 2]);
        BOTH(j) MMA(d[j], left, low, right[j], high);
        BOTH(j) MMA(d[j], left, high, right[j], low);
        BOTH(j) MMA(d[j], left, high, right[j], high);
    }
    BOTH(j) sum[j] += (float4)(d[j][0], d[j][1], d[j][2], d[j][3]);
}

INLINE void product_in_blocks(TABLE Product *op, const Box box, const Place at) {
    const int depth = op->depth, line = at.lane >> 2 & 7, own = at.lane & 3;
    local float *parts = (local float *)at.scratch;
    TEAM
    FOR_CREWS(box, SIDE, SIDE, BLOCK) {
        const int k = team.slice * STEP + own, terms = inside ? depth : 0;
        const uint values = 8 * min(team.together, BLOCK * (op->header.items - done));
        Cursor next = {{0}, {0}, 4 * op->a.k, 4 * op->b.k, k};
        BOTH(i) {
            next.a[i] = DATA(op->a) + (g * op->a.g + min(r + line + 8 * i, box.r1 - 1) * op->a.r + k * op->a.k);
            next.b[i] = DATA(op->b) + (g * op->b.g + min(c + line + 8 * i, box.c1 - 1) * op->b.c + k * op->b.k);
        }
        // Weights, biases and a neuron's values may have left the cache. The lane's first value comes last.
        Spot spot = {{0}, 0, 0, 0};
        ROLLED for (int value = at.lane + (values - 1 & -LANES); value >= 0; value -= LANES) {
            spot = spot_of(box, at, done, value);
            UNROLL for (int i = 0; i < RIDER_READS; i++) if (spot.from[i]) PREFETCH(spot.from[i]);
        }
        if (done == 0) {
            ROLLED for (int ahead = 0; k + 4 * ahead < depth; ahead += 4 * team.slices)
                FOUR(n) BOTH(i) if (k + 4 * (ahead + n) < depth) {
                    PREFETCH(next.a[i] + (ahead + n) * next.a_step);
                    PREFETCH(next.b[i] + (ahead + n) * next.b_step);
                }
            asm volatile("" : "+l"(next.a[0]), "+l"(next.a[1]), "+l"(next.b[0]), "+l"(next.b[1]), "+l"(spot.out));
            await(at);
        } else SYNC_LOCAL();
        Step step;
        float read[RIDER_READS];
        read_step(&step, &next, terms, team.slices);
        read_spot(read, &spot);
        float4 sum[2] = {(float4)(0.0f), (float4)(0.0f)};
        ROLLED while (next.k - own < terms) {
            const Step last = step;
            read_step(&step, &next, terms, team.slices);
            multiply_step(sum, &last);
        }
        if (inside) multiply_step(sum, &step);
        // Each warp leaves its square row by row, and then a lane takes one value of each.
        local float2 *square = (local float2 *)(parts + (at.lane & -BLOCK) * 8) + (line * SIDE / 2 + own);
        BOTH(j) square[4 * j] = sum[j].lo, square[4 * j + 4 * SIDE] = sum[j].hi;
        SYNC_LOCAL();
        ROLLED for (uint value = at.lane;;) {
            float shares[LANES / BLOCK], total = read[START_OF_SUM];
            UNROLL for (int i = 0; i < LANES / BLOCK; i++)
                shares[i] = i < team.slices ? parts[value + i * 8 * team.together] : 0.0f;
            UNROLL for (int i = 0; i < LANES / BLOCK; i += 2) total += shares[i] + shares[i + 1];
            if (op->activation != ACTIVATION_NONE || op->finite) total = finished(total, op);
            if (spot.out) {
                *spot.out = total;
                hand_on(op->rider, total, &spot, read, box, at);
            }
            if ((value += LANES) >= values) break;
            spot = spot_of(box, at, done, value);
            read_spot(read, &spot);
        }
    }
}
