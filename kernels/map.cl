// map: one element-wise function of up to three views, stored or added.

// How much of a normalised value survives the training noise; `draw` is uniform in [0, 1].
INLINE vec kept_share(const vec draw) { return 1.0f - 0.01f * draw; }

INLINE vec linear(TABLE Map *op, const vec a, const vec b) { return op->p * a + op->q * b + op->shift; }

INLINE vec map_value(TABLE Map *op, const vec a, const vec b, const vec c) {
    switch (op->function) {
    case FUNCTION_LINEAR: return finish(linear(op, a, b), op->activation, op->finite);
    case FUNCTION_MULTIPLY: return a * b;
    case FUNCTION_BLEND: return a * b + (1.0f - a) * c;
    case FUNCTION_SCALED_DIFFERENCE: return a * (b - c);
    case FUNCTION_SLOPE: return a * slope(b, op->activation);
    case FUNCTION_LIMITED_SLOPE: return limited_gradient(a, b, op->activation, op->p);
    case FUNCTION_NOISE: return root(kept_share(c)) * a + root(0.01f * c) * magnitude(b) * sign_of(a);
    case FUNCTION_NOISE_SLOPE: return root(kept_share(b)) * a;
    case FUNCTION_EXPONENTIAL: return exp_of(within(a, 87.0f));
    case FUNCTION_RATIO: return b == 0.0f ? (vec)(0.0f) : a / b;
    case FUNCTION_COUNT: return at_most(a + op->shift, op->p);
    default: return a + op->shift < op->p ? a + op->shift : a + op->shift - op->p;  // FUNCTION_WRAP
    }
}

// Copies and sums, which are most maps, go past the choice of a function.
INLINE vec mapped(TABLE Map *op, const vec a, const vec b, const vec c) {
    const bool is_sum = op->function == FUNCTION_LINEAR && op->activation == ACTIVATION_NONE && !op->finite;
    return is_sum ? linear(op, a, b) : map_value(op, a, b, c);
}

BODY(map, Map) {
    const global float *first = DATA(op->a), *second = DATA(op->b), *third = DATA(op->c);
    global float *out = DATA(op->out);
    FOR_BOX(VECTOR) {
        const vec x = HAS(op->a) ? LOAD(first, op->a) : (vec)(0.0f);
        const vec y = HAS(op->b) ? LOAD(second, op->b) : (vec)(0.0f);
        const vec z = HAS(op->c) ? LOAD(third, op->c) : (vec)(0.0f);
        const vec before = op->accumulate ? LOAD(out, op->out) : (vec)(-0.0f);
        STORE(out, op->out, before + mapped(op, x, y, z));
    }
}
