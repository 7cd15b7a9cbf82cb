// The kernel. It runs tasks from the plan's table; a task is one box of each operation of a chain.
// The global offset carries the number of steps, the launch's first task (plus 1), and its first step and bar,
// so arguments are bound only once. The first two buffers hold a record for each step.

#if REGISTERS  // NVIDIA's compiler ignores a limit on them where it knows the size of the work-group
#define KERNEL kernel void
#else
#define KERNEL kernel __attribute__((reqd_work_group_size(LANES, 1, 1))) FULL_WIDTH void
#endif
#define ARGUMENTS                                                                                       \
    const global int *operations, const global Task *tasks, volatile global int *counters, int2 record, \
    BUFFER_ARGUMENTS
#define FIRST_STEP (int)(get_global_offset(2) / MOST_BARS)
#define FIRST_BAR (int)(get_global_offset(2) % MOST_BARS)

#if LANES == 1
#define SCRATCH_MEMORY 0
#define DECLARE_SCRATCH
#else
#define SCRATCH_MEMORY scratch
#define DECLARE_SCRATCH local wide scratch[SCRATCH * LANES < STAGED_VECTORS ? STAGED_VECTORS : SCRATCH * LANES];
#endif

#define SET_UP                                                                                      \
    global float *SHARED buffers[SLOTS + 1];                                                        \
    SHARED int4 chain[CHAIN_WORDS / 4];                                                             \
    SHARED Task kept[2];  /* in local memory, it costs no registers */                              \
    DECLARE_SCRATCH                                                                                 \
    Place at = {buffers, SCRATCH_MEMORY, 0, FIRST_BAR, LANES == 1 ? 0 : get_local_id(0), counters,  \
                operations, kept, true};                                                            \
    tasks += get_global_offset(1) - 1;                                                              \
    if (at.lane == 0) { SHARE_BUFFERS }                                                             \
    SYNC();

// Copies the task and its chain. `moves` takes the first two buffers to the step's records; a baked scan has one step.
INLINE void fetch_task(SHARED Task *kept, SHARED int4 *chain, const global Task *task, const int2 moves,
                       const Place at) {
    if (at.lane == 0) *kept = *task;
    const global int4 *source = (const global int4 *)(at.operations + task->start);
#if ONE_SAMPLE
    UNROLL_ON_GPU
#else
    ROLLED
#endif
    for (int i = at.lane, words = task->words; 4 * i < words; i += FETCHERS) {
        union { int4 fields; global float *data; } v = {source[i]};
#ifndef BAKED
        const uint slot = (uint)v.fields.x - SLOT_MARK;
        if (slot - 1 < SLOTS)
            v.data = at.buffers[slot] + (v.fields.y + (slot == 1 ? moves.x : slot == 2 ? moves.y : 0));
#endif
        chain[i] = v.fields;
    }
}

// device/baking.py writes a chain of these for each phase of a scan.
#define RUN(body, op) const Box box = BOX(&(op)->header); body(op, box, at); SYNC();

// With one sample, all the boxes of a chain start at the same place.
#if MANY_SAMPLES
#define OWN_BOX(header) box
#else
#define FROM(first, header, axis) first, min(first + (header)->tile[axis], (header)->size[axis])
#define OWN_BOX(header) ((Box){0, 1, FROM(box.g0, header, 1), FROM(box.r0, header, 2), FROM(box.c0, header, 3)})
#endif

// With one sample, a task on NVIDIA's cards waits as late as it can, since what it does before then costs no time.
#if ONE_SAMPLE && NVIDIA && !defined(BAKED)
#define WAITS_LATE 1
// The compiler must not put a load off until its value is needed.
INLINE void copy_operation(int4 *to, const local int4 *from, const int vectors) {
    UNROLL for (int i = 0; i < vectors; i++) {
        int x, y, z, w;
        asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"((uint)(size_t)(from + i)));
        to[i] = (int4)(x, y, z, w);
    }
}

#define CALL(code, body, Type)                                                       \
    case code: {                                                                     \
        union { int4 vectors[sizeof(Type) / 16]; Type op; } copy;                    \
        copy_operation(copy.vectors, (const local int4 *)header, sizeof(Type) / 16); \
        if (code != CODE_PRODUCT || !TENSOR_CORES) await(at);                        \
        body(&copy.op, OWN_BOX(&copy.op.header), at);                                \
    } break;
#else
#define WAITS_LATE 0
#define CALL(code, body, Type) case code: body((TABLE Type *)header, OWN_BOX(header), at); break;
#endif

// A scan's task loops over its bars here.
INLINE void run_task(CHAIN int *chain, Place at) {
    CHAIN Task *task = at.task;
    CHAIN int *tile = task->tile;
#if !MANY_SAMPLES
    const Box box = BOX((CHAIN Header *)chain);
#endif
    ROLLED for (int bar = 0; bar < (MANY_SAMPLES ? task->bars : 1); bar++, at.bar++) {
#ifdef BAKED
        switch (task->baked) { BAKED }
#else
        ROLLED for (int word = 0; word < task->words;) {
            CHAIN Header *header = at.source = (CHAIN Header *)(chain + word);
#if MANY_SAMPLES
            const Box box = BOX(header);
#endif
            OPAQUE(at.lane);
            switch (header->code) {
                OPERATIONS(CALL)
            }
            word += header->words, at.is_first = false;
            SYNC();
        }
#endif
    }
}

#if !QUEUE
// Independent tasks, one for each work-group.
KERNEL run(ARGUMENTS) {
    SET_UP
    fetch_task(kept, chain, tasks + get_group_id(0), FIRST_STEP * record, at);
    SYNC();
    run_task((CHAIN int *)chain, at);
}
#else
// A few work-groups take the launch's tasks in order, once for each step, or for each bar of a scan.
// It cannot deadlock, however few groups are resident: whatever a task waits for has been taken by a group that is
// already running.
KERNEL run(ARGUMENTS) {
    SET_UP
    // A few lanes find the next task while others still report the last, so the two are kept apart.
    for (SHARED Task *own = kept;; own = own == kept ? kept + 1 : kept) {
        if (at.lane < FETCHERS) {
            const int count = tasks->count, bars = tasks->rounds, number = take_task(at), round = number / count;
            const bool exists = round < bars * (int)get_global_offset(0);
            if (exists) {
                const global Task *task = tasks + (number - round * count);
                const int waits = ONE_SAMPLE ? 0 : task->waits;
                const int2 first = at.lane < waits ? WAITS(task)[at.lane] : (int2)(0);
                PREFETCH(task + 512);
                fetch_task(own, chain, task, (FIRST_STEP + (bars > 1 ? 0 : round)) * record, at);
                wait_for_all(first, WAITS(task), waits, round, at);
            }
            if (at.lane == 0) own->round = exists ? round : -1;
        }
        SYNC();
        if (own->round < 0) break;
        at.task = own;
#if ONE_SAMPLE
        warm((CHAIN int *)chain, at);
        if (!WAITS_LATE) await(at);
#endif
        at.bar = FIRST_BAR + (own->rounds > 1 ? own->round : 0);
        run_task((CHAIN int *)chain, at);
        if (at.lane == LANES / 2) count_done(COUNTER(own->counter));
    }
    // The last group to leave resets the counters for the next launch.
    SHARED int taken;
    if (at.lane == 0) {
        DEVICE_FENCE();
        taken = atomic_inc(COUNTER(COUNTER_LEFT));
    }
    SYNC();
    if (taken == get_num_groups(0) - 1)
        for (int i = at.lane; i < tasks->counters; i += LANES) *COUNTER(i) = 0;
}
#endif
