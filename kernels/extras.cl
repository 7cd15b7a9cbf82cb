// The extra operations (device/extras.py), and what they are written in. Only plans that use any compile them.
// Their program is always the one for many samples, so a `vec` has at least four values.

// Inside FOR_SLICED: the lane's share of 0, step, 2 * step, ... below `count`.
#define SLICED(i, count, step) \
    ROLLED for (int i = team.slice * (step); inside && i < (count); i += team.slices * (step))
#define OF_SAMPLE(operand) (DATA(operand) + s * (operand).s)

// A flow at all scales is one array, the finest first. Scale s has `cells >> s` cells.
INLINE int scale_start(const int cells, const int scale) { return 2 * cells - (2 * cells >> scale); }

INLINE float sum_of(const vec x) {
#if VECTOR == 16
    const float4 four = (x.lo + x.hi).lo + (x.lo + x.hi).hi;
#elif VECTOR == 8
    const float4 four = x.lo + x.hi;
#else
    const float4 four = x;
#endif
    return (four.x + four.z) + (four.y + four.w);
}

// A bit for each part that meets the condition.
INLINE uint bits_of(const ivec condition) {
    Parts powers;
    UNROLL for (int i = 0; i < VECTOR; i++) powers.part[i] = 1 << i;
    return (int)sum_of(condition ? powers.all : (vec)(0.0f));
}

// Takes i through `first` plus the number of each bit that is set, from the lowest.
#define FOR_BITS(i, first, bits) \
    ROLLED for (int left = (bits), i; left && (i = (first) + 31 - clz(left & (0u - left)), true); left &= left - 1u)

// row[first], row[first + 1], ..., with the end values repeated outside the row.
INLINE vec shifted(const global float *row, const int first, const int count) {
    if (LANES == 1 && first >= 0 && first + VECTOR <= count) return VEC(row + first);
    Parts v;
    for (int i = 0; i < VECTOR; i++) v.part[i] = row[first + i < 0 ? 0 : first + i < count ? first + i : count - 1];
    return v.all;
}

// x within [low, high], and `low` for a NaN, so that the result is safe as an index.
INLINE float bounded(const float x, const float low, const float high) { return x > low ? (x < high ? x : high) : low; }

// The Charbonnier penalty of neighbours' differences at the cells from i on, as shares of its mean, and its slope.
OUTLINE vec roughness(const global float *u, const int i, const int cells, vec *slope) {
    const vec own = shifted(u, i, cells);
    const vec before = own - shifted(u, i - 1, cells), after = shifted(u, i + 1, cells) - own;
    const vec square = after * after + 1e-6f, inverse = inverse_root(square);
    const float mean = 1.0f / (cells - 1);
    *slope = (before * inverse_root(before * before + 1e-6f) - after * inverse) * mean;
    return counting(i) < (float)(cells - 1) ? square * inverse * mean : (vec)(0.0f);
}

#include "losses.cl"
#include "hmc.cl"
#include "triplet.cl"
#include "warps.cl"
