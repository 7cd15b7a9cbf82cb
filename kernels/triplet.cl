// The batch-hard triplet loss, for each view apart. s counts bars, whose streams are a batch; each is an anchor.

#define LEAST_SQUARE 1e-12f
#define ANCHORS 32  // a row of streams has room for a multiple of these, and anything may stand past its end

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
            vec squares[VECTOR];
            UNROLL for (int i = 0; i < VECTOR; i++) squares[i] = 0.0f;
            UNROLL_ON_GPU for (int k = 0; k < size; k++) {
                const global float *row = f + k * pitch;
                const Parts others = {VEC(row + first)};
                UNROLL for (int i = 0; i < VECTOR; i++) {
                    const vec d = VEC(row + c) - (LANES == 1 ? row[first + i] : others.part[i]);
                    squares[i] += d * d;
                }
            }
            EACH_PART(streams - first) {
                const vec square = at_least(squares[i], LEAST_SQUARE);
                const ivec pairs = is_valid & ((vec)(valid[first + i]) > 0.0f) & (square < INFINITY) &
                                   (magnitude(numbers[first + i] - own_number) > gap);
                keep_best(best, partners, pairs & (own_label == labels[first + i]), square, first + i);
                keep_best(best + 1, partners + 1, pairs & (own_label != labels[first + i]), -square, first + i);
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

// Stream g collects from the anchors that chose it in view r, so it is the one writer of its gradient.
BODY(triplet_gradient, TripletGradient) {
    const int streams = op->streams, pitch = op->choices.k;
    TEAM
    FOR_SLICED(box, VECTOR) {
        const global float *choices = OF_SAMPLE(op->choices) + r * op->choices.r, *dy = OF_SAMPLE(op->dy);
        const global float *f = OF_SAMPLE(op->f) + r * op->f.r + c;
#define CHOICE(row, anchor) choices[(row) * pitch + (anchor)]
#define EMBEDDING(stream) load(f + (stream) * op->f.g, 1, box.c1 - c)
        const vec own = EMBEDDING(g);
        const float self = g + 1;
        vec sums[2] = {(vec)(0.0f), (vec)(0.0f)};  // the gradient, and the number of anchors
        if (team.slice == 0 && CHOICE(POSITIVE, g) > 0.0f)
            sums[0] = dy[g * op->dy.g] * (CHOICE(PULL, g) * (own - EMBEDDING((int)CHOICE(POSITIVE, g) - 1)) +
                                          CHOICE(PUSH, g) * (own - EMBEDDING((int)CHOICE(NEGATIVE, g) - 1)));
        SLICED(first, streams, ANCHORS) {
            uint choosers = 0;
            UNROLL for (int i = 0; i < ANCHORS; i += VECTOR) {
                const vec positive = VEC(&CHOICE(POSITIVE, first + i)), negative = VEC(&CHOICE(NEGATIVE, first + i));
                const ivec is_anchor = (positive > 0.0f) & (counting(i) < (float)(streams - first));
                choosers |= bits_of(is_anchor & ((positive == self) | (negative == self))) << i;
                sums[1] += is_anchor ? (vec)(1.0f) : (vec)(0.0f);
            }
            FOR_BITS(anchor, first, choosers) {
                const float pull = CHOICE(PULL, anchor), push = CHOICE(PUSH, anchor);
                const float weight = (CHOICE(POSITIVE, anchor) == self ? pull : push) * dy[anchor * op->dy.g];
                sums[0] += weight * (own - EMBEDDING(anchor));
            }
        }
#undef CHOICE
#undef EMBEDDING
        combine_slices(sums, 2, false);
        const float anchors = sum_of(sums[1]), share = anchors > 0.0f ? streams / (op->views * anchors) : 0.0f;
        if (LEADS) {
            const vec before = op->accumulate ? LOAD(DATA(op->out), op->out) : (vec)(0.0f);
            STORE(DATA(op->out), op->out, before + share * sums[0]);
        }
    }
}
