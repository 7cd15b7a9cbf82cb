// gather: out[c] = the sum over k of weight[k, c] * x[index[k, c]]. A negative index reads nothing.
// Its gradient is the same operation with the inverse table, so every element has one writer.

BODY(gather, Gather) {
    const global float *x = DATA(op->x), *weight = DATA(op->weight);
    const global int *index = (const global int *)DATA(op->index);
    global float *out = DATA(op->out);
    FOR_BOX(1) {
        float sum = 0.0f;
        for (int k = 0; k < op->terms; k++) {
            const int entry = k * op->index.k + c;
            if (index[entry] >= 0) sum += weight[entry] * x[s * op->x.s + index[entry]];
        }
        out[INDEX(op->out)] = sum;
    }
}
