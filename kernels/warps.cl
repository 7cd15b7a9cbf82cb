// Reads and writes at positions that a flow gives.

// The cell below where slice m's cell x reads, the share of the one above, and whether the position was on the grid.
#define SOURCE(x, m)                                                 \
    const float speed = OF_SAMPLE(op->lags)[m] * op->unit;           \
    const float wanted = x + OF_SAMPLE(op->flow)[x] * speed;         \
    const float q = bounded(wanted, 0.0f, op->cells - 1);            \
    const int below = min((int)q, op->cells - 2);                    \
    const float above = q - below;                                   \
    const bool is_on_grid = q == wanted

// Features are [slices, cells, channels].
#define FEATURES(operand, m, x) (OF_SAMPLE(operand) + (m) * (operand).g + (x) * (operand).r)

BODY(warp, Warp) {
    FOR_BOX(VECTOR) {
        SOURCE(r, g);
        const global float *low = FEATURES(op->features, g, below) + c, *high = low + op->features.r;
        const vec y = (1.0f - above) * load(low, 1, box.c1 - c) + above * load(high, 1, box.c1 - c);
        STORE(DATA(op->out), op->out, y);
    }
}

// An item owns its channels of a slice, in all cells.
BODY(warp_to_features, WarpToFeatures) {
    FOR_BOX(VECTOR) {
        const int left = box.c1 - c;
        ROLLED for (int x = 0; x < op->cells; x++) store(FEATURES(op->out, g, x) + c, 1, left, 0.0f);
        ROLLED for (int x = 0; x < op->cells; x++) {
            SOURCE(x, g);
            global float *low = FEATURES(op->out, g, below) + c, *high = low + op->out.r;
            const vec dy = load(FEATURES(op->dy, g, x) + c, 1, left);
            const vec low_sum = load(low, 1, left), high_sum = load(high, 1, left);
            store(low, 1, left, low_sum + (1.0f - above) * dy);
            store(high, 1, left, high_sum + above * dy);
        }
    }
}

// An item is cell c.
BODY(warp_to_flow, WarpToFlow) {
    TEAM
    FOR_SLICED(box, 1) {
        vec sum = 0.0f;
        SLICED(m, op->slices, 1) {
            SOURCE(c, m);
            const global float *low = FEATURES(op->features, m, below), *high = low + op->features.r;
            const global float *dy = FEATURES(op->dy, m, c);
            ROLLED for (int i = 0, left = op->channels; is_on_grid && left > 0; i += VECTOR, left -= VECTOR)
                sum += speed * load(dy + i, 1, left) * (load(high + i, 1, left) - load(low + i, 1, left));
        }
        sum_slices(sum);
        if (LEADS) DATA(op->out)[INDEX(op->out)] = sum_of(sum);
    }
}

// Cell r's window in level c of the pyramid, which is [cells, all levels]. It begins between `first` and the next.
#define WINDOW                                                                                                    \
    const int count = op->cells >> c, taps = 2 * op->radius + 1, level = scale_start(op->cells, c);               \
    const float q = bounded((r - OF_SAMPLE(op->flow)[r]) / (1 << c), -op->radius - 2, count + op->radius + 1);    \
    const int whole = (int)q - (q < (int)q), first = whole - op->radius;                                          \
    const float above = q - whole
#define OF_CELL(operand) (OF_SAMPLE(operand) + r * (operand).r)

INLINE float or_zero(const global float *row, const int i, const int count) {
    return i >= 0 && i < count ? row[i] : 0.0f;
}

BODY(look_up, LookUp) {
    FOR_BOX(1) {
        WINDOW;
        const global float *row = OF_CELL(op->pyramid) + level;
        global float *window = OF_CELL(op->out) + c * taps;
        float low = or_zero(row, first, count);
        ROLLED for (int d = 0; d < taps; d++) {
            const float high = or_zero(row, first + d + 1, count);
            window[d] = (1.0f - above) * low + above * high;
            low = high;
        }
    }
}

BODY(look_up_gradient, LookUpGradient) {
    FOR_BOX(1) {
        WINDOW;
        const global float *window = OF_CELL(op->dy) + c * taps;
        global float *row = OF_CELL(op->out) + level;
        ROLLED for (int i = 0; i < count; i += VECTOR) store(row + i, 1, count - i, 0.0f);
        ROLLED for (int d = first < 0 ? -first : 0; d <= taps && first + d < count; d++)
            row[first + d] = (1.0f - above) * or_zero(window, d, taps) + above * or_zero(window, d - 1, taps);
    }
}

// Each cell collects the flows that land within one cell of it.
BODY(forward_warp, ForwardWarp) {
    FOR_BOX(VECTOR) {
        const global float *flow = OF_SAMPLE(op->flow);
        const float shift = *OF_SAMPLE(op->shift);
        vec sum = 0.0f, weight = 0.0f;
        UNROLL_ON_GPU for (int x = 0; x < op->cells; x++) {
            const vec share = at_least(1.0f - magnitude(x + flow[x] - shift - counting(c)), 0.0f);
            sum += share * flow[x], weight += share;
        }
        STORE(DATA(op->out), op->out, weight > 1e-6f ? sum / weight : (vec)(0.0f));
    }
}
