#include <stdint.h>

// Runs a share of one phase. The parts of a phase are independent of each other.
typedef void (*fluid_phase)(const void *frame, int part, int parts);

// `run` calls a phase once for each part in [0, threads), and returns when all have ended.
typedef struct fluid_pool {
    int threads;
    void (*run)(const struct fluid_pool *pool, fluid_phase phase, const void *frame);
} fluid_pool;

// Callbacks into the host, for programs that have such ops.
typedef struct fluid_host fluid_host;

// `sizes` has the program's named sizes, in the order of their names. This gives the bytes of the
// workspace for them, or -1 if the code does not hold for those sizes.
typedef int64_t fluid_measure(const int64_t *sizes, int threads);

// Feeds and fetches are row-major. The workspace is aligned to 64 bytes, and holds the arena and
// then one scratch area for each thread. A null pool means one thread. Returns 0, or the number of
// the check that failed, in which case no state was written.
typedef int fluid_entry(const void *const *feeds, void *const *fetches, void *const *state,
                        void *workspace, const int64_t *sizes, const fluid_pool *pool,
                        const fluid_host *host);
