// The scores of relative attention for a few queries, where three products would each leave a device nearly empty:
//   out[head, query, key] = content . key + (position + key) . bias

BODY(relate, Relate) {
    const int depth = op->depth;
    TEAM
    FOR_SLICED(box, VECTOR) {
        const global float *content = DATA(op->content) + INDEX(op->content);
        const global float *position = DATA(op->position) + INDEX(op->position);
        const global float *keys = DATA(op->key) + INDEX(op->key), *biases = DATA(op->bias) + INDEX(op->bias);
        wide dots[VECTOR];
        UNROLL for (int i = 0; i < VECTOR; i++) dots[i] = 0.0f;
#define ADD_TERMS(read)                                                                \
    ROLLED for (int k = WIDTH * team.slice; k < depth; k += WIDTH * team.slices) {     \
        const wide a = read(content + k), b = read(position + k);                      \
        UNROLL for (int i = 0; i < VECTOR; i++) if (LANES > 1 || c + i < box.c1) {     \
            const int own = min(i, box.c1 - 1 - c);                                    \
            const wide key = read(keys + (own * op->key.c + k));                       \
            dots[i] += a * key + (b + key) * read(biases + (own * op->bias.c + k));    \
        }                                                                              \
    }
#define PART(p) load_wide(p, 1, depth - k)
        if (op->aligned) ADD_TERMS(WHOLE) else ADD_TERMS(PART)
#undef ADD_TERMS
#undef PART
        vec sum = sums_of_parts(dots);
        sum_slices(sum);
        if (LEADS) STORE(DATA(op->out), op->out, op->finite ? finite_part(sum) : sum);
    }
}

// Of the keys and their biases, [head, key, depth]. k runs over the queries.
BODY(relate_gradient, RelateGradient) {
    FOR_BOX(VECTOR) {
        const vec key = LOAD(DATA(op->key), op->key), bias = LOAD(DATA(op->bias), op->bias);
        vec dkey = 0.0f, dbias = 0.0f;
        ROLLED for (int k = 0; k < op->queries; k++) {
            const float dy = DATA(op->dy)[INDEX(op->dy) + k * op->dy.k];
            dkey += dy * (LOAD(DATA(op->content) + k * op->content.k, op->content) + bias);
            dbias += dy * (LOAD(DATA(op->position) + k * op->position.k, op->position) + key);
        }
        STORE(DATA(op->dkey), op->dkey, dkey);
        STORE(DATA(op->dbias), op->dbias, dbias);
    }
}
