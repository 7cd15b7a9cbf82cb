// Elementary functions, activations and their slopes. A NaN passes through all but `finite_part`.

INLINE vec magnitude(const vec x) { return as_vec(as_ivec(x) & 0x7fffffff); }
INLINE vec at_least(const vec x, const vec low) { return low > x ? low : x; }
INLINE vec at_most(const vec x, const vec high) { return high < x ? high : x; }
INLINE vec within(const vec x, const float limit) { return at_most(at_least(x, -limit), limit); }
INLINE vec sign_of(const vec x) { return x > 0.0f ? (vec)(1.0f) : x < 0.0f ? (vec)(-1.0f) : (vec)(0.0f); }
INLINE vec finite_part(const vec x) { return magnitude(x) <= FLT_MAX ? x : (vec)(0.0f); }

// first, first + 1, ...
INLINE vec counting(const int first) {
    Parts v;
    UNROLL for (int i = 0; i < VECTOR; i++) v.part[i] = i;
    return v.all + (float)first;
}

// A step of Newton's method from the estimate y.
INLINE vec nearer_inverse_root(const vec x, const vec y) { return y + y * (0.5f - 0.5f * (x * y) * y); }

// 1 / sqrt(x) for x > 0; finite at 0.
INLINE vec inverse_root(const vec x) {
#if LANES > 1
    return rsqrt(at_least(x, FLT_MIN));
#elif defined(HAS_AVX512)
    return nearer_inverse_root(x, __builtin_ia32_rsqrt14ps512_mask(at_least(x, FLT_MIN), x, 0xffff));
#elif defined(HAS_AVX2)
    return nearer_inverse_root(x, __builtin_ia32_rsqrtps256(at_least(x, FLT_MIN)));
#else
    vec y = as_vec(0x5f375a86 - (as_ivec(x) >> 1));
    UNROLL for (int i = 0; i < 3; i++) y = nearer_inverse_root(x, y);
    return y;
#endif
}

INLINE vec root(const vec x) {
#ifdef HAS_AVX512
    return __builtin_ia32_sqrtps512(x, 4);  // in the current rounding
#elif defined(HAS_AVX2)
    return __builtin_elementwise_sqrt(x);
#else
    return x * inverse_root(x);
#endif
}

// exp(x) = *power * (1 + result), for |x| <= 87. Two parts, so that exp(x) - 1 stays accurate near 0.
INLINE vec exp_parts(const vec x, vec *power) {
    const vec rounded = x * 1.44269504f + 12583039.0f;  // its low bits are the biased exponent
    const vec n = rounded - 12583039.0f;
    const vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    *power = as_vec(as_ivec(rounded) << 23);
    return r + r * r * (0.5f + r * (0.166665763f + r * (0.0416665561f + r * (0.008363178f + r * 0.00139261817f))));
}

INLINE vec exp_of(const vec x) {
#if NVIDIA
    return native_exp2(x * M_LOG2E_F);  // PTX promises 2 units in the last place
#else
    vec power;
    const vec rest = exp_parts(x, &power);
    return power * rest + power;
#endif
}

// Of a score less the largest. Below -80 it is nothing beside the largest weight, which is 1.
INLINE vec softmax_weight(const vec d) { return d < -80.0f ? (vec)(0.0f) : exp_of(d); }

INLINE vec exp_minus_one(const vec x) {
    vec power;
    const vec rest = exp_parts(x, &power);
    return power * rest + (power - 1.0f);
}

// ln x for normal x > 0, as n ln 2 + 2 atanh((m - 1) / (m + 1)) with m between the roots of 1/2 and 2.
INLINE vec logarithm(const vec x) {
    const ivec n = (as_ivec(x) - 0x3f3504f3) >> 23;
    const vec m = as_vec(as_ivec(x) - n * 0x800000), s = (m - 1.0f) / (m + 1.0f), q = s * s;
    const vec series = 2.0f + q * (2.0f / 3 + q * (2.0f / 5 + q * (2.0f / 7 + q * (2.0f / 9))));
    return (as_vec(n + 0x4b400000) - 12582912.0f) * 0.693147181f + s * series;
}

INLINE vec sigmoid(const vec z) { return 1.0f / (1.0f + exp_of(-within(z, 20.0f))); }

INLINE vec hyperbolic_tangent(const vec z) {
#if NVIDIA
    const vec square = z * z;  // near 0, where the exponential's error would be all that is left, a series
    const vec near = z + z * square * (-1.0f / 3 + square * (2.0f / 15 + square * (-17.0f / 315 + square * 0.02087f)));
    return square < 0.09f ? near : 1.0f - 2.0f * native_recip(exp_of(2.0f * z) + 1.0f);
#else
    const vec e = exp_minus_one(2.0f * within(z, 20.0f));
    return e / (e + 2.0f);
#endif
}

// max(z, 0) + ln(1 + e) with e = exp(-|z|); ln(1 + e) / e is a Chebyshev fit on [0, 1].
INLINE vec softplus(const vec z) {
    const vec e = exp_of(at_least(-magnitude(z), -80.0f));
    const vec high =
        0.190768808f + e * (-0.136022478f + e * (0.0775160864f + e * (-0.0290740654f + e * 0.0051261019f)));
    const vec low = 0.99999994f + e * (-0.499994457f + e * (0.333181202f + e * (-0.248353988f + e * high)));
    return at_least(z, 0.0f) + e * low;
}

INLINE vec softplus_slope(const vec y) { return -exp_minus_one(at_least(-y, -80.0f)); }

INLINE vec activate(const vec z, const int code) {
    switch (code) {
    case ACTIVATION_TANH: return hyperbolic_tangent(z);
    case ACTIVATION_SIGMOID: return sigmoid(z);
    case ACTIVATION_LRELU: return z < 0.0f ? 0.01f * z : z;
    case ACTIVATION_SOFTPLUS: return softplus(z);
    case ACTIVATION_GELU: return z * sigmoid(1.702f * z);
    case ACTIVATION_MINUS_SOFTPLUS: return -softplus(z);
    case ACTIVATION_ELU: return z < 0.0f ? exp_minus_one(within(z, 80.0f)) : z;
    default: return z;
    }
}

// The end of a product or a map. No activation turns a finite value into one that is not.
INLINE vec finish(const vec z, const int activation, const int finite) {
    return activate(finite ? finite_part(z) : z, activation);
}

// The derivative, from the activation's output. GELU cannot be inverted, so it takes its input instead.
INLINE vec slope(const vec y, const int code) {
    switch (code) {
    case ACTIVATION_TANH: return 1.0f - y * y;
    case ACTIVATION_SIGMOID: return y * (1.0f - y);
    case ACTIVATION_LRELU: return y < 0.0f ? (vec)(0.01f) : (vec)(1.0f);
    case ACTIVATION_SOFTPLUS: return softplus_slope(y);
    case ACTIVATION_GELU: {
        const vec s = sigmoid(1.702f * y);
        return s + 1.702f * y * s * (1.0f - s);
    }
    case ACTIVATION_MINUS_SOFTPLUS: return -softplus_slope(-y);
    case ACTIVATION_ELU: return y < 0.0f ? y + 1.0f : (vec)(1.0f);
    default: return 1.0f;
    }
}

// The MQL5 library's rule: aim at a target that the activation can reach, and limit the result.
INLINE vec limited_gradient(vec g, const vec y, const int code, const float limit) {
    if (code == ACTIVATION_TANH) g = within(g + y, 1.0f) - y;
    if (code == ACTIVATION_SIGMOID) g = at_least(at_most(g + y, 1.0f), 0.0f) - y;
    const vec factor = code == ACTIVATION_GELU ? (y < 0.9f ? sigmoid(5.0f * y) : (vec)(1.0f)) : slope(y, code);
    return within(finite_part(g * factor), limit);
}
