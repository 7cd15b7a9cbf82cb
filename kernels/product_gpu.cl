// product on a GPU: out[s, g] = finish(start + the sum over `chunk` samples of a[g] . b[g]), at any strides.
// Single rows have a body of their own, since they would leave most of a block empty.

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
#if defined(BAKED) && NVIDIA
#define KEEP_LOADS_ABOVE() asm volatile("{ .reg .b32 mask; activemask.b32 mask; bar.warp.sync mask; }" ::: "memory")
#else
#define KEEP_LOADS_ABOVE()
#endif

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
            w[i] = in_quads ? WHOLE(b + term * b_k) : load_scattered(b + term * b_k, b_c, columns);
        }
        KEEP_LOADS_ABOVE();
        UNROLL for (int i = 0; i < TERMS; i++)
            if (IS_LOADED(i) && (IS_EVEN || k + i * slices < depth)) sum += x[i] * w[i];
    }
    return sum;
}

INLINE float finished(const float total, TABLE Product *op) {
    Parts parts;
    parts.all = finish((vec)(total), op->activation, op->finite);
    return parts.part[0];
}

// A lane takes four columns of one row, and one slice of the sum.
INLINE void product_by_rows(TABLE Product *op, const Box box, const Place at) {
    const global float *a = DATA(op->a), *b = DATA(op->b), *start = DATA(op->start);
    global float *out = DATA(op->out);
    const int chunk = op->chunk;
    TEAM
    FOR_SLICED(box, 4) {
        float4 sum = 0.0f;
        if (done) SYNC_LOCAL();
        if (inside) {
            if (HAS(op->start) && team.slice == 0) {
                sum = load_scattered(start + INDEX(op->start), op->start.c, box.c1 - c);
#ifdef BAKED
                FOUR(n) PREFETCH(start + INDEX(op->start) + n * op->start.c + 2 * op->start.bar);
#endif
            }
            ROLLED for (int sample = s * chunk; sample < (s + 1) * chunk; sample++) {
                const global float *x = a + (sample * op->a.s + g * op->a.g + r * op->a.r);
                const global float *w = b + (sample * op->b.s + g * op->b.g + c * op->b.c);
                sum = op->aligned ? add_terms(sum, op, x, w, team.slice, team.slices, 4, true)
                                  : add_terms(sum, op, x, w, team.slice, team.slices, box.c1 - c, false);
            }
        }
        at.scratch[at.lane] = sum;
        SYNC();
        // Now a lane takes one value, so that the activations run side by side.
        ROLLED for (int value = at.lane; value < 4 * team.together; value += LANES) {
            if (!locate(&op->header, box, 1, 4, done + value / 4, &s, &g, &r, &c)) continue;
            if ((c += value % 4) >= box.c1) continue;
            const local float *parts = (local float *)at.scratch + value;
            float total = 0.0f;
            ROLLED for (int i = 0; i < team.slices; i += 4)
                FOUR(j) if (i + j < team.slices) total += parts[4 * (i + j) * team.together];
            out[INDEX(op->out)] = finished(total, op);
        }
    }
}

#if !ONE_SAMPLE
// Goes through the lane's slice of the sum: the steps k of `chunk` samples, to each of which a and b are moved.
#define FOR_STEPS                                                                                   \
    ROLLED for (int k = team.slice * STEP, samples = op->chunk; next_step(&k, &samples, &a, b, op); \
                k += team.slices * STEP)

INLINE bool next_step(int *k, int *samples, Factor *a, Factor *b, TABLE Product *op) {
    ROLLED for (const int span = (op->depth + STEP - 1) & -STEP; *k >= span && *samples > 0; *k -= span, --*samples) {
        a->p += op->a.s;
        UNROLL for (int run = 0; run < RUNS; run++) b[run].p += op->b.s;
    }
    return *samples > 0;
}

// Tensor cores multiply one step while the next is loaded.
INLINE void add_steps(Square *sum, TABLE Product *op, Factor a, Factor *b, const Team team, const int lane,
                      const bool a_is_exact, const bool b_is_exact) {
    const int depth = op->depth;
#if TENSOR_CORES
    int k = team.slice * STEP, samples = op->chunk;
    if (!next_step(&k, &samples, &a, b, op)) return;
    Square next[2];
    fetch(next, &a, k + LOADED_TERM(lane), depth);
    fetch(next + 1, b, k + LOADED_TERM(lane), depth);
    ROLLED for (bool more = true; more;) {
        Square left = next[0], right = next[1];
        by_lines(&left, &a);
        by_lines(&right, b);
        k += team.slices * STEP;
        if ((more = next_step(&k, &samples, &a, b, op))) {
            fetch(next, &a, k + LOADED_TERM(lane), depth);
            fetch(next + 1, b, k + LOADED_TERM(lane), depth);
        }
        multiply_squares(sum, &left, &right, a_is_exact, b_is_exact);
    }
#else
    FOR_STEPS add_step(sum, &a, b, k, depth, lane, a_is_exact, b_is_exact);
#endif
}

INLINE void sum_block(Square *sum, TABLE Product *op, Factor a, Factor *b, const Team team, const int lane) {
    const int depth = op->depth;
    if (a.line == 0 && a.term == 0 && op->a.s == 0) {
        // With a constant, as for the gradient of a bias, b can be added up first.
        Square left, total[RUNS];
        UNROLL for (int run = 0; run < RUNS; run++) FOUR(i) total[run].v[i] = 0.0f;
        FOR_STEPS UNROLL for (int run = 0; run < RUNS; run++) {
            Square right;
            fetch(&right, b + run, k + LOADED_TERM(lane), depth);
            FOUR(i) total[run].v[i] += right.v[i];
        }
        FOUR(i) left.v[i] = i < a.lines ? *a.p : 0.0f;
        UNROLL for (int run = 0; run < RUNS; run++) by_lines(total + run, b + run);
        multiply_squares(sum, &left, total, false, false);
    } else if (TENSOR_CORES && op->a_is_exact) add_steps(sum, op, a, b, team, lane, true, false);
    else if (TENSOR_CORES && op->b_is_exact) add_steps(sum, op, a, b, team, lane, false, true);
    else add_steps(sum, op, a, b, team, lane, false, false);
}

INLINE Factor sampled(TABLE Operand *of, global float *data, const int line, const int first, const int lines,
                      const int s, const int g, const int chunk) {
    Factor f = factor(data + (s * chunk * of->s + g * of->g), line, of->k, first, lines);
    f.whole &= chunk == 1 || (of->s & 3) == 0;
    return f;
}

// A crew takes a block, and one slice of the sum.
// Where b is the same for all samples, the box's rows run on from one sample to the next: `rows` of each, rounded up
// to whole fours.
INLINE void product_in_blocks(TABLE Product *op, const Box box, const Place at) {
    TEAM
    FOR_CREWS(box, BLOCK, BLOCK, BLOCK) {
        const uint line = r + FIRST_ROW(at.lane), padded = (op->rows + 3) & -4;
        const int rows = inside && line < box.r1 ? op->rows : 0;
        if (rows) s += line / padded, r = line % padded;
        Square sum[2];
        clear(sum);
        if (inside) {
            Factor b[RUNS];
            UNROLL for (int run = 0; run < RUNS; run++)
                b[run] = sampled(&op->b, DATA(op->b), op->b.c, c + LOADED_COLUMN(at.lane, run), box.c1,
                                 s, g, op->chunk);
            sum_block(sum, op, sampled(&op->a, DATA(op->a), op->a.r, r, rows, s, g, op->chunk), b, team, at.lane);
        }
        c += FIRST_COLUMN(at.lane, 0);
        const int columns = box.c1 - c;
#define PATCH(of) factor(DATA(of) + (s * (of).s + g * (of).g + c * (of).c), (of).r, (of).c, r, rows)
        if (HAS(op->start) && team.slice == 0 && op->start.r == 0) {  // a bias
            const global float *bias = PATCH(op->start).p;
            BOTH(run) {
                const int column = run * BLOCK / 2;
                const wide v = load_wide(bias + column * op->start.c, op->start.c, rows ? columns - column : 0);
                FOUR(i) sum[run].v[i] += v;
            }
        } else if (HAS(op->start) && team.slice == 0) {
            const Factor start = PATCH(op->start);
            add_patch(sum, &start, columns);
        }
        const Factor out = PATCH(op->out);
        store_patch(sum, &out, columns, op->activation, op->finite, team, at);
#undef PATCH
    }
}

BODY(product, Product) {
    if (op->rows) product_in_blocks(op, box, at);
    else product_by_rows(op, box, at);
}
#elif TENSOR_CORES && !defined(BAKED)
#include "product_lean.cl"

BODY(product, Product) {
    if (op->is_small) product_by_values(op, box, at);
    else if (op->rows) product_in_blocks(op, box, at);
    else await(at), product_by_rows(op, box, at);
}
#else
BODY(product, Product) { product_by_rows(op, box, at); }
#endif
