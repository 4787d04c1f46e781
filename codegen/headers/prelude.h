#include <string.h>

#define INLINE static inline __attribute__((always_inline, unused))
#define ANYWHERE INLINE
#define KERNEL static __attribute__((noinline))
#define LINKED __attribute__((noinline, visibility("hidden")))
#define LIBM(function) __builtin_##function
#define BY_TYPE(type, f32, f64) ((type)(sizeof(type) == 4 ? (f32) : (f64)))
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

// Where a part's share of a loop starts.
INLINE int64_t share(int64_t extent, int64_t granule, int part, int parts) {
    const int64_t start = (extent + granule - 1) / granule * part / parts * granule;
    return start < extent ? start : extent;
}

INLINE void run(const fluid_pool *pool, fluid_phase phase, const fluid_frame *frame) {
    if (pool) pool->run(pool, phase, frame); else phase(frame, 0, 1);
}
