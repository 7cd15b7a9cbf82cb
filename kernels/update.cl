// update: one optimiser step on a whole parameter. Gradients point at the target, so steps are added.
// `rates` holds the plain rate and Adam's bias-corrected one.
//
// With a `factor` for each row, `gradient` has a value for each column, and their product is the gradient.
// A gradient too large to square, or not a number, counts as 0 and leaves the parameter's `number` in `fault`.

#define UNSOUND as_int(1e18f)

// The values from `slow_start` to `slow_end` take only `pace` of their step.
INLINE vec paced(const vec step, const int e, TABLE Update *op) {
    Parts parts;
    parts.all = step;
    UNROLL for (int i = 0; i < VECTOR; i++)
        if (e + i >= op->slow_start && e + i < op->slow_end) parts.part[i] *= op->pace;
    return parts.all;
}

typedef union { wide all; vec part[WIDTH / VECTOR]; } Vectors;

// Most steps are `usual`: Adam's, with no penalty and at one pace. On a CPU they get a copy that asks no questions.
INLINE void take_steps(TABLE Update *op, const Box box, const Place at, const bool usual) {
    global float *weights = DATA(op->weight), *first = DATA(op->first), *second = DATA(op->second);
    const global float *gradient = DATA(op->gradient), *factor = DATA(op->factor), *rates = DATA(op->rates);
    const float rate = op->speed * rates[op->corrected], kept = 1.0f - op->decay * rates[0];
    const float scale = op->scale, pull = op->pull, clip = op->clip, least = op->least, epsilon = op->epsilon;
    const float l1 = op->l1, l2 = op->l2;
    const bool is_adam = usual || second;
    const int apart = op->factor.r, group = op->weight.g, row = op->weight.r;
    ivec largest = 0;  // of the gradients' magnitudes, as bits, which put a NaN above every number
    FOR_BOX(WIDTH) {
        const int e = g * group + r * row + c;
        if (LANES > 1 && c + LANES * WIDTH < box.c1) {
            const int later = e + (ONE_SAMPLE ? 1 : 2) * LANES * WIDTH;
            PREFETCH(weights + later);
            PREFETCH(first + later);
            if (second) PREFETCH(second + later);
        }
        Vectors w = {WHOLE(weights + e)}, m = {WHOLE(first + e)}, v = {is_adam ? WHOLE(second + e) : (wide)(0.0f)};
        const Vectors given = {factor ? factor[r * apart] * WHOLE(gradient + c)
                                      : scale * load_wide(gradient + e, 1, box.c1 - c)};
        UNROLL for (int i = 0; i < WIDTH / VECTOR; i++) {
            const vec own = w.part[i], raw = usual ? given.part[i] : given.part[i] - pull * own;
            const ivec size = as_ivec(magnitude(raw));
            const vec g = size < UNSOUND ? within(raw, clip) : (vec)(0.0f);
            largest = size > largest ? size : largest;
            vec step;
            if (is_adam) {
                m.part[i] = 0.9f * m.part[i] + (1.0f - 0.9f) * g;
                v.part[i] = 0.999f * v.part[i] + (1.0f - 0.999f) * g * g;
                if (!usual) v.part[i] = at_least(v.part[i], least);
                step = v.part[i] == 0.0f ? (vec)(0.0f) : m.part[i] / (root(v.part[i]) + epsilon);
                step = rate * (usual ? step : step - l1 * sign_of(own) - l2 * own);
            } else step = m.part[i] = rate * g + 0.9f * m.part[i];
            w.part[i] = kept * own + (!usual && e < op->slow_end ? paced(step, e + i * VECTOR, op) : step);
        }
        WHOLE(weights + e) = w.all, WHOLE(first + e) = m.all;
        if (is_adam) WHOLE(second + e) = v.all;
    }
    const Parts sizes = {as_vec(largest)};
    bool failed = false;
    UNROLL for (int i = 0; i < VECTOR; i++) failed |= as_int(sizes.part[i]) >= UNSOUND;
    if (failed && HAS(op->fault)) atomic_max((volatile global int *)DATA(op->fault), op->number);
}

BODY(update, Update) {
    const bool is_plain = op->l1 == 0.0f && op->l2 == 0.0f && op->pull == 0.0f && op->least == 0.0f && !op->slow_end;
    if (LANES == 1 && is_plain && HAS(op->second)) take_steps(op, box, at, true);
    else take_steps(op, box, at, false);
}
