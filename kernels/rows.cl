// rows: functions of a whole row. The box's columns count rows, so vectors and lanes take rows side by side;
// k runs along one. With `dy`, the result is the function's gradient instead.

// Where a lane HOLDS values, it reads the `first` of each row at the start.
typedef struct { const global float *p; int along, across, count; vec first; } Row;
#define READ(row, k) load((row)->p + (k) * (row)->along, (row)->across, (row)->count)
#define ROW(name, operand, is_read)                                                               \
    Row name = {DATA(operand) + INDEX(operand), (operand).k, (operand).c, inside ? box.c1 - c : 0}; \
    if (HOLDS && is_read && team.slice < op->length) name.first = READ(&name, team.slice)
#define AT(row) (HOLDS && k == team.slice ? (row)->first : READ(row, k))
#define PUT(row, v) store((global float *)(row)->p + k * (row)->along, (row)->across, (row)->count, v)
#define ALONG_ROW ROLLED for (int k = team.slice; k < op->length; k += team.slices)
#define OF_ROW TABLE Rows *op, const Row *x, const Row *dy, Row *out, const Team team, const Place at

// A row loses its mean, and is divided by its deviation, or by its variance, only where that exceeds 1.
INLINE void normalize_row(OF_ROW) {
    const bool by_variance = op->function == ROWFUNCTION_NORMALIZE_BY_VARIANCE;
    const float length = op->length, degrees = max(op->length - 1, 1);
    vec mean = 0.0f, variance = 0.0f, level = 0.0f, tilt = 0.0f;
    ALONG_ROW mean += AT(x);
    sum_slices(mean);
    mean /= length;
    ALONG_ROW {
        const vec d = AT(x) - mean;
        variance += d * d;
    }
    sum_slices(variance);
    variance /= degrees;
    const vec factor = variance <= 1.0f ? (vec)(1.0f) : by_variance ? 1.0f / variance : inverse_root(variance);
    if (!HAS(op->dy)) {
        ALONG_ROW PUT(out, (AT(x) - mean) * factor);
        return;
    }
    ALONG_ROW {
        const vec g = AT(dy);
        level += g;
        tilt += g * (AT(x) - mean);
    }
    sum_slices(level);
    sum_slices(tilt);
    tilt = variance <= 1.0f ? (vec)(0.0f) : tilt * (by_variance ? 2.0f : 1.0f) / (variance * degrees);
    ALONG_ROW PUT(out, factor * (AT(dy) - level / length - tilt * (AT(x) - mean)));
}

// Of scale * x, with `diagonal` added where k is the row's own number. A masked row takes only k from there on.
// The gradient is given the soft-max itself as x.
INLINE void softmax_row(OF_ROW, const vec diagonal, const int c) {
    const float scale = op->scale;
    if (HAS(op->dy)) {
        vec level = 0.0f;
        ALONG_ROW level += AT(x) * AT(dy);
        sum_slices(level);
        ALONG_ROW PUT(out, scale * AT(x) * (AT(dy) - level));
        return;
    }
    const vec own = counting(c), first = op->masked ? own : (vec)(0.0f);
#define SCORE (scale * AT(x) + (own == (float)k ? diagonal : (vec)(0.0f)))
    vec most = -FLT_MAX, sum = 0.0f;
    ALONG_ROW most = first <= (float)k ? at_least(SCORE, most) : most;
    combine_slices(&most, 1, true);
    ALONG_ROW {
        const vec e = first > (float)k ? (vec)(0.0f) : softmax_weight(SCORE - most);
        sum += e;
        if (HOLDS && k == team.slice) out->first = e;
        else PUT(out, e);
    }
#undef SCORE
    sum_slices(sum);
    sum = 1.0f / sum;
    ALONG_ROW PUT(out, AT(out) * sum);
}

// One value for each row. Every tie gets the whole gradient.
INLINE void maximum_row(OF_ROW) {
    vec most = -FLT_MAX;
    ALONG_ROW most = at_least(AT(x), most);
    combine_slices(&most, 1, true);
    if (HAS(op->dy)) {
        ALONG_ROW PUT(out, AT(x) == most ? AT(dy) : (vec)(0.0f));
    } else if (team.slice == 0) {
        const int k = 0;
        PUT(out, most);
    }
}

BODY(rows, Rows) {
    TEAM
    FOR_SLICED(box, VECTOR) {
        ROW(x, op->x, true);
        ROW(dy, op->dy, HAS(op->dy));
        ROW(out, op->out, false);
        if (LANES > 1 && op->length > team.slices) ALONG_ROW {
            PREFETCH(x.p + k * x.along);
            if (HAS(op->dy)) PREFETCH(dy.p + k * dy.along);
        }
        const vec diagonal = HAS(op->diagonal) ? LOAD(DATA(op->diagonal), op->diagonal) : (vec)(0.0f);
        if (op->function == ROWFUNCTION_SOFTMAX) softmax_row(op, &x, &dy, &out, team, at, diagonal, c);
        else if (op->function == ROWFUNCTION_MAXIMUM) maximum_row(op, &x, &dy, &out, team, at);
        else normalize_row(op, &x, &dy, &out, team, at);
    }
}
