// rows: each lane normalises whole rows. The box's columns count rows; k runs along one.

// A row loses its mean, and is divided by its deviation, or by its variance, only where that exceeds 1.
// With `dy`, the result is the gradient of that instead.
BODY(rows, Rows) {
    const global float *input = DATA(op->x), *gradient = DATA(op->dy);
    global float *output = DATA(op->out);
    const int length = op->length, along = op->x.k;
    const float degrees = length > 1 ? length - 1 : 1;
    FOR_BOX(1) {
        const global float *x = input + INDEX(op->x);
        global float *out = output + INDEX(op->out);
        float mean = 0.0f, variance = 0.0f;
        for (int k = 0; k < length; k++) mean += x[k * along];
        mean /= length;
        for (int k = 0; k < length; k++) variance += (x[k * along] - mean) * (x[k * along] - mean);
        variance /= degrees;
        const float factor = variance <= 1.0f ? 1.0f : op->by_variance ? 1.0f / variance : rsqrt(variance);
        if (!gradient) {
            for (int k = 0; k < length; k++) out[k * op->out.k] = (x[k * along] - mean) * factor;
            continue;
        }
        const global float *dy = gradient + INDEX(op->dy);
        float level = 0.0f, tilt = 0.0f;
        for (int k = 0; k < length; k++) {
            level += dy[k * op->dy.k];
            tilt += dy[k * op->dy.k] * (x[k * along] - mean);
        }
        level /= length;
        tilt = variance <= 1.0f ? 0.0f : tilt * (op->by_variance ? 2.0f : 1.0f) / (variance * degrees);
        for (int k = 0; k < length; k++)
            out[k * op->out.k] = factor * (dy[k * op->dy.k] - level - tilt * (x[k * along] - mean));
    }
}
