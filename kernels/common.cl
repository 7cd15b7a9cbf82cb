// Vectors, boxes and operands: what every body is written in.

#pragma OPENCL FP_CONTRACT ON

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define UNROLL _Pragma("unroll")

// LLVM splits 512-bit vectors in two, which halves a product's speed, unless the function asks for them.
#if defined(__clang__) && defined(__AVX512F__) && __clang_major__ >= 7
#define WIDE __attribute__((min_vector_width(512)))
#else
#define WIDE
#endif
#define INLINE static WIDE __attribute__((always_inline))

#if LANES == 1
// A CPU core: one work-item that computes on vectors and reads its operation where it lies.
#define OUTLINE static WIDE __attribute__((noinline))
#define CHAIN const global
#define SHARED private
#define SYNC()
#define UNROLL_ON_GPU
#else
// A GPU work-group: many scalar work-items that share a copy of their operation.
#define OUTLINE INLINE
#define CHAIN const local
#define SHARED local
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define UNROLL_ON_GPU _Pragma("unroll 4")  // so that several loads are in flight
#endif

// Where a body finds its operation.
#ifdef BAKED
#define TABLE const private
#else
#define TABLE CHAIN
#endif

// Hints, which may point past a buffer's end. OpenCL's own prefetch does nothing on these drivers.
#if LANES == 1 && defined(__clang__) && defined(__x86_64__)
#define PREFETCH(p) __builtin_prefetch((const void *)(size_t)(p))
#elif QUEUE == QUEUE_NVIDIA
#define PREFETCH(p) asm volatile("prefetch.global.L1 [%0];" ::"l"(p))
#else
#define PREFETCH(p)
#endif

// Only operators are used on `vec`: PoCL's built-in functions of wide vectors are slow or abort.
#if VECTOR == 1
typedef float vec;
typedef int ivec;
#define as_vec as_float
#define as_ivec as_int
#else
typedef PASTE(float, VECTOR) vec;
typedef PASTE(int, VECTOR) ivec;
#define as_vec PASTE(as_float, VECTOR)
#define as_ivec PASTE(as_int, VECTOR)
#endif
typedef vec __attribute__((aligned(4))) loose_vec;
typedef union { vec all; float part[VECTOR]; } Parts;

#define VEC(p) (*(global loose_vec *)(p))

typedef struct { int s0, s1, g0, g1, r0, r1, c0, c1; } Box;

// What a driver gives a body besides its operation and box.
typedef struct {
    global float *SHARED *buffers;
    local float *scratch;
    int bar;  // inside a scan, the bar to work on
    int lane;
} Place;

#define BODY(name, Type) OUTLINE void name(TABLE Type *op, const Box box, const Place at)
#define HAS(operand) ((operand).slot != 0)  // slot 0 holds a null pointer
#define DATA(operand) (at.buffers[(operand).slot] + ((operand).offset + at.bar * (operand).bar))
#define INDEX(operand) (s * (operand).s + g * (operand).g + r * (operand).r + c * (operand).c)

// Loops over the lane's (s, g, r, c) of the box, c advancing by `width`.
#if LANES == 1
#define FOR_BOX(width)                            \
    for (int s = box.s0; s < box.s1; s++)         \
        for (int g = box.g0; g < box.g1; g++)     \
            for (int r = box.r0; r < box.r1; r++) \
                for (int c = box.c0; c < box.c1; c += (width))
#else
#define FOR_BOX(width)                                                            \
    for (int item = at.lane, s, g, r, c; item < op->header.items; item += LANES)  \
        if (locate(&op->header, box, width, item, &s, &g, &r, &c))

// Division is slow on a GPU, so the host gives a factor and a shift for each of the tile's axes.
INLINE uint divided(const uint n, TABLE Divisor *by) { return mul_hi(2 * n, by->factor) >> by->shift; }

// An item of the operation's tile, and whether it is inside the box, which the operation's edge may have cut.
INLINE bool locate(TABLE Header *header, const Box box, const int width, const uint item,
                   int *s, int *g, int *r, int *c) {
    const uint row = divided(item, &header->columns), group = divided(row, &header->rows);
    const uint sample = divided(group, &header->groups);
    *s = box.s0 + sample, *g = box.g0 + group - sample * header->groups.value;
    *r = box.r0 + row - group * header->rows.value, *c = box.c0 + (item - row * header->columns.value) * width;
    return (*s < box.s1) & (*g < box.g1) & (*r < box.r1) & (*c < box.c1);
}
#endif

// Runs over the box's columns alone. Such operations take whole storages, which are padded to whole vectors.
#define FOR_COLUMNS(c) for (int c = box.c0 + at.lane * VECTOR; c < box.c1; c += LANES * VECTOR)

#if VECTOR == 1
INLINE vec load(const global float *p, const int stride, const int count) { return *p; }
INLINE void store(global float *p, const int stride, const int count, const vec v) { *p = v; }
#else
OUTLINE vec load_scattered(const global float *p, const int stride, const int count) {
    Parts v;
    v.all = 0.0f;
    for (int i = 0; i < count && i < VECTOR; i++) v.part[i] = p[i * stride];
    return v.all;
}

OUTLINE void store_scattered(global float *p, const int stride, const int count, const vec value) {
    Parts v;
    v.all = value;
    for (int i = 0; i < count && i < VECTOR; i++) p[i * stride] = v.part[i];
}

// Up to VECTOR of the `count` values that lie `stride` apart.
INLINE vec load(const global float *p, const int stride, const int count) {
    if (stride == 1 && count >= VECTOR) return VEC(p);
    return stride == 0 ? (vec)(*p) : load_scattered(p, stride, count);
}

INLINE void store(global float *p, const int stride, const int count, const vec v) {
    if (stride == 1 && count >= VECTOR) VEC(p) = v;
    else store_scattered(p, stride, count, v);
}
#endif

// Inside FOR_BOX(VECTOR).
#define LOAD(pointer, operand) load((pointer) + INDEX(operand), (operand).c, box.c1 - c)
#define STORE(pointer, operand, v) store((pointer) + INDEX(operand), (operand).c, box.c1 - c, v)
