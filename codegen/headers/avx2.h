// 32-byte float vectors on x86.

INLINE $v fma_$v($v a, $v b, $v c) {
#ifdef __clang__
#pragma clang fp contract(on)
    return a * b + c;
#else
    return __builtin_ia32_vfmadd$packed256(a, b, c);
#endif
}

INLINE $v load_part_$v(const $s *p, int64_t count) {
    if (count >= $lanes) return load_$v(p);
    return __builtin_ia32_maskload$packed256((const $v *)p, ramp_$m(0, 1) < splat_$m(count));
}

INLINE $v sqrt_$v($v x) { __asm__("vsqrt$packed %1, %0" : "=x"(x) : "x"(x)); return x; }

INLINE $v rint_$v($v x) { __asm__("vround$packed $8, %1, %0" : "=x"(x) : "x"(x)); return x; }

INLINE $v floor_$v($v x) { __asm__("vround$packed $9, %1, %0" : "=x"(x) : "x"(x)); return x; }

INLINE $v ceil_$v($v x) { __asm__("vround$packed $10, %1, %0" : "=x"(x) : "x"(x)); return x; }

INLINE $v repeat2_$v(const $s *p) {
    $v x;
    __asm__("vbroadcastsd %1, %0" : "=x"(x) : "m"(*(const $s (*)[2])p));
    return x;
}

INLINE $v repeat4_$v(const $s *p) {
    $v x;
    __asm__("vbroadcastf128 %1, %0" : "=x"(x) : "m"(*(const $s (*)[4])p));
    return x;
}

INLINE $wide widen_$v($v x, int high) {
    $half part;
    $wide wide;
    memcpy(&part, (const $s *)&x + high * $lanes / 2, sizeof part);
    __asm__("vcvtps2pd %1, %0" : "=x"(wide) : "xm"(part));
    return wide;
}

// These instructions give their second operand if either is NaN.
INLINE $v clamp_$v($v x, $s low, $s high) {
    __asm__("vmax$packed %1, %2, %0" : "=x"(x) : "x"(x), "x"(splat_$v(low)));
    __asm__("vmin$packed %1, %2, %0" : "=x"(x) : "x"(x), "x"(splat_$v(high)));
    return x;
}
