// Vector helpers for any element type and width, in GCC and Clang vector types.
// The placeholders are explained in library.py.

INLINE $v splat_$v($s x) { return ($v){$each{x}}; }

INLINE $v load_$v(const $s *p) { $v x; memcpy(&x, p, sizeof x); return x; }

INLINE void store_$v($s *p, $v x) { memcpy(p, &x, sizeof x); }

INLINE $v load_part_$v(const $s *p, int64_t count) {
    return ($v){$each{# < count ? p[#] : 0}};
}

INLINE void store_part_$v($s *p, $v x, int64_t count) {
    memcpy(p, &x, least(count, $lanes) * sizeof *p);
}

INLINE $v gather_$v(const $s *p, int64_t stride, int64_t count) {
    return ($v){$each{# < count ? p[# * stride] : 0}};
}

INLINE void scatter_$v($s *p, int64_t stride, $v x, int64_t count) {
    UNROLL for (int i = 0; i < $lanes; i++) if (i < count) p[i * stride] = x[i];
}

INLINE $v gather_sections_$v(const $s *p, const int64_t *ends, int64_t sections, int64_t first,
                             int64_t stride) {
    $v x = {0};
    for (int i = 0; i < $lanes; i++) x[i] = p[section(ends, sections, first + i * stride)];
    return x;
}

INLINE $v ramp_$v($s first, $s stride) { return first + stride * ($v){$each{#}}; }

INLINE $v select_$v($m mask, $v a, $v b) { return ($v)((mask & ($m)a) | (~mask & ($m)b)); }

INLINE $v first_lanes_$v($v x, int64_t count, $v others) {
    return select_$v(ramp_$m(0, 1) < splat_$m(count), x, others);
}

INLINE $v zip_low_$v($v a, $v b) { return SHUFFLE($m, a, b, $each{# / 2 + # % 2 * $lanes}); }

INLINE $v zip_high_$v($v a, $v b) {
    return SHUFFLE($m, a, b, $each{($lanes + #) / 2 + # % 2 * $lanes});
}

// Transposes a square of vectors: log2(lanes) rounds of the perfect shuffle.
INLINE void transpose_square_$v($v rows[$lanes]) {
    UNROLL for (int round = 1; round < $lanes; round *= 2) {
        $v zipped[$lanes];
        UNROLL for (int i = 0; i < $lanes / 2; i++) {
            zipped[2 * i] = zip_low_$v(rows[i], rows[i + $lanes / 2]);
            zipped[2 * i + 1] = zip_high_$v(rows[i], rows[i + $lanes / 2]);
        }
        UNROLL for (int i = 0; i < $lanes; i++) rows[i] = zipped[i];
    }
}

KERNEL void transpose_$v($s *to, int64_t to_stride, const $s *from, int64_t from_stride) {
    $v rows[$lanes];
    UNROLL for (int i = 0; i < $lanes; i++) rows[i] = load_$v(from + i * from_stride);
    transpose_square_$v(rows);
    UNROLL for (int i = 0; i < $lanes; i++) store_$v(to + i * to_stride, rows[i]);
}

// Writes a whole square, with zeros for the rows and columns that the source lacks.
KERNEL void transpose_part_$v($s *to, int64_t to_stride, const $s *from, int64_t from_stride,
                              int64_t rows, int64_t columns) {
    if (rows >= $lanes && columns >= $lanes) {
        transpose_$v(to, to_stride, from, from_stride);
        return;
    }
    $v square[$lanes];
    for (int i = 0; i < $lanes; i++)
        square[i] = i < rows ? load_part_$v(from + i * from_stride, columns) : splat_$v(0);
    transpose_$v(to, to_stride, (const $s *)square, $lanes);
}

// Both keep a NaN from either side.
INLINE $v maximum_$v($v a, $v b) { return select_$v((a < b) | (b != b), b, a); }

INLINE $v minimum_$v($v a, $v b) { return select_$v((a > b) | (b != b), b, a); }

INLINE $v fma_$v($v a, $v b, $v c) { return a * b + c; }

INLINE $v abs_$v($v x) { return ($v)(($u)x << 1 >> 1); }
