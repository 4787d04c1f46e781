// What each rank tells the others before they do anything together: a digest of what it is about to
// do, and the number of the check that has failed, if one has.
typedef struct {
    uint64_t digest;
    int64_t check;
} fluid_answer;

// MPI as mpi4py loaded it. Its functions and handles come as numbers, so that this needs no mpi.h,
// and one build serves every implementation.
typedef struct {
    uintptr_t iallgather, iallreduce, allreduce, test;
    uintptr_t roll_calls, payloads, sum, byte, types[4];
    intptr_t in_place;
    int size;
    // In nanoseconds, or 0 to wait for ever.
    int64_t patience;
    // Why the ranks cannot go on: one of the faults below, or an error code of MPI.
    int fault;
    fluid_answer own, *answers;
} fluid_world;

enum { FLUID_DISAGREED = -1, FLUID_TIMED_OUT = -2, FLUID_ABANDONED = -3 };
// The status of a call that ends because of `fault`.
enum { FLUID_RANKS_FAILED = 999999 };

// These two wait for the other ranks, and return 0 or FLUID_RANKS_FAILED.
int fluid_roll_call(fluid_world *world, uint64_t digest, int64_t check);
int fluid_sum(fluid_world *world, void *data, int count, int type);

// The callbacks for a program with this many exchanges. If it `blocks`, each ends as it starts.
struct fluid_host *fluid_host_new(fluid_world *world, uint64_t digest, int exchanges, int blocks);
void fluid_host_free(struct fluid_host *host);
// Whether the latest call got as far as its first exchange.
int fluid_host_has_started(const struct fluid_host *host);
