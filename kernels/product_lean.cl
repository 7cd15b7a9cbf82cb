// product for one sample, where what counts is how soon a result is there. Addresses are found before the task's wait.
//
// In blocks, a warp takes a square of SIDE x SIDE and one slice of the sum, and loads its values one by one, whatever
// their layout. Lines past the edge repeat the last.

#include "riders.cl"

#define SIDE (BLOCK / 2)

INLINE Spot spot_of(const Box box, const Place at, const uint done, const uint value) {
    const Product op = *(CHAIN Product *)at.source;  // read anew, to free the registers in between
    int s, g, r, c;
    const bool inside = locate(&op.header, box, SIDE, SIDE, done + value / (SIDE * SIDE), &s, &g, &r, &c);
    r += value / SIDE % SIDE, c += value % SIDE;
    return (inside & (r < box.r1) & (c < box.c1)) ? spot_at(&op, op.rider, g, r, c, at) : NO_SPOT;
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
        Spot spot = NO_SPOT;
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

// Where a product is small, there is a lane for each slice of each sum, and it loads all its terms at once.
INLINE void product_by_values(TABLE Product *op, const Box box, const Place at) {
    TEAM
    int s, g, r, c;
    inside = locate(&op->header, box, 1, 1, team.seat, &s, &g, &r, &c);
    const int terms = inside ? (op->depth - team.slice + team.slices - 1) >> op->header.slices : 0;
    const int a_step = team.slices * op->a.k, b_step = team.slices * op->b.k, rider = op->rider ? CODE_MAP : 0;
    const global float *a = START(op->a) + (g * op->a.g + r * op->a.r + team.slice * op->a.k);
    const global float *b = START(op->b) + (g * op->b.g + c * op->b.c + team.slice * op->b.k);
    Spot spot = LEADS ? spot_at(op, rider, g, r, c, at) : NO_SPOT;
    asm volatile("" : "+l"(a), "+l"(b), "+l"(spot.out));
    await(at);
    float read[RIDER_READS], x[SMALL_TERMS], w[SMALL_TERMS], total = 0.0f;
    read_spot(read, &spot);
#define ADD_TERMS(count)                                                                        \
    {                                                                                           \
        UNROLL for (int i = 0; i < count; i++)                                                  \
            x[i] = i < terms ? a[i * a_step] : 0.0f, w[i] = i < terms ? b[i * b_step] : 0.0f;   \
        UNROLL for (int i = 0; i < count; i++) total += x[i] * w[i];                            \
    }
    if (op->depth <= 4 * team.slices) ADD_TERMS(4) else ADD_TERMS(SMALL_TERMS)
#undef ADD_TERMS
    if (team.in_warp) sum_slices(total);
    else if (team.slices > 1) {
        local float *parts = (local float *)at.scratch + at.lane;
        *parts = total;
        SYNC_LOCAL();
        if (LEADS) UNROLL for (int i = 1; i < SMALL_SLICES; i++)
            total += i < team.slices ? parts[i * team.together] : 0.0f;
    }
    if (!LEADS) return;
    total += read[START_OF_SUM];
    if (op->activation != ACTIVATION_NONE || op->finite) total = finished(total, op);
    *spot.out = total;
    hand_on(rider, total, &spot, read, box, at);
}
