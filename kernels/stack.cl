// Stacks of past inputs, kept as rings [variable, slot, channel] so that a push moves nothing.
// `head` is the slot of the newest entry, and older ones follow it. Bars of the current block are read from x.

// Where variable v was `age` bars before sample s. The ring is as the block found it.
#define PAST(s, v, age)                                                                                       \
    ((age) <= (s) / op->streams                                                                               \
         ? x + ((s) - (age) * op->streams) * op->x.s + (v) * op->width                                        \
         : ring + (s) % op->streams * op->ring.s + op->width * ((v) * op->depth +                             \
               wrapped((int)head[(s) % op->streams * op->head.s] + (age) - (s) / op->streams - 1, op->depth)))

INLINE int wrapped(const int slot, const int depth) { return slot < depth ? slot : slot - depth; }

INLINE float dot_rows(const global float *a, const global float *b, const int width) {
    float sum = 0.0f;
    int k = 0;
#if VECTOR == 1
    if (width % 4 == 0)  // rows then start on whole float4s
        for (; k < width; k += 4) sum += dot(*(const global float4 *)(a + k), *(const global float4 *)(b + k));
#else
    Parts parts;
    parts.all = 0.0f;
    for (; k + VECTOR <= width; k += VECTOR) parts.all += VEC(a + k) * VEC(b + k);
    UNROLL for (int half_way = VECTOR / 2; half_way > 0; half_way /= 2)
        UNROLL for (int i = 0; i < half_way; i++) parts.part[i] += parts.part[i + half_way];
    sum = parts.part[0];
#endif
    for (; k < width; k++) sum += a[k] * b[k];
    return sum;
}

// out[v, age] = query[v] . past(v, age)
BODY(correlate, Correlate) {
    const global float *x = DATA(op->x), *ring = DATA(op->ring), *head = DATA(op->head), *query = DATA(op->query);
    global float *out = DATA(op->out);
    FOR_BOX(1) out[INDEX(op->out)] = dot_rows(query + s * op->query.s + r * op->width, PAST(s, r, c), op->width);
}

// out[v] = the sum over ages of dy[v, age] * past(v, age), from the ring after the push.
BODY(correlate_gradient, CorrelateGradient) {
    const global float *ring = DATA(op->ring), *head = DATA(op->head), *gradient = DATA(op->dy);
    global float *out = DATA(op->out);
    const int depth = op->depth, width = op->width, along = op->dy.k;
    FOR_BOX(VECTOR) {
        const global float *slots = ring + s * op->ring.s + r * depth * width + c;
        const global float *dy = gradient + s * op->dy.s + r * op->dy.r;
        const int newest = (int)head[s * op->head.s];
        vec sum = 0.0f;
        _Pragma("unroll 8") for (int age = 0; age < depth; age++)
            sum += dy[age * along] * load(slots + wrapped(newest + age, depth) * width, 1, box.c1 - c);
        STORE(out, op->out, sum);
    }
}

// out[r] = past(entries[r, 0], entries[r, 1])
BODY(recall, Recall) {
    const global float *x = DATA(op->x), *ring = DATA(op->ring), *head = DATA(op->head);
    const global int *entries = (const global int *)DATA(op->entries);
    global float *out = DATA(op->out);
    FOR_BOX(VECTOR) STORE(out, op->out, load(PAST(s, entries[2 * r], entries[2 * r + 1]) + c, 1, box.c1 - c));
}

// Writes the block's last bars in front of the head, which a map then moves. s is the stream and g the age.
BODY(push, Push) {
    const global float *x = DATA(op->x), *head = DATA(op->head);
    global float *ring = DATA(op->ring);
    const int depth = op->depth, width = op->width;
    FOR_BOX(VECTOR) {
        const int bar = op->bars - 1 - g;
        const int slot = wrapped((int)head[s * op->head.s] + depth - 1 - bar % depth, depth);
        const vec v = load(x + (bar * op->streams + s) * op->x.s + r * width + c, 1, box.c1 - c);
        store(ring + s * op->ring.s + (r * depth + slot) * width + c, 1, box.c1 - c, v);
    }
}
