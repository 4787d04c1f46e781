// Sums over the ranks of a job. A call first opens the host. Each exchange then starts, in the order
// of their numbers, and its buffer is the host's until it has finished. A status other than 0 ends
// the call before any state is written. With a null host the program is the only rank.
enum { FLUID_F32, FLUID_F64, FLUID_I32, FLUID_I64 };

struct fluid_host {
    void (*open)(const struct fluid_host *host);
    int (*start)(const struct fluid_host *host, int number, void *data, int count, int type);
    int (*finish)(const struct fluid_host *host, int number);
    // MPI moves data only while it is being called.
    void (*advance)(const struct fluid_host *host);
};
