// Vectors, boxes and operands: what every body is written in.

#pragma OPENCL FP_CONTRACT ON

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// LLVM splits 512-bit vectors in two, which halves a product's speed, unless the function asks for them.
#if defined(__clang__) && defined(__AVX512F__) && __clang_major__ >= 7
#define FULL_WIDTH __attribute__((min_vector_width(512)))
#else
#define FULL_WIDTH
#endif
#define INLINE static FULL_WIDTH __attribute__((always_inline))

#if LANES == 1
// A CPU core: one work-item that computes on vectors.
#define OUTLINE static FULL_WIDTH __attribute__((noinline))
#define SHARED private
#define SYNC()
#define SYNC_LOCAL()
#define UNROLL_ON_GPU
#else
// A GPU work-group: many work-items that share a copy of their operation.
#define OUTLINE INLINE
#define SHARED local
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define SYNC_LOCAL() barrier(CLK_LOCAL_MEM_FENCE)
#define UNROLL_ON_GPU _Pragma("unroll 4")  // so that several loads are in flight
#endif

// A work-group has a copy of its chain of operations. Read field by field from local memory, one would make a short
// body wait at every branch, so on NVIDIA's cards it is first copied to registers.
#define CHAIN const SHARED
#if (ONE_SAMPLE && NVIDIA) || defined(BAKED)
#define TABLE const private
#else
#define TABLE CHAIN
#endif

// With ONE_SAMPLE, a task has a single bar of a single stream. Only a scan, which is then baked, has others.
#if ONE_SAMPLE && !defined(BAKED)
#define MANY_SAMPLES 0
#else
#define MANY_SAMPLES 1
#endif

// With one sample, a GPU's lane reads what it can at the start, since it would wait for each later load.
#define HOLDS (ONE_SAMPLE && LANES > 1)

// Hints, which may point past a buffer's end. OpenCL's own prefetch does nothing on these drivers.
#if LANES == 1 && defined(__clang__) && defined(__x86_64__)
#define PREFETCH(p) __builtin_prefetch((const void *)(size_t)(p))
#elif NVIDIA
#define PREFETCH(p) asm volatile("prefetch.global.L2 [%0];" ::"l"(p))
#else
#define PREFETCH(p)
#endif

// Hides where an index came from. The compiler would otherwise keep all that follows from it in registers.
#if NVIDIA
#define OPAQUE(index) asm volatile("" : "+r"(index))
#else
#define OPAQUE(index)
#endif

// Bodies compute on `vec`, and move memory in `wide` vectors where they can. These differ only on a GPU with
// ONE_SAMPLE, where there are lanes to spare and each takes a single value.
// Only operators are used on either: PoCL's built-in functions of wide vectors are slow or abort.
typedef PASTE(float, WIDTH) wide;
#if VECTOR == 1
typedef float vec;
typedef int ivec;
#define as_vec as_float
#define as_ivec as_int
#else
typedef wide vec;
typedef PASTE(int, VECTOR) ivec;
#define as_vec PASTE(as_float, VECTOR)
#define as_ivec PASTE(as_int, VECTOR)
#endif
typedef union { vec all; float part[VECTOR]; } Parts;
typedef union { wide all; float part[WIDTH]; } WideParts;

// A GPU takes a vector in one access only where it is aligned.
#if LANES == 1
typedef vec __attribute__((aligned(4))) loose;
#define VEC(p) (*(global loose *)(p))
#define WHOLE VEC
#define IS_ALIGNED(p) true
#else
#define VEC(p) (*(global vec *)(p))
#define WHOLE(p) (*(global wide *)(p))
#define IS_ALIGNED(p) ((size_t)(p) % sizeof(wide) == 0)
#endif

typedef struct { int s0, s1, g0, g1, r0, r1, c0, c1; } Box;

// Of the task at position `tile`. An axis that an operation does not cut ignores that.
#define FIRST(header, axis) ((header)->tile[axis] < (header)->size[axis] ? tile[axis] * (header)->tile[axis] : 0)
#define SPAN(header, axis) FIRST(header, axis), min(FIRST(header, axis) + (header)->tile[axis], (header)->size[axis])
#define BOX(header) {SPAN(header, 0), SPAN(header, 1), SPAN(header, 2), SPAN(header, 3)}

// What a driver gives a body besides its operation and box.
typedef struct {
    global float *SHARED *buffers;
    local wide *scratch;  // SCRATCH vectors for each lane
    CHAIN Header *source;  // where the operation was read
    int bar;  // inside a scan, the bar to work on
    int lane;
    volatile global int *counters;
    const global int *operations;
    CHAIN Task *task;
    bool is_first;  // of the task's chain
} Place;

#define BODY(name, Type) OUTLINE void name(TABLE Type *restrict op, const Box box, const Place at)
// In its copy, a work-group has put an address in the place of each operand's slot and offset.
#ifndef BAKED
#define HAS(operand) ((operand).at.data != 0)
#define START(operand) (operand).at.data
#else
#define HAS(operand) ((operand).at.place.slot != 0)
#define START(operand) (HAS(operand) ? at.buffers[(operand).at.place.slot - SLOT_MARK] + (operand).at.place.offset : 0)
#endif
#define DATA(operand) (START(operand) + (MANY_SAMPLES ? at.bar * (operand).bar : 0))
#define INDEX(operand) ((MANY_SAMPLES ? s * (operand).s : 0) + g * (operand).g + r * (operand).r + c * (operand).c)
#define ELEMENT(layout) (g * (layout).g + r * (layout).r + c)  // where columns are contiguous

// Loops over the lane's (s, g, r, c) of the box, c advancing by `width`.
#if LANES == 1
#define FOR_ITEMS(box, width)                     \
    for (int s = box.s0; s < box.s1; s++)         \
        for (int g = box.g0; g < box.g1; g++)     \
            for (int r = box.r0; r < box.r1; r++) \
                for (int c = box.c0; c < box.c1; c += (width))
#define FOR_BOX(width) FOR_ITEMS(box, width)
#else
#define FOR_BOX(width)                                                                  \
    ROLLED for (int item = at.lane, s, g, r, c; item < op->header.items; item += LANES) \
        if (locate(&op->header, box, 1, width, item, &s, &g, &r, &c))

// Division is slow on a GPU, so the host gives a factor and a shift for each of the tile's axes.
INLINE uint divided(const uint n, TABLE Divisor *by) { return mul_hi(2 * n, by->factor) >> by->shift; }

// An item of the operation's tile, and whether it is inside the box, which the operation's edge may have cut.
INLINE bool locate(TABLE Header *header, const Box box, const int height, const int width, const uint item,
                   int *s, int *g, int *r, int *c) {
    const uint row = divided(item, &header->columns), group = divided(row, &header->rows);
    const uint sample = ONE_SAMPLE ? 0 : divided(group, &header->groups);
    *s = box.s0 + sample, *g = box.g0 + group - sample * header->groups.value;
    *r = box.r0 + (row - group * header->rows.value) * height;
    *c = box.c0 + (item - row * header->columns.value) * width;
    return (item < header->items) & (*s < box.s1) & (*g < box.g1) & (*r < box.r1) & (*c < box.c1);
}
#endif

#if LANES == 1
#define EACH_PART(count) for (int i = 0; i < (count) && i < WIDTH; i++)
#else
#define EACH_PART(count) UNROLL for (int i = 0; i < WIDTH; i++) if (i < (count))
#endif

OUTLINE wide load_scattered(const global float *p, const int stride, const int count) {
    WideParts v;
    v.all = 0.0f;
    if (LANES == 1 && count >= WIDTH) {  // put together in registers: a vector's load would wait for its parts' stores
        WideParts whole;
        UNROLL for (int i = 0; i < WIDTH; i++) whole.part[i] = p[i * (long)stride];
        return whole.all;
    }
    EACH_PART(count) v.part[i] = p[i * stride];
    return v.all;
}

OUTLINE void store_scattered(global float *p, const int stride, const int count, const wide value) {
    WideParts v;
    v.all = value;
    if (LANES == 1 && count >= WIDTH) { UNROLL for (int i = 0; i < WIDTH; i++) p[i * (long)stride] = v.part[i]; }
    else EACH_PART(count) p[i * stride] = v.part[i];
}

// With these, the end of a row that is no whole vector takes a single access. AVX2's masked store is slow on AMD.
#if WIDTH == 16 && defined(__clang__) && defined(__AVX512F__)
#define HAS_AVX512 1
#define FIRST_PARTS(count) (ushort)((1 << (count)) - 1)
#elif WIDTH == 8 && __clang_major__ >= 18 && defined(__AVX2__)
#define HAS_AVX2 1
#endif

// Up to WIDTH of the `count` values that lie `stride` apart.
INLINE wide load_wide(const global float *p, const int stride, const int count) {
    if (stride == 1 && count >= WIDTH && IS_ALIGNED(p)) return WHOLE(p);
#ifdef HAS_AVX512
    if (stride == 1 && count > 0)
        return __builtin_ia32_loadups512_mask((const float *)(size_t)p, (wide)(0.0f), FIRST_PARTS(count));
#elif defined(HAS_AVX2)
    if (stride == 1 && count > 0)
        return __builtin_ia32_maskloadps256((const wide *)(size_t)p, (int8)(0, 1, 2, 3, 4, 5, 6, 7) < count);
#endif
    return LANES == 1 && stride == 0 ? (wide)(*p) : load_scattered(p, stride, count);
}

INLINE void store_wide(global float *p, const int stride, const int count, const wide v) {
    if (stride == 1 && count >= WIDTH && IS_ALIGNED(p)) WHOLE(p) = v;
#ifdef HAS_AVX512
    else if (stride == 1 && count > 0) __builtin_ia32_storeups512_mask((float *)(size_t)p, v, FIRST_PARTS(count));
#endif
    else store_scattered(p, stride, count, v);
}

#if VECTOR == 1
INLINE vec load(const global float *p, const int stride, const int count) { return count > 0 ? *p : 0.0f; }
INLINE void store(global float *p, const int stride, const int count, const vec v) { if (count > 0) *p = v; }
#else
#define load load_wide
#define store store_wide
#endif

// Inside FOR_BOX(VECTOR).
#define LOAD(pointer, operand) load((pointer) + INDEX(operand), (operand).c, box.c1 - c)
#define STORE(pointer, operand, v) store((pointer) + INDEX(operand), (operand).c, box.c1 - c, v)
