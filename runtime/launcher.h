// What the launcher must find in one position of a call: a Python float, or a contiguous, aligned
// NumPy array of this shape. `type` and `element` are the addresses of Python types.
typedef struct {
    uintptr_t type, element;
    int64_t rank, shape[16];
} fluid_argument;

// Times in nanoseconds: the current window's, and the latest on one thread and on all.
typedef struct {
    int64_t calls, spent, best, alone, together, windows_alone;
} fluid_pacing;

typedef struct {
    void *entry;
    int64_t feeds, fetches, threads;
    fluid_argument *arguments;
    void **pointers;
    void **state;
    void *workspace;
    const int64_t *sizes;
    const void *host;
    fluid_pacing pacing;
} fluid_call;

// `values` is the address of a tuple of the feeds and then the fetches. Returns the entry's status,
// or -1 without calling it if a value is not as expected.
int fluid_launch(fluid_call *call, uintptr_t values);
