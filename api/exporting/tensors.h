// How weights begin. The constants follow, and then the variables, less any zeros at their end.
typedef struct {
    char tag[8];
    uint64_t mark, bytes;
    uint32_t checksum, unused[9];
} weights_header;

// Where a variable lies in the state. A matrix may be stored as panels of `panel` bytes a row, and
// any other tensor is one row.
typedef struct {
    size_t offset, rows, row, panel;
} placement;

static uint32_t adler32(const unsigned char *data, size_t bytes) {
    // This many bytes cannot overflow the sums.
    enum { RUN = 5552, MODULUS = 65521 };
    uint32_t low = 1, high = 0;
    for (size_t start = 0; start < bytes; start += RUN) {
        const size_t end = bytes - start < RUN ? bytes : start + RUN;
        for (size_t at = start; at < end; at++) high += low += data[at];
        low %= MODULUS, high %= MODULUS;
    }
    return high << 16 | low;
}

static int is_aligned(const void *pointer, size_t alignment) {
    return pointer && (uintptr_t)pointer % alignment == 0;
}
