// neuron_gradient: the way back through a neuron, for all streams of one bar.

enum { GAMMA, BETA, NORMALISED, THRESHOLD, GATE, TOTALS };

// Back through Spike and through Norm with its statistics held. The membrane before firing is rebuilt from
// the spike and the remainder, so the forward pass saves nothing.
INLINE void back_through_cell(vec *sum, Cell *cell, const global float *dy, global float *dx, const int i,
                              const int step, const float width, const int n) {
    vec h[BATCH], g[BATCH], spike[BATCH], rest[BATCH];
    if (HOLDS) g[0] = cell->gradient, spike[0] = cell->spike;
    else read_batch(g, dy, i, step, cell->ahead, n);
    if (!HOLDS) read_batch(spike, cell->y, i, step, cell->ahead, cell->leaks ? n : 0);
    read_membranes(rest, cell, i, step, n);
    read_sums(h, cell, i, step, n);
    EACH(j) h[j] = (h[j] - cell->mean) * cell->inverse;
    if (cell->fires) EACH(j) {
        const vec x = h[j] * cell->gamma + cell->beta;
        const vec u = cell->leaks ? rest[j] + spike[j] * cell->threshold : x;
        g[j] = magnitude(magnitude(u) - cell->threshold) < width ? g[j] : (vec)(0.0f);
        sum[THRESHOLD] -= sign_of(u) * g[j];
        g[j] *= cell->gate;
        sum[GATE] += g[j] * (x - u);  // holds the sigmoid's slope already
    }
    EACH(j) {
        sum[GAMMA] += g[j] * h[j];
        sum[BETA] += g[j];
        sum[NORMALISED] += h[j];
        VEC(dx + (i + j * step)) = g[j] *= cell->gamma * cell->inverse;
    }
    if (HOLDS) cell->gradient = g[0];
}

// Back through the statistics, which take `level + tilt * (x - mean)` away, and through SoftPlus.
INLINE void back_through_input(const Cell *cell, global float *dx, const int i, const int step, const vec level,
                               const vec tilt, const bool soft, const float limit, const int n) {
    vec x[BATCH], g[BATCH];
    if (HOLDS) g[0] = cell->gradient;
    else read_batch(g, dx, i, step, 0, n);
    read_sums(x, cell, i, step, n);
    EACH(j) g[j] = g[j] - level - tilt * (x[j] - cell->mean);
    if (soft) EACH(j) g[j] *= softplus_slope(x[j]);
    EACH(j) VEC(dx + (i + j * step)) = within(g[j], limit);
}

// The cells are as in `advance_cells`.
INLINE void reverse_cells(TABLE NeuronGradient *op, Cell *cells, const float seen, const int e, const int c,
                          const Box box, const bool inside, const Team team, const Place at, const bool usual) {
    const int step = op->dx.s, streams = op->streams;
    const global float *dy = DATA(op->dy);
    global float *dx = DATA(op->dx);
    const float width = op->width, limit = op->limit;
    const bool soft = op->soft;
    ACTIVATE_CELLS
    cells->ahead = !ONE_SAMPLE && streams > team.slices * GRADIENT_BATCH ? team.slices * GRADIENT_BATCH : 0;
    if (HAS_STATISTICS) EACH_SIDE CELL.inverse = inverse_deviation(CELL.variance, op->epsilon);
    vec sums[SIDES][TOTALS];
    UNROLL for (int w = 0; w < SIDES; w++) UNROLL for (int i = 0; i < TOTALS; i++) sums[w][i] = 0.0f;
    EACH_SIDE {
        vec *sum = sums[w];
        const int i = e + w * VECTOR;
        IN_BATCHES(streams, GRADIENT_BATCH, back_through_cell(sum, &CELL, dy, dx, SAMPLE(e), step, width, n))
        combine_slices(sum, TOTALS, false);
        if ((usual || HAS(op->dgamma)) && LEADS) {
            VEC(DATA(op->dgamma) + i) = sum[GAMMA];
            VEC(DATA(op->dbeta) + i) = sum[BETA];
        }
        if ((usual || HAS(op->dgate)) && LEADS) VEC(DATA(op->dgate) + i) = sum[GATE];
    }
    if ((usual || HAS(op->dthreshold)) && LEADS) EACH_SIDE {
        const vec t = CELL.threshold, slope = CELL.leaks ? softplus_slope(t) : t * (1.0f - t);
        VEC(DATA(op->dthreshold) + (e + w * VECTOR)) = sums[w][THRESHOLD] * slope;
    }
    cells->ahead = 0;
    if (op->learns || soft || limit < INFINITY) EACH_SIDE {
        const vec *sum = sums[w];
        const float share = 1.0f / seen;
        const vec scale = CELL.gamma * CELL.inverse * share;
        const vec level = scale * (sum[BETA] - share * sum[NORMALISED] * sum[GAMMA]);
        const vec tilt = scale * sum[GAMMA] * CELL.inverse;
        IN_BATCHES(streams, GRADIENT_BATCH, back_through_input(&CELL, dx, SAMPLE(e), step, level, tilt, soft, limit, n))
    }
}

INLINE void pass_back(TABLE NeuronGradient *op, const Box box, const Place at, const bool usual) {
    FOR_ELEMENTS {
        const int e = ELEMENT(op->dx);
        const float seen = op->learns ? *DATA(op->count) : INFINITY;
#if LANES > 1 && !ONE_SAMPLE
        const int ahead = e + team.slice * GRADIENT_BATCH * op->dx.s;
        PREFETCH(DATA(op->x) + ahead);
        PREFETCH(DATA(op->dy) + ahead);
#endif
        const vec gradient = HOLDS ? VEC(DATA(op->dy) + e) : (vec)(0.0f);
        const vec spike = HOLDS ? VEC(DATA(op->y) + e) : (vec)(0.0f);
        READ_CELLS(e, 0)
        cells->gradient = gradient, cells->spike = spike;
        reverse_cells(op, cells, seen, e, c, box, inside, team, at, usual);
    }
}

BODY(neuron_gradient, NeuronGradient) {
    if (SPECIALISED && op->usual) pass_back(op, box, at, true);
    else pass_back(op, box, at, false);
}
