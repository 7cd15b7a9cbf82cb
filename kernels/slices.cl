// Several lanes may share an item, each taking a slice of the loop inside it. A CPU's one lane takes all.

typedef struct {
    int slice, slices;
    int seat, together;  // among the lanes that have the same slice
    bool in_warp;  // the slices of an item are neighbours in one warp
} Team;

#define ALONE const Team team = {0, 1, 0, 1}; const bool inside = true;

#if LANES == 1
#define TEAM ALONE
#define FOR_SLICED(box, width) FOR_ITEMS(box, width)
#define combine_slices(values, count, by_maximum)
#else
// Neighbouring lanes take neighbouring items or, with `inner`, neighbouring slices of one.
INLINE Team team_of(TABLE Header *header, const int lane) {
    const int slices = 1 << header->slices, together = LANES >> header->slices;
    const int shift = LANE_BITS - header->slices;
    const Team team = {header->inner ? lane & (slices - 1) : lane >> shift, slices,
                       header->inner ? lane >> header->slices : lane & (together - 1), together,
                       header->inner && slices <= 32};
    return team;
}
#define TEAM const Team team = team_of(&op->header, at.lane); bool inside;

INLINE bool seated(TABLE Header *header, const Box box, const int height, const int width, const uint item,
                   int *s, int *g, int *r, int *c) {
    if (locate(header, box, height, width, item, s, g, r, c)) return true;
    *s = box.s0, *g = box.g0, *r = box.r0, *c = box.c0;
    return false;
}

// Every lane goes through the body, which may hold barriers. One that is not `inside` is given the box's first item.
// An item takes `crew` neighbouring lanes of each slice.
#define FOR_CREWS(box, height, width, crew)                                                        \
    ROLLED for (int done = 0, s, g, r, c;                                                          \
                done < op->header.items &&                                                         \
                (inside = seated(&op->header, box, height, width, done + (uint)team.seat / (crew), \
                                 &s, &g, &r, &c), true);                                           \
                done += (uint)team.together / (crew))
#define FOR_SLICED(box, width) FOR_CREWS(box, 1, width, 1)

#if NVIDIA
INLINE float from_lane(float x, const int distance) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(distance));
    return x;
}
#endif

// Replaces each of up to SCRATCH vectors by its sum, or its maximum, over the slices.
#define combine_slices(values, count, by_maximum) combine(values, count, by_maximum, team, at)
INLINE void combine(vec *values, const int count, const bool by_maximum, const Team team, const Place at) {
    if (team.slices == 1) return;
#if NVIDIA
    if (team.in_warp) {
        ROLLED for (int distance = team.slices / 2; distance; distance /= 2) UNROLL for (int i = 0; i < count; i++) {
            Parts v = {values[i]};
            UNROLL for (int n = 0; n < VECTOR; n++) {
                const float other = from_lane(v.part[n], distance);
                v.part[n] = by_maximum ? fmax(v.part[n], other) : v.part[n] + other;
            }
            values[i] = v.all;
        }
        return;
    }
#endif
    const int floats = VECTOR * team.together;
    local vec *shared = (local vec *)at.scratch;
    UNROLL for (int i = 0; i < count; i++) shared[i * LANES + team.slice * team.together + team.seat] = values[i];
    SYNC();
    ROLLED for (int x = at.lane; x < count * floats; x += LANES) {
        local float *p = (local float *)shared + (x & -floats) * team.slices + (x & (floats - 1));
        float total = *p;
        UNROLL_ON_GPU for (int i = 1; i < team.slices; i++)
            total = !by_maximum ? total + p[i * floats] : p[i * floats] > total ? p[i * floats] : total;
        *p = total;
    }
    SYNC_LOCAL();
    UNROLL for (int i = 0; i < count; i++) values[i] = shared[i * LANES + team.seat];
    SYNC_LOCAL();
}
#endif

#define sum_slices(value) combine_slices(&value, 1, false)
#define LEADS (inside && team.slice == 0)  // the lane that stores what all the slices have
