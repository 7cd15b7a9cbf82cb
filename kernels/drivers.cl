// The kernels. Each runs tasks from the plan's table; a task is one box of one operation, or of a chain of them.
// The global offset carries the launch's first task (plus 1) and its bar, so arguments are bound only once.

#define KERNEL kernel __attribute__((reqd_work_group_size(LANES, 1, 1))) WIDE void
#define ARGUMENTS \
    const global int *operations, const global Task *tasks, volatile global int *counters, BUFFER_ARGUMENTS

#if LANES == 1
#define SET_UP(chain_words, scratch_floats)       \
    global float *buffers[] = {0, BUFFER_NAMES};  \
    Place at = {buffers, 0, get_global_offset(2), 0};
#define FETCH(task) const global int *chain = operations + (task).start;
#else
#define SET_UP(chain_words, scratch_floats)                              \
    global float *local buffers[SLOTS + 1];                              \
    local int chain[chain_words];                                        \
    local float4 scratch[(scratch_floats) / 4];                          \
    Place at = {buffers, (local float *)scratch, get_global_offset(2), get_local_id(0)}; \
    if (at.lane == 0) { buffers[0] = 0; SHARE_BUFFERS }
#define FETCH(task)                                                                                \
    for (int i = at.lane; i < (task).words; i += LANES) chain[i] = operations[(task).start + i];   \
    SYNC();
#endif

// An axis that an operation does not cut ignores the task's position.
#define FIRST(header, axis) ((header)->tile[axis] < (header)->size[axis] ? task->tile[axis] * (header)->tile[axis] : 0)
#define SPAN(header, axis) FIRST(header, axis), min(FIRST(header, axis) + (header)->tile[axis], (header)->size[axis])
#define BOX(header) {SPAN(header, 0), SPAN(header, 1), SPAN(header, 2), SPAN(header, 3)}

// device/baking.py writes a chain of these for each phase of a scan.
#define RUN(body, op) const Box box = BOX(&(op)->header); body(op, box, at); SYNC();

// A scan's task loops over its bars here.
INLINE void run_task(CHAIN int *chain, const Task *task, Place at) {
    for (int bar = 0; bar < task->bars; bar++, at.bar++) {
#ifdef BAKED
        switch (task->baked) { BAKED }
#else
        for (int word = 0; word < task->words;) {
            TABLE Header *header = (TABLE Header *)(chain + word);
            const Box box = BOX(header);
            switch (header->code) {
#define CALL(code, body, Type) case code: body((TABLE Type *)header, box, at); break;
                OPERATIONS(CALL)
            }
            word += header->words;
            SYNC();
        }
#endif
    }
}

// Independent tasks, one for each work-group.
KERNEL level(ARGUMENTS) {
    SET_UP(CHAIN_WORDS, 4 * LANES)
    const Task task = tasks[get_global_offset(1) - 1 + get_group_id(0)];
    FETCH(task)
    run_task(chain, &task, at);
}

#if LANES > 1 && !defined(BAKED)
// Large products have a kernel of their own, since a kernel pays for the registers of its hungriest body.
KERNEL products(ARGUMENTS) {
    SET_UP(sizeof(Product) / 4, STAGED_SCRATCH)
    const global Task *task = tasks + get_global_offset(1) - 1 + get_group_id(0);
    FETCH(*task)
    TABLE Product *op = (TABLE Product *)chain;
    const Box box = BOX(&op->header);
    switch (op->form) {
// Each case is whole: PoCL 3 or 7 loses stores where paths that hold barriers join before more work.
#define FORM(form, high, wide, across) \
    case form: product_staged(op, box, at, high, wide, across); SYNC(); finish_staged(op, box, at); break;
        STAGED_FORMS(FORM)
    }
}
#endif

#if QUEUE
// A cache line each, so that waiting for one does not slow the others.
enum { NEXT = 0, DONE = 64, LEFT = 128 };

// Reading DONE must make the finished tasks' writes visible, and adding to it must publish this group's.
#if QUEUE == QUEUE_NVIDIA
INLINE int tasks_done(volatile global int *counters) {
    int done;
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(done) : "l"(counters + DONE) : "memory");
    return done;
}

INLINE void count_done(volatile global int *counters) {
    asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counters + DONE) : "memory");
}
#define DEVICE_FENCE() asm volatile("membar.gl;" ::: "memory")
#else
#define DEVICE_FENCE() mem_fence(CLK_GLOBAL_MEM_FENCE)

INLINE int tasks_done(volatile global int *counters) {
    const int done = counters[DONE];
    DEVICE_FENCE();
    return done;
}

INLINE void count_done(volatile global int *counters) {
    DEVICE_FENCE();
    atomic_inc(counters + DONE);
}
#endif

// A few work-groups take the tasks in order, `rounds` times over, one bar a round.
//
// A task starts once `after` tasks of its round are done. That is outside the OpenCL standard, so the host sets
// `after` only on a device that passed its self-test. It cannot deadlock, however few groups are resident:
// whatever a task waits for has been taken by a group that is already running.
KERNEL queue(ARGUMENTS) {
    SET_UP(CHAIN_WORDS, 4 * LANES)
    SHARED int taken;
    tasks += get_global_offset(1) - 1;
    const int count = tasks->count, total = count * tasks->rounds, first_bar = at.bar;
    while (true) {
        if (at.lane == 0) taken = atomic_inc(counters + NEXT);
        SYNC();
        const int ticket = taken, round = ticket / count;
        if (ticket >= total) break;
        const Task task = tasks[ticket - round * count];
        FETCH(task)
        if (at.lane == 0 && round + task.after > 0)
            while (tasks_done(counters) < round * count + task.after) {}
        SYNC();
        at.bar = first_bar + round;
        run_task(chain, &task, at);
        if (at.lane == 0) count_done(counters);
    }
    // The last group to leave resets the counters for the next launch.
    if (at.lane == 0) {
        DEVICE_FENCE();
        if (atomic_inc(counters + LEFT) == get_num_groups(0) - 1) counters[NEXT] = counters[DONE] = counters[LEFT] = 0;
    }
}
#endif
