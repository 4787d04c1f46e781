// 16-byte float vectors on AArch64.

INLINE $v fma_$v($v a, $v b, $v c) {
#ifdef __clang__
#pragma clang fp contract(on)
    return a * b + c;
#else
    return __builtin_aarch64_fmav$lanes$precisionf(a, b, c);
#endif
}

INLINE $v sqrt_$v($v x) {
    __asm__("fsqrt %0.$lanes$precision, %1.$lanes$precision" : "=w"(x) : "w"(x));
    return x;
}
