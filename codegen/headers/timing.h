#include <time.h>

INLINE int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// Adds the time since the last lap to a counter. One reading ends a lap and starts the next.
INLINE void lap(int64_t *last, int64_t *counter) {
    const int64_t now = nanoseconds();
    *counter += now - *last;
    *last = now;
}
