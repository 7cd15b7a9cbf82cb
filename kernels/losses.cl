// Losses that give their value and their slopes in one pass. Both are multiplied by the sample's `share`.

// An item is a bar, whose streams are a batch; c counts them. Each gets the mean of its terms, or 1, and a weight by
// which the mean over all streams, which an update takes, is the mean over the valid ones.
BODY(over_valid, OverValid) {
    const int streams = op->streams;
#define STREAMS(operand, k) load(OF_SAMPLE(operand) + i * (operand).c + (k), (operand).c, streams - i)
    TEAM
    FOR_SLICED(box, 1) {
        vec valid = 0.0f;
        SLICED(i, streams, VECTOR) valid += STREAMS(op->flags, 0) > 0.0f ? (vec)(1.0f) : (vec)(0.0f);
        sum_slices(valid);
        const float share = streams / sum_of(valid) / max(op->count, 1);
        SLICED(i, streams, VECTOR) {
            vec sum = op->count ? 0.0f : 1.0f;
            UNROLL_ON_GPU for (int k = 0; k < op->count; k++) sum += STREAMS(op->terms, k * op->terms.k);
            const vec weighed = STREAMS(op->flags, 0) > 0.0f ? share * sum : (vec)(0.0f);
            store(OF_SAMPLE(op->out) + i * op->out.c, op->out.c, streams - i, weighed);
        }
    }
#undef STREAMS
}

// Of a loss whose own gradient is not -1. A map would take several times as long, on a CPU mostly to wake its cores.
BODY(loss_gradient, LossGradient) {
    const global float *downhill = DATA(op->downhill), *dy = DATA(op->dy);
    global float *out = DATA(op->out);
    FOR_BOX(VECTOR) STORE(out, op->out, -dy[s * op->dy.s] * LOAD(downhill, op->downhill));
}

// The scale and the first cell of a flow's n-th vector, if it has so many. No vector spans two scales.
INLINE bool vector_of_flow(int n, const int cells, const int scales, int *scale, int *i) {
    ROLLED for (*scale = 0; *scale < scales; n -= ((cells >> (*scale)++) + VECTOR - 1) / VECTOR)
        if ((*i = n * VECTOR) < cells >> *scale) return true;
    return false;
}

// Evidence: the time-at-price profiles of the previous segment and of this one.
BODY(photometric, Photometric) {
    const int cells = op->cells, scales = op->scales;
    const float smoothness = op->smoothness;
    TEAM
    FOR_SLICED(box, 1) {
        const global float *before = OF_SAMPLE(op->evidence), *now = before + cells;
        const float share = *OF_SAMPLE(op->share) / scales;
        vec sum = 0.0f;
        ROLLED for (int n = team.slice, scale, i; inside && vector_of_flow(n, cells, scales, &scale, &i);
                    n += team.slices) {
            const int length = cells >> scale, start = scale_start(cells, scale);
            const global float *flow = OF_SAMPLE(op->x) + start;
            const float size = 1 << scale, sharpness = 0.25f / size;
            const vec centre = counting(i) * size + 0.5f * (size - 1.0f);
            const vec origin = centre - load(flow + i, 1, length - i);
            vec warped = 0.0f, frame = 0.0f, steepness = 0.0f, rough_slope;
            ROLLED for (int first = 0; first < cells; first += VECTOR) {  // a segment visits few cells
                const vec earlier = load(before + first, 1, cells - first), later = load(now + first, 1, cells - first);
                FOR_BITS(j, first, bits_of(earlier != 0.0f)) {
                    const vec step = sigmoid((origin - (float)j) * sharpness);
                    warped += before[j] * step;
                    steepness += before[j] * step * (1.0f - step);
                }
                FOR_BITS(j, first, bits_of(later != 0.0f)) frame += now[j] * sigmoid((centre - (float)j) * sharpness);
            }
            const vec e = warped - frame, square = e * e + 1e-6f;
            const vec penalty = exp_of(0.45f * logarithm(square)) / (float)length;
            const vec rough = roughness(flow, i, length, &rough_slope);
            const vec slope = -0.9f * sharpness * steepness * e * penalty / square;
            sum += counting(i) < (float)length ? penalty + smoothness * rough : (vec)(0.0f);
            if (HAS(op->downhill))
                store(OF_SAMPLE(op->downhill) + start + i, 1, length - i, -share * (slope + smoothness * rough_slope));
        }
        sum_slices(sum);
        if (LEADS) *OF_SAMPLE(op->value) = share * sum_of(sum);
    }
}

// Evidence: the target, and the mask of the values that count.
BODY(sequence, Sequence) {
    const int size = op->size, passes = op->passes, x_row = op->x.r;
    TEAM
    // Up to four slices take turns with the passes, from the last, and the others with the values.
    const int down = min(team.slices, passes > 2 ? 4 : passes), across = team.slices / down, row = team.slice / across;
    float first_weight = 1.0f, decay = 1.0f;
    for (int i = 0; i < down; i++) first_weight *= i < row ? op->decay : 1.0f, decay *= op->decay;
    FOR_SLICED(box, 1) {
        const global float *x = OF_SAMPLE(op->x), *target = OF_SAMPLE(op->evidence), *mask = target + size;
        global float *downhill = HAS(op->downhill) ? OF_SAMPLE(op->downhill) : 0;
        const float share = *OF_SAMPLE(op->share);
        vec masked = 0.0f, sum = 0.0f;
        SLICED(i, size, VECTOR) masked += load(mask + i, 1, size - i);
        sum_slices(masked);
        const float mean = sum_of(masked) > 0.0f ? share / sum_of(masked) : 0.0f;
        ROLLED for (int i = (team.slice - row * across) * VECTOR; inside && i < size; i += across * VECTOR) {
            const vec wanted = load(target + i, 1, size - i), counts = load(mask + i, 1, size - i);
            float weight = mean * first_weight;
            ROLLED for (int pass = passes - 1 - row; pass >= 0; pass -= down, weight *= decay) {
                const vec e = wanted - load(x + pass * x_row + i, 1, size - i), weights = weight * counts;
                sum += weights * magnitude(e);
                if (downhill) store(downhill + pass * size + i, 1, size - i, weights * sign_of(e));
            }
        }
        sum_slices(sum);
        if (LEADS) *OF_SAMPLE(op->value) = sum_of(sum);
    }
}

// Evidence: the label. Classes are few, so a CPU's vectors take streams side by side.
// A GPU has lanes to spare, so each takes one stream, and the compiler drops the rest of its vectors.
BODY(cross_entropy, CrossEntropy) {
    const int classes = op->classes;
    const float smoothing = op->smoothing;
    TEAM
    FOR_SLICED(box, LANES == 1 ? VECTOR : 1) {
        const int streams = LANES == 1 ? box.c1 - c : 1;
#define STREAMS(operand, offset) DATA(operand) + (INDEX(operand) + (offset)), (operand).c, streams
#define OF_CLASS(operand) STREAMS(operand, view * (operand).g + k * (operand).k)
        const vec label = load(STREAMS(op->evidence, 0)), share = load(STREAMS(op->share, 0)) / (float)op->views;
        vec loss = 0.0f;
        SLICED(view, op->views, 1) {
            vec top = -INFINITY, sum = 0.0f, expected = 0.0f;
            UNROLL_ON_GPU for (int k = 0; k < classes; k++) top = at_least(load(OF_CLASS(op->x)), top);
            ROLLED for (int k = 0; k < classes; k++) sum += exp_of(at_least(load(OF_CLASS(op->x)) - top, -80.0f));
            ROLLED for (int k = 0; k < classes; k++) {
                const vec z = load(OF_CLASS(op->x)) - top;
                const vec wanted = smoothing / classes + (label == (float)k ? (vec)(1.0f - smoothing) : (vec)(0.0f));
                expected += wanted * z;
                if (HAS(op->downhill))
                    store(OF_CLASS(op->downhill), share * (wanted - exp_of(at_least(z, -80.0f)) / sum));
            }
            loss += logarithm(sum) - expected;
        }
        if (LANES > 1) loss = loss.x;
        sum_slices(loss);
        if (LEADS) store(STREAMS(op->value, 0), share * loss);
#undef STREAMS
#undef OF_CLASS
    }
}
