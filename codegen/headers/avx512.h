// 64-byte float vectors. Builtins and assembly stand in for <immintrin.h>, which alone takes
// longer to compile than a small program does.

INLINE $v fma_$v($v a, $v b, $v c) {
#ifdef __clang__
#pragma clang fp contract(on)
    return a * b + c;
#else
    return __builtin_ia32_vfmadd$packed512_mask(a, b, c, -1, 4);
#endif
}

INLINE $v load_part_$v(const $s *p, int64_t count) {
    if (count >= $lanes) return load_$v(p);
    return __builtin_ia32_loadu$packed512_mask(p, splat_$v(0), (1 << count) - 1);
}

INLINE void store_part_$v($s *p, $v x, int64_t count) {
    if (count >= $lanes) store_$v(p, x);
    else __builtin_ia32_storeu$packed512_mask(p, x, (1 << count) - 1);
}

INLINE void store_alternate_$v($s *p, $v x) {
    const int even = 0x5555 >> (16 - $lanes);
    __builtin_ia32_storeu$packed512_mask(p, SHUFFLE($m, x, x, $each{# / 2}), even);
    __builtin_ia32_storeu$packed512_mask(p + $lanes, SHUFFLE($m, x, x, $each{(# + $lanes) / 2}), even);
}

INLINE $v sqrt_$v($v x) { __asm__("vsqrt$packed %1, %0" : "=v"(x) : "v"(x)); return x; }

INLINE $v rint_$v($v x) { __asm__("vrndscale$packed $8, %1, %0" : "=v"(x) : "v"(x)); return x; }

INLINE $v floor_$v($v x) { __asm__("vrndscale$packed $9, %1, %0" : "=v"(x) : "v"(x)); return x; }

INLINE $v ceil_$v($v x) { __asm__("vrndscale$packed $10, %1, %0" : "=v"(x) : "v"(x)); return x; }

INLINE $v ldexp_$v($v x, $v n) {
    __asm__("vscalef$packed %2, %1, %0" : "=v"(x) : "v"(x), "v"(n));
    return x;
}

// With the terms in order of size, two subtractions do. The adders are busy with the sum, so they
// go to the multipliers, by a -1 that the compiler cannot see.
INLINE $v rounding_error_$v($v a, $v b, $v sum) {
    $v larger, smaller, minus = splat_$v(-1);
    __asm__("vrange$packed $7, %2, %1, %0" : "=v"(larger) : "v"(a), "v"(b));
    __asm__("vrange$packed $6, %2, %1, %0" : "=v"(smaller) : "v"(a), "v"(b));
    __asm__("" : "+v"(minus));
    return fma_$v(fma_$v(larger, minus, sum), minus, smaller);
}

INLINE $v repeat2_$v(const $s *p) {
    $v x;
    __asm__("vbroadcastsd %1, %0" : "=v"(x) : "m"(*(const $s (*)[2])p));
    return x;
}

INLINE $v repeat4_$v(const $s *p) {
    $v x;
    __asm__("vbroadcastf32x4 %1, %0" : "=v"(x) : "m"(*(const $s (*)[4])p));
    return x;
}

INLINE $wide widen_$v($v x, int high) {
    $half part;
    $wide wide;
    if (high) __asm__("vextractf32x8 $1, %1, %0" : "=v"(part) : "v"(x));
    else memcpy(&part, &x, sizeof part);
    __asm__("vcvtps2pd %1, %0" : "=v"(wide) : "vm"(part));
    return wide;
}

// These instructions give their second operand if either is NaN.
INLINE $v clamp_$v($v x, $s low, $s high) {
    __asm__("vmax$packed %1, %2, %0" : "=v"(x) : "v"(x), "v"(splat_$v(low)));
    __asm__("vmin$packed %1, %2, %0" : "=v"(x) : "v"(x), "v"(splat_$v(high)));
    return x;
}

INLINE $v maximum_$v($v a, $v b) {
    uint16_t is_number;
    __asm__("vcmpord$packed %1, %1, %0" : "=Yk"(is_number) : "v"(a));
    __asm__("vmax$packed %1, %0, %0%{%2%}" : "+v"(a) : "v"(b), "Yk"(is_number));
    return a;
}

INLINE $v minimum_$v($v a, $v b) {
    uint16_t is_number;
    __asm__("vcmpord$packed %1, %1, %0" : "=Yk"(is_number) : "v"(a));
    __asm__("vmin$packed %1, %0, %0%{%2%}" : "+v"(a) : "v"(b), "Yk"(is_number));
    return a;
}
