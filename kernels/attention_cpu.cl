// attend on a CPU; attention_gpu.cl says what it sums. A vector takes `own` lines side by side through the `other`
// lines, TOGETHER of them at a time. The forward pass leaves the natural logarithm of each query's sum in `level`.

#define TOGETHER 8
#define EACH_LINE UNROLL for (int j = 0; j < TOGETHER; j++)
#define HEAD(operand) (START(operand) + (s * (operand).s + g * (operand).g))
#define LINE_AT(operand, line) (HEAD(operand) + (line) * (long)(operand).r)

INLINE void dot_lines(vec *dots, const vec *own, const global float *const *lines, const long apart, const int depth) {
    EACH_LINE dots[j] = 0.0f;
    ROLLED for (long k = 0, at = 0; k < depth; k++, at += apart) EACH_LINE dots[j] += own[k] * lines[j][at];
}

INLINE void attend_lines(TABLE Attend *op, const int s, const int g, const int r, const int count,
                         const bool is_forward, const bool pulls) {
    const int depth = op->depth, length = op->header.size[2];
    const bool masked = op->masked, owns_keys = !is_forward && op->owns_keys;
    vec own[BLOCK], pull[BLOCK], sum[BLOCK];
    for (int k = 0; k < depth; k++) {
        own[k] = load(LINE_AT(op->own, r) + k * op->own.k, op->own.r, count), sum[k] = 0.0f;
        if (pulls) pull[k] = load(LINE_AT(op->own_pull, r) + k * op->own_pull.k, op->own_pull.r, count);
    }
    global float *levels = HEAD(op->level);
    const global float *deltas = HEAD(op->delta);
    const vec numbers = counting(r), diagonal = load(START(op->diagonal) + r, 1, count);
    const vec delta = pulls && !owns_keys ? load(deltas + r, 1, count) : (vec)(0.0f);
    vec level = is_forward ? (vec)(-1e30f) : load(levels + r, 1, count), mass = 0.0f, on_diagonal = 0.0f;

    // Masked, a query sees only the keys from its own on.
    const int end = masked && owns_keys ? min(r + VECTOR, length) : length;
    for (int first = masked && !owns_keys ? r : 0; first < end; first += TOGETHER) {
        const global float *others[TOGETHER], *pairs[TOGETHER];
#define LINE min(first + j, length - 1)
        EACH_LINE others[j] = LINE_AT(op->other, LINE), pairs[j] = LINE_AT(op->paired, LINE);
        vec w[TOGETHER], slopes[TOGETHER], kept = 1.0f;
        dot_lines(w, own, others, op->other.k, depth);
        const bool is_edge = first + TOGETHER > length || (first + TOGETHER > r && first < r + VECTOR);
        if (is_edge) EACH_LINE {
            const vec number = first + j, low = masked && !owns_keys ? numbers : (vec)(0.0f);
            const vec high = masked && owns_keys ? numbers : (vec)(length - 1);
            w[j] += number == numbers ? diagonal : (vec)(0.0f);
            w[j] = ((number < low) | (number > high)) ? (vec)(-INFINITY) : w[j];
        }
        if (is_forward) {
            vec top = level;
            EACH_LINE top = at_least(w[j], top);
            kept = softmax_weight(level - top), level = top, mass *= kept;
            EACH_LINE mass += w[j] = softmax_weight(w[j] - top);
        } else EACH_LINE w[j] = softmax_weight(w[j] - (owns_keys ? (vec)(levels[LINE]) : level));
        if (pulls) {
            dot_lines(slopes, pull, pairs, op->paired.k, depth);
            EACH_LINE w[j] *= slopes[j] - (owns_keys ? (vec)(deltas[LINE]) : delta);
            if (is_edge) EACH_LINE on_diagonal = numbers == (float)(first + j) ? w[j] : on_diagonal;
        }
#undef LINE
        const long apart = pulls ? op->other.k : op->paired.k;
        ROLLED for (long k = 0, at = 0; k < depth; k++, at += apart) {
            vec total = is_forward ? kept * sum[k] : sum[k];
            EACH_LINE total += w[j] * (pulls ? others : pairs)[j][at];
            sum[k] = total;
        }
    }

    if (is_forward) store(levels + r, 1, count, level + logarithm(mass));
    if (HAS(op->ddiagonal)) store(HEAD(op->ddiagonal) + r, 1, count, on_diagonal);
    const vec share = is_forward ? 1.0f / mass : (vec)(1.0f);
    for (int k = 0; k < depth; k++) store(LINE_AT(op->out, r) + k * op->out.k, op->out.r, count, share * sum[k]);
}

BODY(attend, Attend) {
    for (int s = box.s0; s < box.s1; s++)
        for (int g = box.g0; g < box.g1; g++)
            for (int r = box.r0; r < box.r1; r += VECTOR) {
                if (op->is_forward) attend_lines(op, s, g, r, box.r1 - r, true, false);
                else if (HAS(op->own_pull)) attend_lines(op, s, g, r, box.r1 - r, false, true);
                else attend_lines(op, s, g, r, box.r1 - r, false, false);
            }
}
