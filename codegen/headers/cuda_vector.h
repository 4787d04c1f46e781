// The vector helpers that differ on a GPU. The passes ensure that whole vectors are aligned.

INLINE $v splat_$v($s x) { return $v{$each{x}}; }

INLINE $v load_$v(const $s *p) { return *(const $v *)p; }

INLINE void store_$v($s *p, $v x) { *($v *)p = x; }

INLINE $v gather_$v(const $s *p, int64_t stride, int64_t count) {
    return $v{$each{# < count ? p[# * stride] : ($s)0}};
}

INLINE void scatter_$v($s *p, int64_t stride, $v x, int64_t count) {
    UNROLL for (int i = 0; i < $lanes; i++) if (i < count) p[i * stride] = x[i];
}

INLINE $v load_part_$v(const $s *p, int64_t count) {
    return count >= $lanes ? load_$v(p) : gather_$v(p, 1, count);
}

INLINE void store_part_$v($s *p, $v x, int64_t count) {
    if (count >= $lanes) store_$v(p, x); else scatter_$v(p, 1, x, count);
}

INLINE $v ramp_$v($s first, $s stride) { return $v{$each{first + # * stride}}; }

INLINE $v select_$v($m mask, $v a, $v b) { return $v{$each{mask[#] ? a[#] : b[#]}}; }

INLINE $v exchange_$v($v x, int bit) { return $v{$each{x[(# ^ 1 << bit) % $lanes]}}; }
