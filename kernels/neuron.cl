// neuron: sum, SoftPlus, Norm and Spike, each optional. A Spike with no membrane fires on its input itself.
// A lane owns its elements and loops over bars and streams. All operands have one dense layout,
// so an element is a single offset.

// Samples are taken BATCH at a time, so that their loads and their polynomials overlap.
#define IN_BATCHES(count, call)                                \
    {                                                          \
        int t = 0;                                             \
        for (; t + BATCH <= (count); t += BATCH) { const int n = BATCH; call; } \
        for (; t < (count); t++) { const int n = 1; call; }    \
    }
#define EACH(j) UNROLL for (int j = 0; j < BATCH; j++) if (j < n)

typedef struct {
    global float *x, *x2, *x3, *y, *membrane;
    int finite;
    bool normalises, fires;
    vec mean, inverse, gamma, beta, threshold, gate;
} Cell;

// Neuron and NeuronGradient name these operands alike.
#define READ_CELL(cell, c)                                                                               \
    Cell cell = {DATA(op->x), DATA(op->x2), DATA(op->x3), DATA(op->y), DATA(op->membrane), op->finite,   \
                 HAS(op->mean) || HAS(op->gamma), HAS(op->threshold), 0.0f, 1.0f, 1.0f, 0.0f, 0.0f, 1.0f}; \
    vec variance = 1.0f;                                                                                 \
    if (HAS(op->mean)) {                                                                                 \
        cell.mean = VEC(DATA(op->mean) + c);                                                             \
        variance = VEC(DATA(op->variance) + c);                                                          \
        cell.inverse = inverse_deviation(variance, op->epsilon);                                         \
    }                                                                                                    \
    if (HAS(op->gamma)) cell.gamma = VEC(DATA(op->gamma) + c), cell.beta = VEC(DATA(op->beta) + c);      \
    if (cell.fires) cell.threshold = VEC(DATA(op->threshold) + c);                                       \
    if (cell.membrane) cell.gate = VEC(DATA(op->gate) + c);                                              \
    if (op->raw_threshold) cell.threshold = cell.membrane ? softplus(cell.threshold) : sigmoid(cell.threshold); \
    if (op->raw_gate) cell.gate = sigmoid(cell.gate);

INLINE vec usable(const vec variance) { return variance <= 0.0f ? (vec)(1.0f) : variance; }
INLINE vec inverse_deviation(const vec variance, const float epsilon) {
    return inverse_root(usable(variance) + epsilon);
}

INLINE void read_batch(vec *v, const global float *p, const int step, const int n) {
    EACH(j) v[j] = VEC(p + j * step);
    // A CPU's lane goes on to the next elements; a GPU's has only these, and goes on to the next samples.
    if (LANES == 1 || n > 1) EACH(j) PREFETCH(p + j * step + (LANES == 1 ? 2 * VECTOR : 2 * BATCH * step));
}

INLINE void read_sums(vec *v, const Cell *cell, const int i, const int step, const int n) {
    read_batch(v, cell->x + i, step, n);
    if (cell->x2) {
        vec second[BATCH], third[BATCH];
        read_batch(second, cell->x2 + i, step, n);
        EACH(j) third[j] = 0.0f;
        if (cell->x3) read_batch(third, cell->x3 + i, step, n);
        EACH(j) v[j] = v[j] + second[j] + third[j];
    }
    if (cell->finite) EACH(j) v[j] = finite_part(v[j]);
}

// With `keep`, the activated values replace the input, which no one else reads.
INLINE void read_inputs(vec *v, const Cell *cell, const int i, const int step, const bool soft, const bool keep,
                        const int n) {
    read_sums(v, cell, i, step, n);
    if (!soft) return;
    EACH(j) v[j] = softplus(v[j]);
    if (keep) EACH(j) VEC(cell->x + i + j * step) = v[j];
}

// Sums of deviations from the first sample, which cannot cancel as deviations from 0 would.
typedef struct { vec first, sum, squares; } Moments;

INLINE void add_moments(Moments *m, const Cell *cell, const int i, const int step, const bool soft, const bool starts,
                        const int n) {
    vec v[BATCH];
    read_inputs(v, cell, i, step, soft, true, n);
    if (starts) m->first = v[0];
    EACH(j) {
        const vec d = v[j] - m->first;
        m->sum += d;
        m->squares += d * d;
    }
}

// With `carried`, the samples are bars of one stream and pass that membrane on. Otherwise they are streams,
// whose membranes start at offset `own`.
INLINE void respond(const Cell *cell, const int i, const int step, const bool soft, const bool keep, vec *carried,
                    const int own, const int n) {
    vec v[BATCH], before[BATCH];
    if (cell->membrane && !carried) read_batch(before, cell->membrane + own, step, n);
    read_inputs(v, cell, i, step, soft, keep, n);
    if (cell->normalises) EACH(j) v[j] = (v[j] - cell->mean) * (cell->inverse * cell->gamma) + cell->beta;
    if (cell->finite) EACH(j) v[j] = finite_part(v[j]);
    if (cell->membrane) EACH(j) v[j] *= cell->gate;
    if (cell->fires) EACH(j) {
        const vec u = cell->membrane ? (1.0f - cell->gate) * (carried ? *carried : before[j]) + v[j] : v[j];
        const ivec sign = as_ivec(u) & INT_MIN;
        const ivec fires = magnitude(u) >= at_least(cell->threshold, FLT_MIN);  // 0 never fires
        v[j] = fires ? as_vec(sign | as_ivec((vec)(1.0f))) : (vec)(0.0f);
        const vec rest = fires ? u - as_vec(sign ^ as_ivec(cell->threshold)) : u;
        if (carried) *carried = rest;
        else if (cell->membrane) VEC(cell->membrane + own + j * step) = rest;
    }
    EACH(j) VEC(cell->y + i + j * step) = v[j];
}

// The box's samples are streams. A learning Norm shares its statistics, so its box has all of them.
BODY(neuron, Neuron) {
    const int step = op->y.s, streams = op->streams, bars = op->bars, own = box.s1 - box.s0;
    const bool learns = op->learns, soft = op->soft, keep = op->keep;
    FOR_COLUMNS(c) {
        READ_CELL(cell, c)
        if (!learns && bars > 1) {
            for (int stream = box.s0; stream < box.s1; stream++) {
                const int i = stream * step + c;
                vec membrane = cell.membrane ? VEC(cell.membrane + i) : (vec)(0.0f);
                IN_BATCHES(bars, respond(&cell, i + t * streams * step, streams * step, soft, keep, &membrane, 0, n))
                if (cell.membrane) VEC(cell.membrane + i) = membrane;
            }
            continue;
        }
        float seen = learns ? *DATA(op->count) : 0.0f;
        for (int bar = 0; bar < bars; bar++) {
            const int first = box.s0 * step + c, i = bar * streams * step + first;
            if (learns) {
                Moments m = {0.0f, 0.0f, 0.0f};
                IN_BATCHES(own, add_moments(&m, &cell, i + t * step, step, soft, t == 0, n))
                seen = seen + streams < op->window ? seen + streams : op->window;
                const float share = 1.0f / seen;
                cell.mean += (m.sum + (float)streams * (m.first - cell.mean)) * share;
                const vec e = m.first - cell.mean;
                const vec squares = m.squares + e * (2.0f * m.sum + (float)streams * e);
                variance += (squares - (float)streams * variance) * share;
                if (!op->keeps_zero) variance = usable(variance);
                cell.inverse = inverse_deviation(variance, op->epsilon);
            }
            IN_BATCHES(own, respond(&cell, i + t * step, step, soft && !learns, keep, 0, first + t * step, n))
        }
        if (learns) {
            VEC(DATA(op->mean) + c) = cell.mean;
            VEC(DATA(op->variance) + c) = variance;
        }
    }
}

typedef struct { vec gamma, beta, normalised, threshold, gate; } Totals;

// Back through Spike and through Norm with its statistics held. The membrane before firing is rebuilt from
// the spike and the remainder, so the forward pass saves nothing.
INLINE void back_through_cell(Totals *sum, const Cell *cell, const global float *dy, global float *dx, const int i,
                              const int step, const float width, const int n) {
    vec h[BATCH], g[BATCH];
    read_sums(h, cell, i, step, n);
    read_batch(g, dy + i, step, n);
    EACH(j) h[j] = (h[j] - cell->mean) * cell->inverse;
    if (cell->fires) {
        vec spike[BATCH], rest[BATCH];
        if (cell->membrane) read_batch(spike, cell->y + i, step, n), read_batch(rest, cell->membrane + i, step, n);
        EACH(j) {
            const vec x = h[j] * cell->gamma + cell->beta;
            const vec u = cell->membrane ? rest[j] + spike[j] * cell->threshold : x;
            g[j] = magnitude(magnitude(u) - cell->threshold) < width ? g[j] : (vec)(0.0f);
            sum->threshold -= sign_of(u) * g[j];
            g[j] *= cell->gate;
            sum->gate += g[j] * (x - u);  // holds the sigmoid's slope already
        }
    }
    EACH(j) {
        sum->gamma += g[j] * h[j];
        sum->beta += g[j];
        sum->normalised += h[j];
        VEC(dx + i + j * step) = g[j] * (cell->gamma * cell->inverse);
    }
}

// Back through the statistics, which take `level + tilt * (x - mean)` away, and through SoftPlus.
INLINE void back_through_input(const Cell *cell, global float *dx, const int i, const int step, const vec level,
                               const vec tilt, const bool soft, const float limit, const int n) {
    vec x[BATCH], g[BATCH];
    read_sums(x, cell, i, step, n);
    EACH(j) g[j] = VEC(dx + i + j * step) - level - tilt * (x[j] - cell->mean);
    if (soft) EACH(j) g[j] *= softplus_slope(x[j]);
    EACH(j) VEC(dx + i + j * step) = within(g[j], limit);
}

BODY(neuron_gradient, NeuronGradient) {
    const int step = op->dx.s, streams = op->streams;
    const global float *dy = DATA(op->dy);
    global float *dx = DATA(op->dx);
    const float share = op->learns ? 1.0f / *DATA(op->count) : 0.0f;
    const float width = op->width, limit = op->limit;
    const bool soft = op->soft;
    FOR_COLUMNS(c) {
        READ_CELL(cell, c)
        Totals sum = {0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
        IN_BATCHES(streams, back_through_cell(&sum, &cell, dy, dx, c + t * step, step, width, n))
        const vec scale = cell.gamma * cell.inverse * share;
        const vec level = scale * (sum.beta - share * sum.normalised * sum.gamma);
        const vec tilt = scale * sum.gamma * cell.inverse;
        if (op->learns || soft || limit < INFINITY)
            IN_BATCHES(streams, back_through_input(&cell, dx, c + t * step, step, level, tilt, soft, limit, n))
        if (HAS(op->dgamma)) {
            VEC(DATA(op->dgamma) + c) = sum.gamma;
            VEC(DATA(op->dbeta) + c) = sum.beta;
        }
        if (HAS(op->dthreshold)) {
            const vec t = cell.threshold;
            VEC(DATA(op->dthreshold) + c) = sum.threshold * (cell.membrane ? softplus_slope(t) : t * (1.0f - t));
        }
        if (HAS(op->dgate)) VEC(DATA(op->dgate) + c) = sum.gate;
    }
}
