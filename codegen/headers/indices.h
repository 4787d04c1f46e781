ANYWHERE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

ANYWHERE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

ANYWHERE int64_t floordiv(int64_t a, int64_t b) { return b > 0 ? a / b - (a % b < 0) : 0; }

// Which section holds `position`, given where each one ends.
INLINE int64_t section(const int64_t *ends, int64_t count, int64_t position) {
    int64_t low = 0, high = count - 1;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (position < ends[middle]) high = middle; else low = middle + 1;
    }
    return low;
}
