// product on a CPU: out[s, g] = finish(start + the sum over `chunk` samples of a[g] . b[g]).
// Accumulators are vectors along out's columns; a is broadcast, so its strides are free. b is read in place where
// its columns are contiguous, and packed into a panel otherwise.

#define PANEL (PANEL_VECTORS * VECTOR)
#define PANEL_DEPTH 256
#define MOST_ROWS 8

typedef struct {
    const global float *a, *start;
    global float *out;
    int a_row, a_k, start_row, start_column, out_row, out_column, depth, columns;
} Block;

// `rows` x `vectors` accumulators, which must fit the registers. b is `packed` or else `direct`.
INLINE void multiply_block(const Block *p, const int r, const global float *direct, const vec *packed, const int b_k,
                           const int rows, const int vectors) {
#define EACH_SUM UNROLL for (int i = 0; i < MOST_ROWS; i++) \
    UNROLL for (int j = 0; j < PANEL_VECTORS; j++) if (i < rows && j < vectors)
    vec sum[MOST_ROWS][PANEL_VECTORS];
    const global float *a = p->a + r * p->a_row, *start = p->start + r * p->start_row;
    global float *out = p->out + r * p->out_row;
    const long a_row = p->a_row, a_k = p->a_k, start_row = p->start_row, out_row = p->out_row;
    if (!p->start) { EACH_SUM sum[i][j] = 0.0f; }
    else if (p->start_column == 0) { EACH_SUM sum[i][j] = start[i * start_row]; }
    else if (vectors > 1) { EACH_SUM sum[i][j] = VEC(start + i * start_row + j * VECTOR); }
    else { EACH_SUM sum[i][j] = load(start + i * start_row, p->start_column, p->columns); }
    if (packed) {
        for (int k = p->depth; k > 0; k--, a += a_k, packed += PANEL_VECTORS)
            EACH_SUM sum[i][j] += a[i * a_row] * packed[j];
    } else {
        for (int k = p->depth; k > 0; k--, a += a_k, direct += b_k)
            EACH_SUM sum[i][j] += a[i * a_row] * VEC(direct + j * VECTOR);
    }
    if (vectors > 1) { EACH_SUM VEC(out + i * out_row + j * VECTOR) = sum[i][j]; }
    else { EACH_SUM store(out + i * out_row, p->out_column, p->columns, sum[i][j]); }
#undef EACH_SUM
}

#define MULTIPLY_ROWS(rows, vectors) \
    for (; r + (rows) <= count; r += (rows)) multiply_block(p, r, direct, packed, b_k, rows, vectors);

OUTLINE void multiply_panel(const Block *p, const int count, const global float *direct, const vec *packed,
                            const int b_k) {
    int r = 0;
    if (p->columns == PANEL) {
#if PANEL_VECTORS == 2  // twelve accumulators hide a product's latency better than eight
        for (; r + 6 <= count && r + 8 != count; r += 6) multiply_block(p, r, direct, packed, b_k, 6, 2);
#endif
        MULTIPLY_ROWS(4, PANEL_VECTORS)
        MULTIPLY_ROWS(1, PANEL_VECTORS)
#if PANEL_VECTORS > 2
    } else if (p->columns == 2 * VECTOR) {
        MULTIPLY_ROWS(8, 2)
        MULTIPLY_ROWS(4, 2)
        MULTIPLY_ROWS(1, 2)
#endif
    } else {
        MULTIPLY_ROWS(8, 1)
        MULTIPLY_ROWS(1, 1)
    }
}

// panel[k][column] = b[k, column], with zeros up to a whole vector.
OUTLINE void pack_panel(vec *panel, const global float *b, const int b_k, const int b_column, const int depth,
                        const int columns) {
    for (int c = 0; c < columns; c += VECTOR, panel++, b += VECTOR * b_column) {
        int k = 0;
#if VECTOR > 1
        // A transposed square: each round of taking even and odd elements apart moves one bit of the index.
        for (; b_k == 1 && c + VECTOR <= columns && k + VECTOR <= depth; k += VECTOR) {
            vec v[VECTOR], next[VECTOR];
            UNROLL for (int i = 0; i < VECTOR; i++) v[i] = VEC(b + i * b_column + k);
            UNROLL for (int bit = 1; bit < VECTOR; bit *= 2) {
                UNROLL for (int i = 0; i < VECTOR / 2; i++) {
                    next[i] = (vec)(v[2 * i].even, v[2 * i + 1].even);
                    next[i + VECTOR / 2] = (vec)(v[2 * i].odd, v[2 * i + 1].odd);
                }
                UNROLL for (int i = 0; i < VECTOR; i++) v[i] = next[i];
            }
            UNROLL for (int i = 0; i < VECTOR; i++) panel[(k + i) * PANEL_VECTORS] = v[i];
        }
#endif
        for (; k < depth; k++) panel[k * PANEL_VECTORS] = load(b + k * b_k, b_column, columns - c);
    }
}

// For a row or two, where both factors run along the sum, packing would cost more than multiplying.
OUTLINE void multiply_lines(TABLE Product *op, const Box box, const Place at) {
    const int depth = op->depth;
    FOR_BOX(VECTOR) {
        const global float *a = DATA(op->a) + INDEX(op->a), *b = DATA(op->b) + INDEX(op->b);
        vec dots[VECTOR];
        UNROLL for (int i = 0; i < VECTOR; i++) dots[i] = 0.0f;
        const long apart = op->b.c, whole = c + VECTOR <= box.c1 ? depth & -VECTOR : 0;
        int k = 0;
        for (; k < whole; k += VECTOR)
            UNROLL for (int i = 0; i < VECTOR; i++) dots[i] += VEC(a + k) * VEC(b + i * apart + k);
        for (; k < depth; k += VECTOR) UNROLL for (int i = 0; i < VECTOR; i++)
            if (c + i < box.c1) dots[i] += load(a + k, 1, depth - k) * load(b + i * apart + k, 1, depth - k);
        const vec start = HAS(op->start) ? LOAD(DATA(op->start), op->start) : (vec)(0.0f);
        STORE(DATA(op->out), op->out, start + sums_of_parts(dots));
    }
}

OUTLINE void multiply_panels(TABLE Product *op, const Box box, const Place at) {
    const global float *a = DATA(op->a), *b = DATA(op->b), *start = DATA(op->start), *in_panel = 0;
    global float *out = DATA(op->out);
    vec panel[PANEL_DEPTH * PANEL_VECTORS];
    const int r = box.r0, chunk = op->chunk;
    const bool contiguous = op->out.c == 1 && op->start.c <= 1 && op->start.c >= 0;
    Block p;
    p.a_row = op->a.r, p.a_k = op->a.k, p.out_row = op->out.r, p.out_column = op->out.c;
    for (int s = box.s0; s < box.s1; s++)
        for (int g = box.g0; g < box.g1; g++)
            for (int c = box.c0; c < box.c1; c += p.columns) {
                const int left = box.c1 - c;
                p.columns = !contiguous || left < 2 * VECTOR ? min(left, VECTOR) : left < PANEL ? 2 * VECTOR : PANEL;
                p.out = out + INDEX(op->out);
                p.start = start ? start + INDEX(op->start) : 0;
                p.start_row = op->start.r, p.start_column = op->start.c;
                const bool packs = op->b.c != 1 || p.columns < VECTOR;
                for (int sample = s * chunk; sample < (s + 1) * chunk; sample++)
                    for (int k = 0; k < op->depth; k += PANEL_DEPTH) {
                        const global float *part = b + sample * op->b.s + g * op->b.g + c * op->b.c + k * op->b.k;
                        p.a = a + sample * op->a.s + g * op->a.g + r * op->a.r + k * op->a.k;
                        p.depth = min(op->depth - k, PANEL_DEPTH);
                        if (packs && (part != in_panel || op->b.s))
                            pack_panel(panel, part, op->b.k, op->b.c, p.depth, p.columns);
                        in_panel = box.c1 - box.c0 == p.columns && op->depth == p.depth ? part : 0;
                        multiply_panel(&p, box.r1 - r, part, packs ? panel : 0, op->b.k);
                        p.start = p.out, p.start_row = p.out_row, p.start_column = p.out_column;
                    }
            }
}

BODY(product, Product) {
    const bool along = op->a.k == 1 && op->b.k == 1 && op->chunk == 1 && op->depth >= VECTOR;
    if (along && op->header.size[2] <= 2) multiply_lines(op, box, at);
    else multiply_panels(op, box, at);
    global float *out = DATA(op->out);
    const int activation = op->activation, finite = op->finite;
    if (activation != ACTIVATION_NONE || finite)
        FOR_BOX(VECTOR) STORE(out, op->out, finish(LOAD(out, op->out), activation, finite));
}
