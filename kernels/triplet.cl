// The batch-hard triplet loss, for each view apart. s counts bars, whose streams are a batch; each is an anchor.

#define LEAST_SQUARE 1e-12f
#define ANCHORS 32  // a row of streams has room for a multiple of these, and anything may stand past its end
#define PIECE 16  // values of an embedding whose gradient is collected together

// The rows of the choices in a view. A partner is its stream plus 1, and all are 0 where an anchor lacks either one.
// PULL and PUSH are the hinge's slopes by the two distances, divided by those distances.
enum { POSITIVE, NEGATIVE, PULL, PUSH, HINGE };

// Keeps the first of the highest scores.
INLINE void keep_best(vec *best, vec *partner, const ivec counts, const vec score, const int other) {
    const ivec better = counts & (score > *best);
    *best = better ? score : *best, *partner = better ? (vec)(other + 1) : *partner;
}

// An item is a vector of anchors in view g. The embeddings and the evidence have a row of streams for each k.
// Evidence: the valid flag, the label and the segment's number.
BODY(hardest, Hardest) {
    const int streams = op->streams, size = op->size, pitch = op->evidence.k;
    const float gap = op->gap;
    TEAM
    FOR_SLICED(box, VECTOR) {
        const global float *f = OF_SAMPLE(op->f) + g * op->f.g;
        const global float *valid = OF_SAMPLE(op->evidence), *labels = valid + pitch, *numbers = labels + pitch;
        const vec own_label = VEC(labels + c), own_number = VEC(numbers + c);
        const ivec is_valid = VEC(valid + c) > 0.0f;
        // The farthest of the class, and the nearest of another, whose score is minus its square.
        vec best[2] = {(vec)(0.0f), (vec)(-INFINITY)}, partners[2] = {(vec)(0.0f), (vec)(0.0f)};
        SLICED(first, streams, VECTOR) {
#if NVIDIA
            // Registers hold the loads of only a few rows, and each batch of them would wait for the far cache.
            for (int k = 0; k < min(size, 32); k++)
                asm volatile("prefetch.global.L1 [%0]; prefetch.global.L1 [%1];"
                             ::"l"(f + k * pitch + first), "l"(f + k * pitch + c));
#endif
            vec squares[VECTOR];
            UNROLL for (int i = 0; i < VECTOR; i++) squares[i] = 0.0f;
#if LANES > 1
#pragma unroll 8
#endif
            for (int k = 0; k < size; k++) {
                const global float *row = f + k * pitch;
                const Parts others = {VEC(row + first)};
                UNROLL for (int i = 0; i < VECTOR; i++) {
                    const vec d = VEC(row + c) - (LANES == 1 ? row[first + i] : others.part[i]);
                    squares[i] += d * d;
                }
            }
            const Parts flag = {VEC(valid + first)}, label = {VEC(labels + first)}, number = {VEC(numbers + first)};
            EACH_PART(streams - first) {
                const vec square = at_least(squares[i], LEAST_SQUARE);
                const ivec pairs = is_valid & ((vec)(flag.part[i]) > 0.0f) & (square < INFINITY) &
                                   (magnitude(number.part[i] - own_number) > gap);
                keep_best(best, partners, pairs & (own_label == label.part[i]), square, first + i);
                keep_best(best + 1, partners + 1, pairs & (own_label != label.part[i]), -square, first + i);
            }
        }
#if LANES > 1
        const vec own_best[2] = {best[0], best[1]};
        combine_slices(best, 2, true);
        BOTH(i) partners[i] = own_best[i] == best[i] ? -partners[i] : (vec)(-INFINITY);
        combine_slices(partners, 2, true);
        BOTH(i) partners[i] = -partners[i];
#endif
        const vec far = best[0], near = -best[1], by_far = inverse_root(far), by_near = inverse_root(near);
        const ivec is_anchor = (partners[0] > 0.0f) & (partners[1] > 0.0f);
        const vec hinge = op->margin + (far * by_far - near * by_near);
        const ivec counts = is_anchor & (hinge > 0.0f);
#define CHOOSE(row, condition, value) \
    STORE(DATA(op->choices) + row * pitch, op->choices, condition ? value : (vec)(0.0f))
        if (LEADS) {
            CHOOSE(POSITIVE, is_anchor, partners[0]);
            CHOOSE(NEGATIVE, is_anchor, partners[1]);
            // A distance has no slope where it is held at its least.
            CHOOSE(PULL, (counts & (far > LEAST_SQUARE)), by_far);
            CHOOSE(PUSH, (counts & (near > LEAST_SQUARE)), -by_near);
            CHOOSE(HINGE, counts, hinge);
        }
#undef CHOOSE
    }
}

#define EACH_VECTOR UNROLL for (int v = 0; v < PIECE / VECTOR; v++)

// Adds the weighted difference of two streams' pieces, of whose embeddings `count` values are left.
INLINE void add_difference(vec *sums, const float weight, const vec *own, const global float *other, const int count) {
    vec theirs[PIECE / VECTOR];
    EACH_VECTOR theirs[v] = load(other + v * VECTOR, 1, count - v * VECTOR);
    EACH_VECTOR sums[v] += weight * (own[v] - theirs[v]);
}

// Stream r collects from the anchors that chose it in view g, so it is the one writer of its gradient.
// An item is the c-th piece of its embedding.
BODY(triplet_gradient, TripletGradient) {
    const int streams = op->streams, pitch = op->choices.k;
    TEAM
    FOR_SLICED(box, 1) {
        const global float *choices = OF_SAMPLE(op->choices) + g * op->choices.g, *dy = OF_SAMPLE(op->dy);
        const global float *f = OF_SAMPLE(op->f) + g * op->f.g + c * PIECE;
        const int count = op->size - c * PIECE, f_pitch = op->f.r, dy_pitch = op->dy.r;
        const float self = r + 1;
#define CHOICE(row, anchor) choices[(row) * pitch + (anchor)]
        vec own[PIECE / VECTOR], sums[PIECE / VECTOR + 1], *anchors = sums + PIECE / VECTOR;
        EACH_VECTOR own[v] = load(f + r * f_pitch + v * VECTOR, 1, count - v * VECTOR), sums[v] = 0.0f;
        *anchors = 0.0f;
        SLICED(row, 2, 1) {  // as an anchor itself
            const int partner = CHOICE(POSITIVE + row, r);
            const float weight = CHOICE(PULL + row, r) * dy[r * dy_pitch];
            if (partner) add_difference(sums, weight, own, f + (partner - 1) * f_pitch, count);
        }
        SLICED(first, streams, ANCHORS) {
            uint choosers = 0;
            UNROLL for (int i = 0; i < ANCHORS; i += VECTOR) {
                const vec positive = VEC(&CHOICE(POSITIVE, first + i)), negative = VEC(&CHOICE(NEGATIVE, first + i));
                const ivec is_anchor = (positive > 0.0f) & (counting(i) < (float)(streams - first));
                choosers |= bits_of(is_anchor & ((positive == self) | (negative == self))) << i;
                *anchors += is_anchor ? (vec)(1.0f) : (vec)(0.0f);
            }
            FOR_BITS(anchor, first, choosers) {
                const float pull = CHOICE(PULL, anchor), push = CHOICE(PUSH, anchor);
                const float weight = (CHOICE(POSITIVE, anchor) == self ? pull : push) * dy[anchor * dy_pitch];
                add_difference(sums, weight, own, f + anchor * f_pitch, count);
            }
        }
#undef CHOICE
        combine_slices(sums, PIECE / VECTOR + 1, false);
        const float share = sum_of(*anchors) > 0.0f ? streams / (op->views * sum_of(*anchors)) : 0.0f;
        global float *out = OF_SAMPLE(op->out) + g * op->out.g + r * op->out.r + c * PIECE;
        if (LEADS) EACH_VECTOR {
            const vec before = op->accumulate ? load(out + v * VECTOR, 1, count - v * VECTOR) : (vec)(0.0f);
            store(out + v * VECTOR, 1, count - v * VECTOR, before + share * sums[v]);
        }
    }
}
