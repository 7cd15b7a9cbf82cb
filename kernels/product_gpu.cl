// product on a GPU: out[s, g] = finish(start + the sum over `chunk` samples of a[g] . b[g]), at any strides.
// Small products wait for memory and large ones for arithmetic, so each kind has a body.

#define QUAD(p) (*(global float4 *)(p))

#define FOUR(n) UNROLL for (int n = 0; n < 4; n++)

#ifdef BAKED
// No hungrier body shares the registers, and the compiler can drop terms past the end and the checks on the rest.
#define TERMS 16
#define IS_LOADED(i) (done + (i) * slices < depth)
#define IS_EVEN (depth % slices == 0)
#else
#define TERMS 8
#define IS_LOADED(i) true
#define IS_EVEN false
#endif

// In a kernel as small as a baked one, NVIDIA's compiler saves registers by loading each term only when it is needed.
#if defined(BAKED) && QUEUE == QUEUE_NVIDIA
#define KEEP_LOADS_ABOVE() asm volatile("{ .reg .b32 mask; activemask.b32 mask; bar.warp.sync mask; }" ::: "memory")
#else
#define KEEP_LOADS_ABOVE()
#endif

// p[0], p[stride], ... for the first `count` of four values, and then zeros.
INLINE float4 four_of(const global float *p, const int stride, const int count) {
    return (float4)(p[0], count > 1 ? p[stride] : 0.0f,
                    count > 2 ? p[2 * stride] : 0.0f, count > 3 ? p[3 * stride] : 0.0f);
}

// Adds every `slices`-th term from k on. TERMS of them are loaded before any is used.
INLINE float4 add_terms(float4 sum, TABLE Product *op, const global float *a, const global float *b, int k,
                        const int slices, const int columns, const bool in_quads) {
    const int depth = op->depth, a_k = op->a.k, b_k = op->b.k, b_c = op->b.c;
    for (int done = 0; done < depth; done += TERMS * slices, k += TERMS * slices) {
        float x[TERMS];
        float4 w[TERMS];
        UNROLL for (int i = 0; i < TERMS; i++) if (IS_LOADED(i)) {
            const int term = IS_EVEN ? k + i * slices : min(k + i * slices, depth - 1);
            x[i] = a[term * a_k];
            w[i] = in_quads ? QUAD(b + term * b_k) : four_of(b + term * b_k, b_c, columns);
        }
        KEEP_LOADS_ABOVE();
        UNROLL for (int i = 0; i < TERMS; i++)
            if (IS_LOADED(i) && (IS_EVEN || k + i * slices < depth)) sum += x[i] * w[i];
    }
    return sum;
}

// Small: a lane takes four columns and one slice of the sum. 2^`together` lanes have the same slice.
BODY(product, Product) {
    const global float *a = DATA(op->a), *b = DATA(op->b), *start = DATA(op->start);
    global float *out = DATA(op->out);
    const int together = 1 << op->together, slices = LANES >> op->together, slice = at.lane >> op->together;
    const int chunk = op->chunk;
    for (int first = 0; first < op->header.items; first += together) {
        int s, g, r, c;
        float4 sum = 0.0f;
        if (first) barrier(CLK_LOCAL_MEM_FENCE);
        if (locate(&op->header, box, 4, first + (at.lane & (together - 1)), &s, &g, &r, &c)) {
            if (HAS(op->start) && slice == 0) {
                sum = four_of(start + INDEX(op->start), op->start.c, box.c1 - c);
#ifdef BAKED
                FOUR(n) PREFETCH(start + INDEX(op->start) + n * op->start.c + 2 * op->start.bar);
#endif
            }
            _Pragma("unroll 1") for (int sample = s * chunk; sample < (s + 1) * chunk; sample++) {
                const global float *x = a + (sample * op->a.s + g * op->a.g + r * op->a.r);
                const global float *w = b + (sample * op->b.s + g * op->b.g + c * op->b.c);
                sum = op->b_quads == QUADS_ALONG_COLUMNS ? add_terms(sum, op, x, w, slice, slices, 4, true)
                                                         : add_terms(sum, op, x, w, slice, slices, box.c1 - c, false);
            }
        }
        ((local float4 *)at.scratch)[at.lane] = sum;
        SYNC();
        // Now a lane takes one value, so that the activations run side by side.
        _Pragma("unroll 1") for (int value = at.lane; value < 4 * together; value += LANES) {
            if (!locate(&op->header, box, 4, first + value / 4, &s, &g, &r, &c) || (c += value % 4) >= box.c1) continue;
            float total = 0.0f;
            _Pragma("unroll 1") for (int i = 0; i < slices; i += 4)
                FOUR(j) if (i + j < slices) total += at.scratch[4 * (i + j) * together + value];
            out[INDEX(op->out)] = finish(total, op->activation, op->finite);
        }
    }
}

// Large: tiles of a and b pass through local memory, STAGE terms at a time, while the next ones load.
// Where b is the same for all samples, the box's rows run on from one sample to the next, `rows` in each.
#define STAGE 16
#define STAGED_SCRATCH (STAGE * (LANES + 64 + 8))
#define MOST_QUADS 4

// One lane's share of a tile of `lines` rows of a or columns of b. It loads quads: four terms of a line where the
// terms are contiguous, and otherwise one term of four lines. No quad crosses from one sample to the next.
typedef struct {
    bool along_k, aligned;
    int stride, k, k_step, line, line_step, end, offset[MOST_QUADS];
    float4 value[MOST_QUADS];
} Share;
#define EACH_QUAD(lines) UNROLL for (int i = 0; i < MOST_QUADS; i++) if (i * LANES < (lines) * STAGE / 4)

INLINE void plan_share(Share *share, TABLE Operand *of, const bool aligned, const int lane, const int lines,
                       const int first, const int end, const int per_sample, const int line_stride) {
    const bool along_k = of->k == 1;
    share->along_k = along_k, share->aligned = aligned;
    share->stride = along_k ? 1 : line_stride, share->end = end - first;
    share->k = along_k ? lane % (STAGE / 4) * 4 : lane / (lines / 4);
    share->line = along_k ? lane / (STAGE / 4) : lane % (lines / 4) * 4;
    share->k_step = along_k ? 0 : 4 * LANES / lines;
    share->line_step = along_k ? 4 * LANES / STAGE : 0;
    EACH_QUAD(lines) {
        const uint line = first + share->line + i * share->line_step, sample = line / per_sample;
        const int k = share->k + i * share->k_step;
        share->offset[i] = sample * of->s + (line - sample * per_sample) * line_stride + k * of->k;
    }
}

INLINE void load_share(Share *share, const int lines, const global float *p, const int terms) {
    EACH_QUAD(lines) {
        const int lines_left = share->end - share->line - i * share->line_step;
        const int terms_left = min(terms, STAGE) - share->k - i * share->k_step;
        share->value[i] = 0.0f;
        if (lines_left <= 0 || terms_left <= 0) continue;
        if (share->aligned) share->value[i] = QUAD(p + share->offset[i]);
        else share->value[i] = four_of(p + share->offset[i], share->stride, share->along_k ? terms_left : lines_left);
    }
}

INLINE void stage_share(const Share *share, const int lines, local float *tile) {
    EACH_QUAD(lines) {
        const int k = share->k + i * share->k_step, line = share->line + i * share->line_step, pitch = lines + 4;
        const float4 v = share->value[i];
        local float *p = tile + k * pitch + line;
        if (k >= STAGE || line >= lines) continue;
        if (share->along_k) p[0] = v.x, p[pitch] = v.y, p[2 * pitch] = v.z, p[3 * pitch] = v.w;
        else *(local float4 *)p = v;
    }
}

// A lane sums `high` x `wide` blocks of 4 x 4; `across` lanes lie side by side.
INLINE void product_staged(TABLE Product *op, const Box box, const Place at,
                           const int high, const int wide, const int across) {
#define EACH_BLOCK UNROLL for (int i = 0; i < 2; i++) UNROLL for (int j = 0; j < 2; j++) if (i < high && j < wide)
    const int down = LANES / across, height = 4 * high * down, width = 4 * wide * across;
    const int x = at.lane % across, y = at.lane / across, g = box.g0, depth = op->depth, rows = op->rows;
    const global float *a = DATA(op->a) + box.s0 * op->chunk * op->a.s + g * op->a.g;
    const global float *b = DATA(op->b) + box.s0 * op->chunk * op->b.s + g * op->b.g;
    local float *a_tile = at.scratch, *b_tile = at.scratch + STAGE * (height + 4);
    Share a_share, b_share;
    plan_share(&a_share, &op->a, op->a_quads, at.lane, height, box.r0, box.r1, rows, op->a.r);
    plan_share(&b_share, &op->b, op->b_quads, at.lane, width, box.c0, box.c1, INT_MAX, op->b.c);
    load_share(&a_share, height, a, depth);
    load_share(&b_share, width, b, depth);

    float sum[2][2][4][4];
    EACH_BLOCK FOUR(m) FOUR(n) sum[i][j][m][n] = 0.0f;
    for (int k = 0, samples = op->chunk; samples > 0;) {
        stage_share(&a_share, height, a_tile);
        stage_share(&b_share, width, b_tile);
        barrier(CLK_LOCAL_MEM_FENCE);
        k += STAGE;
        if (k >= depth) k = 0, samples--, a += op->a.s, b += op->b.s;
        if (samples > 0) {
            load_share(&a_share, height, a + k * op->a.k, depth - k);
            load_share(&b_share, width, b + k * op->b.k, depth - k);
        }
        UNROLL for (int term = 0; term < STAGE; term++) EACH_BLOCK {
            const float4 u = *(local float4 *)(a_tile + term * (height + 4) + 4 * (i * down + y));
            const float4 v = *(local float4 *)(b_tile + term * (width + 4) + 4 * (j * across + x));
            const float left[4] = {u.x, u.y, u.z, u.w}, right[4] = {v.x, v.y, v.z, v.w};
            FOUR(m) FOUR(n) sum[i][j][m][n] += left[m] * right[n];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const global float *start = DATA(op->start);
    global float *out = DATA(op->out);
    const int out_c = op->out.c, start_c = op->start.c;
    const bool is_bias = start && op->start.s == 0 && op->start.r == 0;
    EACH_BLOCK {
        const int first = box.r0 + 4 * (i * down + y), c = box.c0 + 4 * (j * across + x);
        if (first >= box.r1 || c >= box.c1) continue;
        int s = box.s0 + (uint)first / (uint)rows, r = (uint)first % (uint)rows, to[4];
        if (is_bias) FOUR(n) {
            const float bias = c + n < box.c1 ? start[INDEX(op->start) + n * start_c] : 0.0f;
            FOUR(m) sum[i][j][m][n] += bias;
        }
        FOUR(m) {
            to[m] = INDEX(op->out);
            if (start && !is_bias && first + m < box.r1)
                FOUR(n) if (c + n < box.c1) sum[i][j][m][n] += start[INDEX(op->start) + n * start_c];
            if (++r == rows) r = 0, s++;
        }
        if (op->out_quads == QUADS_ALONG_COLUMNS) {
            FOUR(m) if (first + m < box.r1)
                QUAD(out + to[m]) = (float4)(sum[i][j][m][0], sum[i][j][m][1], sum[i][j][m][2], sum[i][j][m][3]);
        } else if (op->out_quads == QUADS_ALONG_ROWS) {
            FOUR(n) if (c + n < box.c1)
                QUAD(out + to[0] + n * out_c) =
                    (float4)(sum[i][j][0][n], sum[i][j][1][n], sum[i][j][2][n], sum[i][j][3][n]);
        } else {
            FOUR(m) FOUR(n) if (first + m < box.r1 && c + n < box.c1) out[to[m] + n * out_c] = sum[i][j][m][n];
        }
    }
#undef EACH_BLOCK
}

// A second pass, because an activation unrolled over every accumulator would crowd the instruction cache.
INLINE void finish_staged(TABLE Product *op, const Box box, const Place at) {
    global float *out = DATA(op->out);
    if (op->activation != ACTIVATION_NONE || op->finite) FOR_BOX(1) {
        s += r / op->rows, r %= op->rows;
        global float *p = out + INDEX(op->out);
        *p = finish(*p, op->activation, op->finite);
    }
}
