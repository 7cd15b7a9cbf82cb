// neuron: sum, SoftPlus, Norm and Spike, each optional. A Spike with no membrane fires on its input itself.
// An item is a vector of elements, and its lanes loop over bars and streams. All operands have one layout,
// whose rows are whole vectors, so an element is a single offset.

// Samples t to t + n - 1 are taken together, so that their loads and their polynomials overlap.
#if ONE_SAMPLE
#define IN_BATCHES(count, most, call) { const int t = 0, n = 1; call; }
#elif LANES == 1
#define IN_BATCHES(count, most, call)                                           \
    {                                                                           \
        int t = 0;                                                              \
        for (; t + BATCH <= (count); t += BATCH) { const int n = BATCH; call; } \
        for (; t < (count); t++) { const int n = 1; call; }                     \
    }
#else
#define IN_BATCHES(count, most, call)                                            \
    ROLLED for (int start = 0; start < (count); start += team.slices * (most)) { \
        int t = start + team.slice * (most);                                     \
        OPAQUE(t);                                                               \
        const int n = min(inside ? (count) - t : 0, (most));                     \
        call;                                                                    \
    }
#endif
#define EACH(j) UNROLL for (int j = 0; j < BATCH; j++) if (j < n)

// With a single sample, a CPU overlaps neighbouring items instead.
#define SIDES (LANES == 1 && ONE_SAMPLE ? BATCH : 1)
#define EACH_SIDE UNROLL for (int w = 0; w < SIDES; w++) if (w == 0 || c + w * VECTOR < box.c1)
#define CELL cells[w]
#define SAMPLE(i) (i + w * VECTOR + t * step)  // inside both loops

#if ONE_SAMPLE
#define FOR_ELEMENTS ALONE FOR_BOX(SIDES * VECTOR)
#else
#define FOR_ELEMENTS          \
    TEAM                      \
    Box elements = box;       \
    elements.s1 = box.s0 + 1; \
    FOR_SLICED(elements, VECTOR)
#endif

typedef struct {
    global float *x, *x2, *x3, *y, *membrane;
    int ahead;  // the samples to prefetch
    bool finite, normalises, fires, leaks;  // it `leaks` if it has a membrane
    vec mean, variance, inverse, gamma, beta, threshold, gate;
    vec held;  // with ONE_SAMPLE, its membrane
    vec input, spike, gradient;  // where it HOLDS them
} Cell;

// Nearly all neurons are `usual`: they normalise one input and fire through a membrane, with every parameter trained.
// They get a copy of the body in which those questions are not asked.
#define SPECIALISED (LANES == 1 || ONE_SAMPLE)
#define HAS_STATISTICS (usual || HAS(op->mean))
#define IS_AFFINE (usual || HAS(op->gamma))

// Neuron and NeuronGradient name these operands alike.
#define BLANK_CELL                                                                                             \
    {DATA(op->x), usual ? 0 : DATA(op->x2), DATA(op->x3), DATA(op->y), DATA(op->membrane),                     \
     ONE_SAMPLE ? 0 : team.slices * BATCH, !usual && op->finite, HAS_STATISTICS || IS_AFFINE,                  \
     usual || HAS(op->threshold), usual || HAS(op->membrane),                                                  \
     (vec)(0.0f), (vec)(1.0f), (vec)(1.0f), (vec)(1.0f), (vec)(0.0f), (vec)(0.0f), (vec)(1.0f)}

// Every load starts before any is waited for.
#define READ_CELLS(e, sample)                                                                                          \
    const Cell blank = BLANK_CELL;                                                                                     \
    Cell cells[SIDES];                                                                                                 \
    UNROLL for (int w = 0; w < SIDES; w++) cells[w] = blank;                                                           \
    EACH_SIDE {                                                                                                        \
        const int i = e + w * VECTOR;                                                                                  \
        if (HAS_STATISTICS & inside) CELL.mean = VEC(DATA(op->mean) + i), CELL.variance = VEC(DATA(op->variance) + i); \
        if (IS_AFFINE) CELL.gamma = VEC(DATA(op->gamma) + i), CELL.beta = VEC(DATA(op->beta) + i);                     \
        if (CELL.fires) CELL.threshold = VEC(DATA(op->threshold) + i);                                                 \
        if (CELL.leaks) CELL.gate = VEC(DATA(op->gate) + i);                                                           \
        if (ONE_SAMPLE & CELL.leaks) CELL.held = VEC(CELL.membrane + (i + sample));                                    \
        if (HOLDS) {                                                                                                   \
            vec v[BATCH];                                                                                              \
            load_sums(v, cells, i + sample, 0, 1);                                                                     \
            CELL.input = v[0];                                                                                         \
        }                                                                                                              \
    }

#define ACTIVATE_CELLS                                                                              \
    if (usual || op->raw_threshold)                                                                 \
        EACH_SIDE CELL.threshold = CELL.leaks ? softplus(CELL.threshold) : sigmoid(CELL.threshold); \
    if (usual || op->raw_gate) EACH_SIDE CELL.gate = sigmoid(CELL.gate);

INLINE vec usable(const vec variance) { return variance <= 0.0f ? (vec)(1.0f) : variance; }
INLINE vec inverse_deviation(const vec variance, const float epsilon) {
    return inverse_root(usable(variance) + epsilon);
}

// Zeros past the last sample: a GPU would keep a register that is only sometimes set for good.
INLINE void read_batch(vec *v, const global float *p, const int i, const int step, const int ahead, const int n) {
    UNROLL for (int j = 0; j < BATCH; j++) v[j] = 0.0f;
    EACH(j) v[j] = VEC(p + (i + j * step));
    // A CPU's lane goes on to the next elements; a GPU's has only these, and goes on to the next samples.
    if (ONE_SAMPLE ? ahead != 0 : LANES == 1 || ahead)
        EACH(j) PREFETCH(p + (i + j * step + (LANES == 1 ? 2 * VECTOR : ahead * step)));
}

INLINE void read_membranes(vec *v, const Cell *cell, const int i, const int step, const int n) {
    if (ONE_SAMPLE) v[0] = cell->held;
    else read_batch(v, cell->membrane, i, step, cell->ahead, cell->leaks ? n : 0);
}

INLINE void load_sums(vec *v, const Cell *cell, const int i, const int step, const int n) {
    read_batch(v, cell->x, i, step, cell->ahead, n);
    if (cell->x2) {
        vec more[BATCH];
        if (!ONE_SAMPLE && cell->x3) EACH(j) PREFETCH(cell->x3 + (i + j * step));
        read_batch(more, cell->x2, i, step, 0, n);
        EACH(j) v[j] += more[j];
        read_batch(more, cell->x3, i, step, 0, cell->x3 ? n : 0);
        EACH(j) v[j] += more[j];
    }
    if (cell->finite) EACH(j) v[j] = finite_part(v[j]);
}

INLINE void read_sums(vec *v, const Cell *cell, const int i, const int step, const int n) {
    if (HOLDS) v[0] = cell->input;
    else load_sums(v, cell, i, step, n);
}

// With `keep`, the activated values replace the input, which no one else reads.
INLINE void read_inputs(vec *v, const Cell *cell, const int i, const int step, const bool soft, const bool keep,
                        const int n) {
    read_sums(v, cell, i, step, n);
    if (!soft) return;
    EACH(j) v[j] = softplus(v[j]);
    if (keep) EACH(j) VEC(cell->x + (i + j * step)) = v[j];
}

// Sums of deviations from the lane's first sample, which cannot cancel as deviations from 0 would.
typedef struct { vec first, sum, squares; float count; } Moments;

INLINE void add_moments(Moments *m, Cell *cell, const int i, const int step, const bool soft, const int n) {
    vec v[BATCH];
    read_inputs(v, cell, i, step, soft, true, n);
    if (HOLDS) cell->input = v[0];
    EACH(j) {
        if (j == 0 && m->count == 0.0f) m->first = v[0];
        const vec d = v[j] - m->first;
        m->sum += d;
        m->squares += d * d;
        m->count++;
    }
}

// What the samples add to a membrane.
INLINE void read_drives(vec *v, const Cell *cell, const int i, const int step, const bool soft, const bool keep,
                        const int n) {
    read_inputs(v, cell, i, step, soft, keep, n);
    if (cell->normalises) EACH(j) v[j] = (v[j] - cell->mean) * (cell->inverse * cell->gamma) + cell->beta;
    if (cell->finite) EACH(j) v[j] = finite_part(v[j]);
    if (cell->leaks) EACH(j) v[j] *= cell->gate;
}

// The spike that a potential gives. What is left of it stays in *u.
INLINE vec fire(vec *u, const vec threshold) {
    const ivec sign = as_ivec(*u) & INT_MIN;
    const ivec fires = magnitude(*u) >= at_least(threshold, FLT_MIN);  // 0 never fires
    *u = fires ? *u - as_vec(sign ^ as_ivec(threshold)) : *u;
    return fires ? as_vec(sign | as_ivec((vec)(1.0f))) : (vec)(0.0f);
}

// Samples that do not depend on one another. Their membranes start at offset `own`.
INLINE void respond(const Cell *cell, const int i, const int step, const bool soft, const bool keep, const int own,
                    const int n) {
    vec v[BATCH], before[BATCH];
    read_membranes(before, cell, own, step, n);
    read_drives(v, cell, i, step, soft, keep, n);
    if (cell->fires) EACH(j) {
        vec u = cell->leaks ? (1.0f - cell->gate) * before[j] + v[j] : v[j];
        v[j] = fire(&u, cell->threshold);
        if (cell->leaks) VEC(cell->membrane + (own + j * step)) = u;
    }
    EACH(j) VEC(cell->y + (i + j * step)) = v[j];
}

// The bars of one stream, which start at offset i and pass its membrane on.
#if ONE_SAMPLE
#elif LANES == 1
INLINE void integrate(const Cell *cell, const int i, const int step, const int bars, const bool soft, const bool keep,
                      const int columns, const Team team, const Place at) {
    vec u = VEC(cell->membrane + i), v[BATCH];
    IN_BATCHES(bars, BATCH, {
        read_drives(v, cell, i + t * step, step, soft, keep, n);
        EACH(j) {
            u = (1.0f - cell->gate) * u + v[j];
            VEC(cell->y + (i + (t + j) * step)) = fire(&u, cell->threshold);
        }
    })
    VEC(cell->membrane + i) = u;
}
#else
// The slices prepare their bars side by side. Then a lane takes each of the tile's `columns`, from
// offset `first` on, through those bars, while the other half of the scratch fills.
INLINE void integrate(const Cell *cell, const int first, const int step, const int bars, const bool soft,
                      const bool keep, const int columns, const Team team, const Place at) {
    const bool inside = VECTOR * team.seat < columns, carries = at.lane < columns;
    const local float *own = (local float *)at.scratch + at.lane;
    const int column = first + at.lane, i = first + VECTOR * team.seat;
    at.scratch[BATCH * LANES + at.lane] = 1.0f - cell->gate;
    at.scratch[(BATCH + 1) * LANES + at.lane] = cell->threshold;
    SYNC_LOCAL();
    const float kept = own[VECTOR * BATCH * LANES], threshold = own[VECTOR * (BATCH + 1) * LANES];
    vec u = carries ? cell->membrane[column] : 0.0f, v[BATCH];
    int side = 0;
    IN_BATCHES(bars, BATCH, {
        read_drives(v, cell, i + t * step, step, soft, keep, n);
        UNROLL for (int j = 0; j < BATCH; j++) at.scratch[(side + j) * LANES + at.lane] = v[j];
        SYNC_LOCAL();
        const int end = carries ? min(bars - start, team.slices * BATCH) : 0;
        ROLLED for (int bar = 0; bar < end; bar += BATCH) {
            float drives[BATCH];
            UNROLL for (int j = 0; j < BATCH; j++)
                drives[j] = own[VECTOR * ((side + j) * LANES + bar / BATCH * team.together)];
            UNROLL for (int j = 0; j < BATCH; j++) {
                const vec before = u;
                u = kept * u + drives[j];
                const float spike = fire(&u, threshold).x;
                if (bar + j < end) cell->y[column + (start + bar + j) * step] = spike;
                else u = before;
            }
        }
        side ^= BATCH;
    })
    SYNC_LOCAL();  // PoCL 7's compiler aborts if the store comes between the loop and this
    if (carries) cell->membrane[column] = u.x;
}
#endif

// Moves the statistics by the `streams` samples that the slices have seen, each of which has a `share` in them.
INLINE void learn(Cell *cell, const Moments *m, const float streams, const float share, TABLE Neuron *op,
                  const Team team, const Place at) {
    vec surplus = m->sum + m->count * (m->first - cell->mean);
    sum_slices(surplus);
    cell->mean += surplus * share;
    const vec d = m->first - cell->mean;
    vec squares = m->squares + d * (2.0f * m->sum + m->count * d);
    sum_slices(squares);
    cell->variance += (squares - streams * cell->variance) * share;
    if (!op->keeps_zero) cell->variance = usable(cell->variance);
}

// The box's samples are streams. A learning Norm shares its statistics, so its box has all of them.
// The cells are the elements from offset e and column c on, whose statistics have `seen` so many samples.
INLINE void advance_cells(TABLE Neuron *op, Cell *cells, float seen, const int e, const int c, const Box box,
                          const bool inside, const Team team, const Place at, const bool usual, const bool learns) {
    const int step = op->y.s, streams = op->streams, first = (MANY_SAMPLES ? box.s0 * step : 0) + e;
    const int bars = ONE_SAMPLE ? 1 : op->bars, own = ONE_SAMPLE ? 1 : box.s1 - box.s0;
    const bool soft = op->soft, keep = op->keep;
    ACTIVATE_CELLS
    if (max(own, bars) <= cells->ahead) cells->ahead = 0;
    if (HAS_STATISTICS && !learns) EACH_SIDE CELL.inverse = inverse_deviation(CELL.variance, op->epsilon);
    // Only a membrane or learning statistics tie a bar to the one before.
    const bool in_turn = !learns & (bars > 1) & cells->leaks, at_once = !learns & !cells->leaks & (own == streams);
#if !ONE_SAMPLE
    ROLLED for (int i = first; in_turn && i < first + own * step; i += step) {
        const int from = LANES == 1 ? i : i - c + box.c0;
        integrate(cells, from, streams * step, bars, soft, keep, box.c1 - box.c0, team, at);
    }
#endif
    ROLLED for (int bar = 0; bar < (in_turn ? 0 : at_once ? 1 : bars); bar++) {
        const int i = bar * streams * step + first;
        if (learns) {
            const Moments none = {(vec)(0.0f), (vec)(0.0f), (vec)(0.0f), 0.0f};
            Moments m[SIDES];
            UNROLL for (int w = 0; w < SIDES; w++) m[w] = none;
            EACH_SIDE IN_BATCHES(own, BATCH, add_moments(m + w, &CELL, SAMPLE(i), step, soft, n))
            seen = seen + streams < op->window ? seen + streams : op->window;
            EACH_SIDE learn(&CELL, m + w, streams, 1.0f / seen, op, team, at);
            EACH_SIDE CELL.inverse = inverse_deviation(CELL.variance, op->epsilon);
        }
        const int samples = at_once ? bars * own : own;
        EACH_SIDE IN_BATCHES(samples, BATCH, respond(&CELL, SAMPLE(i), step, soft && !learns, keep, SAMPLE(first), n))
    }
    if (learns && LEADS) EACH_SIDE {
        VEC(DATA(op->mean) + (e + w * VECTOR)) = CELL.mean;
        VEC(DATA(op->variance) + (e + w * VECTOR)) = CELL.variance;
    }
}

INLINE void pass_forward(TABLE Neuron *op, const Box box, const Place at, const bool usual, const bool learns) {
    FOR_ELEMENTS {
        const int e = ELEMENT(op->y);
        const float seen = learns ? *DATA(op->count) : 0.0f;
        READ_CELLS(e, (MANY_SAMPLES ? box.s0 * op->y.s : 0))
        advance_cells(op, cells, seen, e, c, box, inside, team, at, usual, learns);
    }
}

BODY(neuron, Neuron) {
    if (!SPECIALISED || !op->usual) pass_forward(op, box, at, false, op->learns);
    else if (!ONE_SAMPLE) pass_forward(op, box, at, true, op->learns);
    else if (op->learns) pass_forward(op, box, at, true, true);
    else pass_forward(op, box, at, true, false);
}
