#include <string.h>

#define INLINE static inline __attribute__((always_inline, unused))
#define KERNEL static __attribute__((noinline))
#define LINKED __attribute__((noinline, visibility("hidden")))
#define CONVERT(type, x) __builtin_convertvector(x, type)
#ifdef __clang__
#define UNROLL _Pragma("unroll")
#define SHUFFLE(mask, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define UNROLL _Pragma("GCC unroll 64")
#define SHUFFLE(mask, a, b, ...) __builtin_shuffle(a, b, (mask){__VA_ARGS__})
#endif

typedef struct {
    const void *const *feeds;
    void *const *fetches;
    void *const *state;
    char *workspace;
    const int64_t *sizes;
} fluid_frame;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// Where a part's share of a loop starts.
INLINE int64_t share(int64_t extent, int64_t granule, int part, int parts) {
    return least((extent + granule - 1) / granule * part / parts * granule, extent);
}

// Which section holds `position`, given where each one ends.
INLINE int64_t section(const int64_t *ends, int64_t count, int64_t position) {
    int64_t low = 0, high = count - 1;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (position < ends[middle]) high = middle; else low = middle + 1;
    }
    return low;
}

INLINE void run(const fluid_pool *pool, fluid_phase phase, const fluid_frame *frame) {
    if (pool) pool->run(pool, phase, frame); else phase(frame, 0, 1);
}
