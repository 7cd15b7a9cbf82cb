// attend: self-attention over spikes on tensor cores, without its square of scores ever reaching memory.
// Each warp takes WARP_LINES of the `own` lines through the `other` lines, which the work-group stages in local
// memory together with those of `paired`. With P = softmax(own . other), it sums
//   P . paired                                     in the forward pass, and for the values' gradient;
//   (P * (own_pull . paired - delta)) . other      for the gradients of the queries and of the keys.
// The forward pass leaves log2 of each query's sum in `level`. `delta` is result . gradient, by query.

#define STAGED_LINES 32
#define PITCH 40  // with ORDERED, no two lanes read one bank. Column BLOCK holds a line's level and delta.
#define STAGED_VECTORS (2 * STAGED_LINES * PITCH / 4)
#define ORDERED(n) ((((n) >> 1) + ((n) & 4)) ^ 2 * ((n) & 1))  // the line, among eight, in column n of the scores
#define STAGERS (LANES < 128 ? LANES : 128)
#define SHARES (256 / STAGERS)  // a lane's vectors of each staged operand
#define SIDES_OF_DEPTH BOTH(side) if (side == 0 || is_deep)
#define EACH_TILE FOUR(j) if (j < tiles)
#define HEAD(operand) (START(operand) + (s * (operand).s + g * (operand).g))

// A lane's part of 16 rows and 8 columns, as tensor cores give it, and of 16 rows and 8 terms, as they take it.
typedef float Results[4];  // [2 * row + column]
typedef float Terms[4];    // [2 * term + row]

// Four terms of a line from `first` on. Past either edge, values from inside stand in.
INLINE wide four_terms(const global float *head, CHAIN Operand *of, CHAIN Attend *op, const int line, const int first) {
    const global float *p = head + min(line, op->header.size[2] - 1) * of->r;
    if (op->aligned) return WHOLE(p + min(first, op->depth - 4));
    WideParts terms;
    FOUR(n) terms.part[n] = p[min(first + n, op->depth - 1) * of->k];
    return terms.all;
}

// Of the lane's two rows, with zeros past the depth.
INLINE void read_own(Terms *own, const global float *head, CHAIN Operand *of, CHAIN Attend *op, const int row,
                     const int quad) {
    BOTH(side) BOTH(i) {
        WideParts terms;
        terms.all = four_terms(head, of, op, row + 8 * i, STEP * side + 4 * quad);
        FOUR(n) own[2 * side + n / 2][n % 2 * 2 + i] = STEP * side + 4 * quad + n < op->depth ? terms.part[n] : 0.0f;
    }
}

// own . staged, of which at least one holds spikes.
INLINE void score(Results *w, const int tiles, Terms *own, const local float *staged, const bool is_deep,
                  const bool own_is_exact, const bool staged_is_exact) {
    EACH_TILE FOUR(n) w[j][n] = 0.0f;
    SIDES_OF_DEPTH {
        WideParts terms[4];
        EACH_TILE terms[j].all = *(local wide *)(staged + (8 * j * PITCH + STEP * side));
        BOTH(h) {
            Split left[4], right[2];
            if (!own_is_exact) FOUR(n) asm volatile("" : "+f"(own[2 * side + h][n]));  // no registers for the parts
            FOUR(n) left[n] = split(own[2 * side + h][n]);
            EACH_TILE {
                BOTH(n) right[n] = split(terms[j].part[2 * h + n]);
                if (!own_is_exact) MMA(w[j], left, low, right, high);
                if (!staged_is_exact) MMA(w[j], left, high, right, low);
                MMA(w[j], left, high, right, high);
            }
        }
    }
}

// sum = kept * sum + w . staged. `apart` leads from the line of a lane's first column to that of its second.
INLINE void add_weighted(Results *sum, const float *kept, Results *w, const int tiles, const local float *staged,
                         const int apart, const bool is_deep, const bool staged_is_exact) {
    SIDES_OF_DEPTH {
        Results d[2];
        BOTH(n) FOUR(i) d[n][i] = 0.0f;
        EACH_TILE {
            Split left[4], right[2][2];
            FOUR(n) left[n] = split(w[j][n % 2 * 2 + n / 2]);
            BOTH(n) BOTH(e) right[n][e] = split((staged + e * apart)[8 * j * PITCH + STEP * side + 8 * n]);
            BOTH(n) MMA(d[n], left, low, right[n], high);
            if (!staged_is_exact) BOTH(n) MMA(d[n], left, high, right[n], low);
            BOTH(n) MMA(d[n], left, high, right[n], high);
        }
        BOTH(n) FOUR(i) sum[2 * side + n][i] = kept[i / 2] * sum[2 * side + n][i] + d[n][i];
    }
}

// What a lane stages of the next lines. Neighbouring lanes take neighbours in memory.
typedef struct { WideParts other[SHARES], paired[SHARES]; float2 totals; } Share;

#define EACH_SHARE                                                                                     \
    UNROLL for (int n = 0, line, term; n < SHARES; n++)            \
        if (line = (op->aligned ? (lane + n * STAGERS) >> 2 : lane) & 31,                                \
            term = n * STAGERS / 128 * STEP + 4 * ((op->aligned ? lane : (lane + n * STAGERS) >> 5) & 3), \
            n < SHARES / 2 || op->depth > STEP)

// Past the edges it keeps what it had, which is finite and gets no weight.
INLINE void fetch_terms(WideParts *terms, const global float *head, CHAIN Operand *of, CHAIN Attend *op,
                        const int line, const int first) {
    const int apart = of->k, left = op->depth - first;
    const global float *p = head + (line * of->r + first * apart);
    if (!op->aligned) { FOUR(n) if (n < left) terms->part[n] = p[n * apart]; }
    else if (left > 0) terms->all = WHOLE(p);
}

INLINE void fetch_share(Share *share, CHAIN Attend *op, const global float *other, const global float *paired,
                        const int totals, const int first, int lane, const bool owns_keys, const bool pulls) {
    const int length = op->header.size[2];
    lane &= STAGERS - 1;
    if (owns_keys && lane < STAGED_LINES && first + lane < length) {
        share->totals.x = START(op->level)[totals + first + lane];
        if (pulls) share->totals.y = START(op->delta)[totals + first + lane];
    }
    EACH_SHARE if (first + line < length) {
        fetch_terms(share->other + n, other, &op->other, op, first + line, term);
        fetch_terms(share->paired + n, paired, &op->paired, op, first + line, term);
    }
}

INLINE void stage(const Share *share, CHAIN Attend *op, local float *others, local float *pairs, int lane) {
    lane &= STAGERS - 1;
    if (lane < STAGED_LINES) *(local float2 *)(others + lane * PITCH + BLOCK) = share->totals;
    EACH_SHARE {
        *(local wide *)(others + (line * PITCH + term)) = share->other[n].all;
        *(local wide *)(pairs + (line * PITCH + term)) = share->paired[n].all;
    }
}

#define EACH_SCORE EACH_TILE BOTH(i) BOTH(e)
#define SCORE(of) of[j][2 * i + e]
#define OTHER_LINE (from + (ORDERED(2 * quad) ^ 2 * e) + 8 * j)
#define OWN_PLACE \
    const int quad = lane & 3, line = lane >> 2 & 7, row = box.r0 + (uint)lane / BLOCK * WARP_LINES + line;

INLINE void attend_head(CHAIN Attend *op, const Box box, const Place at, const bool is_forward, const bool pulls,
                        const bool stages, const bool sums) {
    const int s = box.s0, g = box.g0, length = op->header.size[2], tiles = is_forward ? 4 : 2;
    const bool is_deep = op->depth > STEP, masked = op->masked, owns_keys = !is_forward && (!pulls || op->owns_keys);
    local float *others = (local float *)at.scratch, *pairs = others + STAGED_LINES * PITCH;
    int lane = at.lane;

    // Masked, a query sees only the keys from its own on.
    const int start = masked && !owns_keys ? box.r0 & -STAGED_LINES : 0, end = masked && owns_keys ? box.r1 : length;
    const global float *other = HEAD(op->other), *paired = HEAD(op->paired);
    const int totals = s * op->level.s + g * op->level.g;  // delta is laid out alike
    Share share;
    UNROLL for (int n = 0; n < SHARES; n++) share.other[n].all = share.paired[n].all = 0.0f;
    share.totals = 0.0f;
    if (stages) fetch_share(&share, op, other, paired, totals, start, lane, owns_keys, pulls);
    Terms own[4], pull[4];
    Results sum[4];
    FOUR(n) FOUR(i) sum[n][i] = 0.0f;
    float level[2], mass[2], diagonal[2];  // `mass` is the sum of the weights so far, or delta
    if (sums) {
        OWN_PLACE
        read_own(own, HEAD(op->own), &op->own, op, row, quad);
        if (pulls) read_own(pull, HEAD(op->own_pull), &op->own_pull, op, row, quad);
        BOTH(i) {
            const int inside = min(row + 8 * i, length - 1);
            diagonal[i] = START(op->diagonal)[inside];
            level[i] = is_forward ? -1e30f : owns_keys ? 0.0f : HEAD(op->level)[inside];
            mass[i] = is_forward || owns_keys ? 0.0f : HEAD(op->delta)[inside];
        }
    }

    ROLLED for (int first = start; first < end; first += STAGED_LINES) {
        OPAQUE(lane);
        SYNC_LOCAL();
        if (stages) stage(&share, op, others, pairs, lane);
        SYNC_LOCAL();
        if (stages && first + STAGED_LINES < end)
            fetch_share(&share, op, other, paired, totals, first + STAGED_LINES, lane, owns_keys, pulls);
        OPAQUE(lane);
        OWN_PLACE
        const int own_block = row & -STAGED_LINES;
        if (!sums || row - line >= box.r1 || (masked && (owns_keys ? first > own_block : first < own_block))) continue;

        ROLLED for (int from = first; from < first + STAGED_LINES; from += 8 * tiles) {
            const int dotted = (from - first + ORDERED(line)) * PITCH + 4 * quad;
            const int weighed = (from - first + ORDERED(2 * quad)) * PITCH, apart = (quad < 2 ? 2 : -2) * PITCH;
            Results w[4], slopes[4];
            score(w, tiles, own, others + dotted, is_deep, true, true);
            if (first == own_block || first + STAGED_LINES > length) EACH_SCORE {
                const int low = masked && !owns_keys ? row + 8 * i : 0;
                const int high = masked && owns_keys ? min(row + 8 * i + 1, length) : length;
                if (OTHER_LINE == row + 8 * i) SCORE(w) += diagonal[i];
                if ((uint)(OTHER_LINE - low) >= (uint)(high - low)) SCORE(w) = -INFINITY;
            }
            float kept[2] = {1.0f, 1.0f};
            if (is_forward) {
                float top[2] = {-INFINITY, -INFINITY};
                EACH_SCORE top[i] = fmax(top[i], SCORE(w));
                BOTH(i) {
                    BOTH(n) top[i] = fmax(top[i], from_lane(top[i], 1 << n));
                    top[i] = fmax(level[i], top[i] * M_LOG2E_F);
                    kept[i] = native_exp2(level[i] - top[i]);
                    level[i] = top[i], mass[i] *= kept[i];
                }
                EACH_SCORE mass[i] += SCORE(w) = native_exp2(SCORE(w) * M_LOG2E_F - level[i]);
            } else {
                if (pulls && owns_keys) score(slopes, tiles, pull, pairs + dotted, is_deep, true, false);
                else if (pulls) score(slopes, tiles, pull, pairs + dotted, is_deep, false, true);
                EACH_SCORE {
                    const float2 totals = *(local float2 *)(others + weighed + e * apart + (8 * j * PITCH + BLOCK));
                    SCORE(w) = native_exp2(SCORE(w) * M_LOG2E_F - (pulls ? level[i] + totals.x : totals.x));
                    if (pulls) SCORE(w) *= SCORE(slopes) - mass[i] - totals.y;
                }
                if (pulls && !owns_keys && first == own_block)  // that register is no longer needed
                    EACH_SCORE if (OTHER_LINE == row + 8 * i) diagonal[i] = SCORE(w);
            }
            const local float *summed = (pulls ? others : pairs) + (weighed + line);
            add_weighted(sum, kept, w, tiles, summed, apart, is_deep, is_forward || pulls);
        }
    }

    OPAQUE(lane);
    OWN_PLACE
    if (sums) BOTH(i) {
        if (is_forward) BOTH(n) mass[i] += from_lane(mass[i], 1 << n);
        if (row + 8 * i >= box.r1) continue;
        if (is_forward && quad == 0) HEAD(op->level)[row + 8 * i] = level[i] + log(mass[i]) * M_LOG2E_F;
        if (pulls && !owns_keys && (ORDERED(2 * quad) | 2) == (line | 2))
            HEAD(op->ddiagonal)[row + 8 * i] = diagonal[i];
        const float share = is_forward ? 1.0f / mass[i] : 1.0f;
        global float *out = HEAD(op->out) + ((row + 8 * i) * op->out.r + 2 * quad * op->out.k);
        FOUR(n) {
            const float2 pair = share * (float2)(sum[n][2 * i], sum[n][2 * i + 1]);
            const int left = op->depth - 8 * n - 2 * quad;
            if (op->aligned && left > 0) *(global float2 *)(out + 8 * n) = pair;
            else BOTH(e) if (e < left) out[(8 * n + e) * op->out.k] = e ? pair.y : pair.x;
        }
    }
}

// Where there are warps enough, some only stage and the others only sum, which takes fewer registers.
BODY(attend, Attend) {
    CHAIN Attend *call = (CHAIN Attend *)at.source;  // there are none to spare for a copy
    const bool is_alone = LANES == STAGERS;
    if (!is_alone && at.lane >= STAGERS) attend_head(call, box, at, call->is_forward, HAS(call->own_pull), true, false);
    else if (call->is_forward) attend_head(call, box, at, true, false, is_alone, true);
    else if (HAS(call->own_pull)) attend_head(call, box, at, false, true, is_alone, true);
    else attend_head(call, box, at, false, false, is_alone, true);
}
