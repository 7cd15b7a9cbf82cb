// product on a GPU: out[s, g] = finish(start + the sum over `chunk` samples of a[g] . b[g]), at any strides.
// Small products wait for memory and large ones for arithmetic, so each kind has a body.

#define QUAD(p) (*(global float4 *)(p))

// Small: a lane takes four columns and one of `slices` parts of the sum, with all its loads in flight together.
BODY(product, Product) {
    const global float *a = DATA(op->a), *b = DATA(op->b), *start = DATA(op->start);
    global float *out = DATA(op->out);
    local float4 *partial = (local float4 *)at.scratch;
    const int slices = op->slices, together = LANES >> (31 - clz(slices)), depth = op->depth, chunk = op->chunk;
    const int slice = at.lane >> (31 - clz(together)), a_k = op->a.k, b_k = op->b.k, b_c = op->b.c;
    const uint items = box_items(box, 4);
    for (uint first = 0; first < items; first += together) {
        const uint item = first + (at.lane & (together - 1));
        int s, g, r, c;
        locate(box, 4, min(item, items - 1), &s, &g, &r, &c);
        const int4 column = min((int4)(0, 1, 2, 3), box.c1 - c - 1);
        float4 sum = 0.0f;
        if (start && slice == 0 && item < items) {
            const global float *p = start + INDEX(op->start);
            const int4 i = column * op->start.c;
            sum = (float4)(p[i.x], p[i.y], p[i.z], p[i.w]);
        }
        for (int sample = s * chunk; sample < (s + 1) * chunk && item < items; sample++) {
            const global float *x = a + sample * op->a.s + g * op->a.g + r * op->a.r;
            const global float *w = b + sample * op->b.s + g * op->b.g + c * b_c;
            if (op->b_in_quads) {
                _Pragma("unroll 16") for (int k = slice; k < depth; k += slices) sum += x[k * a_k] * QUAD(w + k * b_k);
            } else {
                const int4 i = column * b_c;
                _Pragma("unroll 8") for (int k = slice; k < depth; k += slices) {
                    const global float *p = w + k * b_k;
                    sum += x[k * a_k] * (float4)(p[i.x], p[i.y], p[i.z], p[i.w]);
                }
            }
        }
        partial[at.lane] = sum;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        // Now a lane takes one value, so that the activations run side by side.
        for (int value = at.lane; value < 4 * together && first + value / 4 < items; value += LANES) {
            locate(box, 4, first + value / 4, &s, &g, &r, &c);
            c += value % 4;
            float total = 0.0f;
            for (int i = 0; i < slices; i++) total += at.scratch[4 * i * together + value];
            if (c < box.c1) out[INDEX(op->out)] = finish(total, op->activation, op->finite);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

// Large: tiles of a and b pass through local memory, STAGE terms at a time, while the next ones load.
// Where b is the same for all samples, the box's rows run on from one sample to the next, `rows` in each.
#define STAGE 16
#define STAGED_SCRATCH (STAGE * (LANES + 128 + 8))
#define MOST_LOADS 16

// One lane's share of a tile of `lines` rows of a or columns of b. Neighbouring lanes read neighbouring addresses.
typedef struct { int offset[MOST_LOADS], k, k_step, place, place_step; float value[MOST_LOADS]; } Share;
#define EACH_LOAD(lines) UNROLL for (int i = 0; i < MOST_LOADS; i++) if (i < ((lines) * STAGE + LANES - 1) / LANES)

INLINE void plan_share(Share *share, const int lane, const int lines, const int first, const int end, const int per_sample,
                       const int sample_stride, const int line_stride, const int k_stride) {
    const bool along_k = k_stride == 1;
    const int line = along_k ? lane / STAGE : lane % lines, line_step = along_k ? LANES / STAGE : 0;
    share->k = along_k ? lane % STAGE : lane / lines;
    share->k_step = along_k ? 0 : LANES / lines;
    share->place = share->k * (lines + 4) + line;
    share->place_step = share->k_step * (lines + 4) + line_step;
    int sample = (uint)(first + line) / (uint)per_sample, row = first + line - sample * per_sample;
    EACH_LOAD(lines) {
        const int k = share->k + i * share->k_step;
        share->offset[i] = first + line + i * line_step < end ? sample * sample_stride + row * line_stride + k * k_stride : -1;
        row += line_step;
        if (row >= per_sample) sample += (uint)row / (uint)per_sample, row = (uint)row % (uint)per_sample;
    }
}

INLINE void load_share(Share *share, const int lines, const global float *p, const int terms) {
    EACH_LOAD(lines) share->value[i] = share->offset[i] >= 0 && share->k + i * share->k_step < terms ? p[share->offset[i]] : 0.0f;
}

INLINE void stage_share(const Share *share, const int lines, local float *tile) {
    EACH_LOAD(lines) tile[share->place + i * share->place_step] = share->value[i];
}

// A lane sums `high` x `wide` blocks of 4 x 4; `across` lanes lie side by side.
INLINE void product_staged(TABLE Product *op, const Box box, const Place at, const int high, const int wide, const int across) {
#define EACH_BLOCK UNROLL for (int i = 0; i < 2; i++) UNROLL for (int j = 0; j < 2; j++) if (i < high && j < wide)
#define FOUR(n) UNROLL for (int n = 0; n < 4; n++)
    const int down = LANES / across, height = 4 * high * down, width = 4 * wide * across;
    const int x = at.lane % across, y = at.lane / across, g = box.g0, depth = op->depth, rows = op->rows;
    const global float *a = DATA(op->a) + box.s0 * op->chunk * op->a.s + g * op->a.g;
    const global float *b = DATA(op->b) + box.s0 * op->chunk * op->b.s + g * op->b.g;
    local float *a_tile = at.scratch, *b_tile = at.scratch + STAGE * (height + 4);
    Share a_share, b_share;
    plan_share(&a_share, at.lane, height, box.r0, box.r1, rows, op->a.s, op->a.r, op->a.k);
    plan_share(&b_share, at.lane, width, box.c0, box.c1, INT_MAX, 0, op->b.c, op->b.k);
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
        if (op->out_in_quads == QUADS_ALONG_COLUMNS) {
            FOUR(m) if (first + m < box.r1)
                QUAD(out + to[m]) = (float4)(sum[i][j][m][0], sum[i][j][m][1], sum[i][j][m][2], sum[i][j][m][3]);
        } else if (op->out_in_quads == QUADS_ALONG_ROWS) {
            FOUR(n) if (c + n < box.c1)
                QUAD(out + to[0] + n * out_c) = (float4)(sum[i][j][0][n], sum[i][j][1][n], sum[i][j][2][n], sum[i][j][3][n]);
        } else {
            FOUR(m) FOUR(n) if (first + m < box.r1 && c + n < box.c1) out[to[m] + n * out_c] = sum[i][j][m][n];
        }
    }
#undef EACH_BLOCK
#undef FOUR
}

// A second pass, because an activation unrolled over every accumulator would crowd the instruction cache.
INLINE void finish_staged(TABLE Product *op, const Box box, const Place at) {
    global float *out = DATA(op->out);
    if (op->activation != ACTIVATION_NONE || op->finite) FOR_BOX(1) {
        global float *p = out + (s + r / op->rows) * op->out.s + g * op->out.g + r % op->rows * op->out.r + c * op->out.c;
        *p = finish(*p, op->activation, op->finite);
    }
}
