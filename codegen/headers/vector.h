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

// Strides of -1 and 2 come from reversing and from halving, and need only a shuffle.
INLINE $v gather_$v(const $s *p, int64_t stride, int64_t count) {
    if (stride == -1 && count >= $lanes) return reversed_$v(load_$v(p - ($lanes - 1)));
    if (stride == 2 && count >= $lanes)
        return SHUFFLE($u, load_$v(p), load_$v(p + $lanes - 1), $each{2 * # + (2 * # >= $lanes)});
    return ($v){$each{# < count ? p[# * stride] : 0}};
}

INLINE void scatter_$v($s *p, int64_t stride, $v x, int64_t count) {
    if (stride == -1 && count >= $lanes) store_$v(p - ($lanes - 1), reversed_$v(x));
    else if (stride == 2 && count >= $lanes) store_alternate_$v(p, x);
    else UNROLL for (int i = 0; i < $lanes; i++) if (i < count) p[i * stride] = x[i];
}

INLINE void store_alternate_$v($s *p, $v x) {
    UNROLL for (int i = 0; i < $lanes; i++) p[2 * i] = x[i];
}

INLINE $v reversed_$v($v x) { return SHUFFLE($u, x, x, $each{$lanes - 1 - #}); }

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

// Exchanges each lane with the one whose number differs in this bit.
INLINE $v exchange_$v($v x, int bit) {
    if (bit == 0) return SHUFFLE($m, x, x, $each{(# ^ 1) % $lanes});
    if (bit == 1) return SHUFFLE($m, x, x, $each{(# ^ 2) % $lanes});
    if (bit == 2) return SHUFFLE($m, x, x, $each{(# ^ 4) % $lanes});
    return SHUFFLE($m, x, x, $each{(# ^ 8) % $lanes});
}

// Gives each lane the sum of those up to it.
INLINE $v running_sums_$v($v x) {
    const $v zero = {0};
    x = add_$v(x, SHUFFLE($m, zero, x, $each{# < 1 ? 0 : $lanes + # - 1}));
    if ($lanes > 2) x = add_$v(x, SHUFFLE($m, zero, x, $each{# < 2 ? 0 : $lanes + # - 2}));
    if ($lanes > 4) x = add_$v(x, SHUFFLE($m, zero, x, $each{# < 4 ? 0 : $lanes + # - 4}));
    if ($lanes > 8) x = add_$v(x, SHUFFLE($m, zero, x, $each{# < 8 ? 0 : $lanes + # - 8}));
    return x;
}

// The same, a lane at a time. `total` has the sum so far in all its lanes.
INLINE $v sums_in_turn_$v($v *total, $v x) {
    $v sums = x;
    UNROLL for (int i = 0; i < $lanes; i++) sums = first_lanes_$v(sums, i, *total += splat_$v(x[i]));
    return sums;
}

INLINE $v add_$v($v a, $v b) { return a + b; }

// Exactly what `sum` lacks of a + b, by Knuth's two-sum.
INLINE $v rounding_error_$v($v a, $v b, $v sum) {
    const $v from_b = sum - a;
    return (a - (sum - from_b)) + (b - from_b);
}

// The error of a sum that is not finite is NaN.
INLINE $v corrected_$v($v sum, $v error) { return select_$v(error == error, sum + error, sum); }

INLINE $v residue_$v($v sum, $v error) {
    const $v left = rounding_error_$v(sum, error, sum + error);
    return select_$v(left == left, left, splat_$v(0));
}

INLINE $wide widen_$v($v x, int high) {
    $half part;
    memcpy(&part, (const $s *)&x + high * $lanes / 2, sizeof part);
    return CONVERT($wide, part);
}

INLINE $v join_$v($wide low, $wide high) {
    const $half parts[] = {CONVERT($half, low), CONVERT($half, high)};
    return ($v){$each{parts[2 * # / $lanes][# % ($lanes / 2)]}};
}

INLINE $v repeat2_$v(const $s *p) { return ($v){$each{p[# % 2]}}; }

INLINE $v repeat4_$v(const $s *p) { return ($v){$each{p[# % 4]}}; }

INLINE $v add_neighbours_$v($v a, $v b) {
    return SHUFFLE($m, a, b, $each{2 * #}) + SHUFFLE($m, a, b, $each{2 * # + 1});
}

// A chunk is 16 bytes: shuffles within chunks, and of whole chunks, are the cheap ones.
INLINE $v zip_in_chunks_$v($v a, $v b, int high) {
    enum { C = 16 / sizeof($s) };
    return high ? SHUFFLE($m, a, b, $each{# / C * C + (C + # % C) / 2 + # % 2 * $lanes})
                : SHUFFLE($m, a, b, $each{# / C * C + # % C / 2 + # % 2 * $lanes});
}

INLINE $v unzip_chunks_$v($v a, $v b, int odd) {
    enum { C = 16 / sizeof($s) };
    return odd ? SHUFFLE($m, a, b, $each{# + # / C * C + C}) : SHUFFLE($m, a, b, $each{# + # / C * C});
}

// Transposes each chunk-sized square, then the square of chunks, both by perfect shuffles.
KERNEL void transpose_$v($s *to, int64_t to_stride, const $s *from, int64_t from_stride) {
    enum { C = 16 / sizeof($s), CHUNKS = $lanes / C };
    $v rows[$lanes], next[$lanes];
    UNROLL for (int i = 0; i < $lanes; i++) rows[i] = load_$v(from + i * from_stride);
    UNROLL for (int round = 1; round < C; round *= 2) {
        UNROLL for (int i = 0; i < $lanes; i++) {
            const int first = i / C * C + i % C / 2;
            next[i] = zip_in_chunks_$v(rows[first], rows[first + C / 2], i % 2);
        }
        UNROLL for (int i = 0; i < $lanes; i++) rows[i] = next[i];
    }
    UNROLL for (int round = 1; round < CHUNKS; round *= 2) {
        UNROLL for (int i = 0; i < $lanes; i++) {
            const int first = i / C * 2 % CHUNKS * C + i % C;
            next[i] = unzip_chunks_$v(rows[first], rows[first + C], i >= $lanes / 2);
        }
        UNROLL for (int i = 0; i < $lanes; i++) rows[i] = next[i];
    }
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

KERNEL void store_transposed_$v($s *to, int64_t stride, const $v *square, int64_t rows,
                                int64_t columns) {
    const $s *const from = (const $s *)square;
    if (rows >= $lanes && columns >= $lanes) {
        transpose_$v(to, stride, from, $lanes);
        return;
    }
    $v turned[$lanes];
    transpose_part_$v(($s *)turned, $lanes, from, $lanes, columns, rows);
    for (int i = 0; i < rows; i++) store_part_$v(to + i * stride, turned[i], columns);
}

// Both keep a NaN from either side. A tie between zeros gives the second, as in NumPy on x86.
INLINE $v maximum_$v($v a, $v b) { return select_$v((a <= b) | (b != b), b, a); }

INLINE $v minimum_$v($v a, $v b) { return select_$v((a >= b) | (b != b), b, a); }

INLINE $v fma_$v($v a, $v b, $v c) { return a * b + c; }

INLINE $v abs_$v($v x) { return ($v)(($u)x << 1 >> 1); }

INLINE int any_lane_$v($v mask) {
    UNROLL for (int bit = 0; 1 << bit < $lanes; bit++) mask |= exchange_$v(mask, bit);
    return mask[0] != 0;
}
