// What the launcher must find in one position of a call: a Python float, or a contiguous, aligned
// NumPy array of this shape. `type` and `element` are the addresses of Python types.
typedef struct {
    uintptr_t type, element;
    int64_t rank, shape[16];
} fluid_argument;

typedef struct {
    void *entry;
    int64_t feeds, fetches, threads;
    fluid_argument *arguments;
    void **pointers;
    void **state;
    void *workspace;
    const int64_t *sizes;
    const void *host;
    // Room for the state of pacing.h.
    int64_t pacing[8];
} fluid_call;

// `values` is the address of a tuple of the feeds and then the fetches. Returns the entry's status,
// or -1 without calling it if a value is not as expected.
int fluid_launch(fluid_call *call, uintptr_t values);
