// What runs between timed bursts.

__device__ u64 nanoseconds_now() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Holds the stream with one sleeping thread. The GPU cools, and the host has time to enqueue the
// next burst, so that launch latency stays out of the timed span.
extern "C" __global__ void rest(const u64 nanoseconds) {
    const u64 start = nanoseconds_now();
    while (nanoseconds_now() - start < nanoseconds) __nanosleep(4000);
}

struct Evict {
    ulonglong2* chunks;
    u64 count;
};
static_assert(sizeof(Evict) == 16);

// Pushes operands out of the L2 by reading zeros, which leaves no dirty line to write back later.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) evict(const Evict p) {
    u64 seen = 0;
    for (u64 index = grid_thread(); index < p.count; index += grid_threads()) {
        const ulonglong2 words = p.chunks[index];
        seen |= words.x | words.y;
    }
    if (seen != 0) p.chunks->x = seen;  // Never true; keeps the loads.
}
