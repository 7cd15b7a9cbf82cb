// update: one optimiser step on a whole parameter. Gradients point at the target, so steps are added.
// `rates` holds the plain rate and Adam's bias-corrected one.
//
// With a `factor` for each row, `gradient` has a value for each column, and their product is the gradient.
// A gradient too large to square, or not a number, counts as 0 and leaves the parameter's `number` in `fault`.

// The values from `slow_start` to `slow_end` take only `pace` of their step.
INLINE vec paced(const vec step, const int e, TABLE Update *op) {
    Parts parts;
    parts.all = step;
    UNROLL for (int i = 0; i < VECTOR; i++)
        if (e + i >= op->slow_start && e + i < op->slow_end) parts.part[i] *= op->pace;
    return parts.all;
}

// Most steps are `usual`: Adam's, with no penalty and at one pace. On a CPU they get a copy that asks no questions.
INLINE void take_steps(TABLE Update *op, const Box box, const Place at, const bool usual) {
    global float *weights = DATA(op->weight), *first = DATA(op->first), *second = DATA(op->second);
    const global float *gradient = DATA(op->gradient), *factor = DATA(op->factor), *rates = DATA(op->rates);
    const float rate = op->speed * rates[op->corrected], kept = 1.0f - op->decay * rates[0];
    const float scale = op->scale, pull = op->pull, clip = op->clip, least = op->least, epsilon = op->epsilon;
    const float l1 = op->l1, l2 = op->l2;
    const bool is_adam = usual || second;
    const int apart = op->factor.r;
    Parts faults;
    faults.all = 0.0f;
    FOR_BOX(VECTOR) {
        const int e = ELEMENT(op->weight);
        if (LANES > 1 && c + 2 * LANES * VECTOR < box.c1) {
            const int later = e + 2 * LANES * VECTOR;
            PREFETCH(weights + later);
            PREFETCH(first + later);
            if (second) PREFETCH(second + later);
        }
        const vec w = VEC(weights + e), last = VEC(first + e), square = is_adam ? VEC(second + e) : (vec)(0.0f);
        const vec given = factor ? factor[r * apart] * VEC(gradient + c) : scale * load(gradient + e, 1, box.c1 - c);
        const vec raw = usual ? given : given - pull * w;
        const ivec is_sound = magnitude(raw) < 1e18f;
        const vec g = is_sound ? within(raw, clip) : (vec)(0.0f);
        faults.all = is_sound ? faults.all : (vec)(1.0f);
        vec step;
        if (is_adam) {
            const vec m = 0.9f * last + (1.0f - 0.9f) * g;
            vec v = 0.999f * square + (1.0f - 0.999f) * g * g;
            if (!usual) v = at_least(v, least);
            VEC(first + e) = m;
            VEC(second + e) = v;
            step = v == 0.0f ? (vec)(0.0f) : m / (root(v) + epsilon);
            step = rate * (usual ? step : step - l1 * sign_of(w) - l2 * w);
        } else {
            step = rate * g + 0.9f * last;
            VEC(first + e) = step;
        }
        VEC(weights + e) = kept * w + (!usual && e < op->slow_end ? paced(step, e, op) : step);
    }
    bool failed = false;
    UNROLL for (int i = 0; i < VECTOR; i++) failed |= faults.part[i] != 0.0f;
    if (failed && HAS(op->fault)) atomic_max((volatile global int *)DATA(op->fault), op->number);
}

BODY(update, Update) {
    const bool is_plain = op->l1 == 0.0f && op->l2 == 0.0f && op->pull == 0.0f && op->least == 0.0f && !op->slow_end;
    if (LANES == 1 && is_plain && HAS(op->second)) take_steps(op, box, at, true);
    else take_steps(op, box, at, false);
}
