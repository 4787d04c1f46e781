// Partial loads and stores of any vector that AVX-512 can mask, by its bytes.

INLINE $v load_part_$v(const $s *p, int64_t count) {
    if (count >= $lanes) return load_$v(p);
    typedef char bytes __attribute__((vector_size(sizeof($v))));
    return ($v)__builtin_ia32_loaddquqi$bits_mask((const void *)p, (bytes){0}, (UINT64_C(1) << count * sizeof *p) - 1);
}

INLINE void store_part_$v($s *p, $v x, int64_t count) {
    typedef char bytes __attribute__((vector_size(sizeof($v))));
    if (count >= $lanes) store_$v(p, x);
    else __builtin_ia32_storedquqi$bits_mask((void *)p, (bytes)x, (UINT64_C(1) << count * sizeof *p) - 1);
}
