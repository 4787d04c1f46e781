#include <cuda_runtime.h>
#include <stdint.h>

// On a GPU the pool is the stream that takes the work, and what `fluid_open` made for it.
struct fluid_pool {
    cudaStream_t stream;
    void *library, *library_workspace;
};

struct fluid_host;

// The C entry's arguments, with each pointer in device memory and aligned to 16 bytes. It only
// enqueues, so it can be captured in a graph. One more fetch follows the program's: an int32 for
// each check. If any is set, the first of those failed, and no state was written.
// These return a cudaError_t, or FLUID_CUBLAS_ERRORS plus a cublasStatus_t.
typedef int fluid_entry(const void *const *feeds, void *const *fetches, void *const *state,
                        void *workspace, const int64_t *sizes, const fluid_pool *pool,
                        const fluid_host *host);
typedef int fluid_hook(fluid_pool *pool);

enum { FLUID_CUBLAS_ERRORS = 100000 };

#define TRY(call) do { if (const int status_ = (call)) return status_; } while (0)
