// Lets a task wait for jobs of the same launch. That is outside the OpenCL standard, so the host names any only on
// a device that passed its self-test.

// The lanes that fetch a task. A warp needs no barrier to agree on it.
#define FETCHERS (NVIDIA ? 32 : LANES)

#if QUEUE
// Each counter has a cache line, so that waiting for one does not slow the others.
#define COUNTER(number) (at.counters + COUNTER_WORDS * (number))

// Seeing a count must make the finished tasks' writes visible, and adding to it must publish this group's.
#if NVIDIA
#define COUNT(order, counter, count) \
    asm volatile("ld." order ".gpu.global.s32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory")

INLINE void wait_for(volatile global int *counter, const int least) {
    int count;
    COUNT("acquire", counter, count);
    if (count >= least) return;
    // Acquiring empties the cache that this group shares with others, so it is not done while waiting.
    do COUNT("relaxed", counter, count); while (count < least);
    COUNT("acquire", counter, count);
}

INLINE void count_done(volatile global int *counter) {
    asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory");
}
#define DEVICE_FENCE() asm volatile("membar.gl;" ::: "memory")
#else
#define DEVICE_FENCE() mem_fence(CLK_GLOBAL_MEM_FENCE)

INLINE void wait_for(volatile global int *counter, const int least) {
    for (uint spins = 1; *counter < least; spins++) {
#if YIELDS
        // The thread that is waited for may have lost its core to another program. This is Linux's sched_yield.
        long call = 24;
        if (spins % 4096) __asm__ volatile("pause");
        else __asm__ volatile("syscall" : "+a"(call) : : "rcx", "r11", "memory");
#endif
    }
    DEVICE_FENCE();
}

INLINE void count_done(volatile global int *counter) {
    DEVICE_FENCE();
    atomic_inc(counter);
}
#endif

INLINE int take_task(const Place at) {
    int number = at.lane == 0 ? atomic_inc(COUNTER(COUNTER_TAKEN)) : 0;
#if NVIDIA
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(number));
#endif
    return number;
}

// A task's operations are followed by its waits: a job's counter, and the tasks that it has in a round.
#define WAITS(task) ((const global int2 *)(at.operations + (task)->start + (task)->words))

// The lane has read its `first` already. A round starts when the jobs that end the last one are done.
INLINE void wait_for_all(int2 first, const global int2 *waits, const int count, const int round, const Place at) {
    ROLLED for (int i = at.lane; i < count; i += FETCHERS) {
        if (i >= FETCHERS) first = waits[i];
        wait_for(COUNTER(first.x), (first.x == COUNTER_ENDS ? round : round + 1) * first.y);
    }
}

INLINE void await(const Place at) {
    if (!at.is_first) return;
    if (at.lane < min(at.task->waits, FETCHERS))
        wait_for_all(WAITS(at.task)[at.lane], WAITS(at.task), at.task->waits, at.task->round, at);
    SYNC();
}
#else
#define await(at)
#endif
