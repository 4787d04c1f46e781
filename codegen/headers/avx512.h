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

INLINE $v sqrt_$v($v x) { __asm__("vsqrt$packed %1, %0" : "=v"(x) : "v"(x)); return x; }

INLINE $v rint_$v($v x) { __asm__("vrndscale$packed $8, %1, %0" : "=v"(x) : "v"(x)); return x; }

INLINE $v floor_$v($v x) { __asm__("vrndscale$packed $9, %1, %0" : "=v"(x) : "v"(x)); return x; }

INLINE $v ceil_$v($v x) { __asm__("vrndscale$packed $10, %1, %0" : "=v"(x) : "v"(x)); return x; }

INLINE $v ldexp_$v($v x, $v n) {
    __asm__("vscalef$packed %2, %1, %0" : "=v"(x) : "v"(x), "v"(n));
    return x;
}
