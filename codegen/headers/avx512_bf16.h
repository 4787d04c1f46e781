// f32 vectors whose lanes are pairs of bf16.

INLINE $v pack_bf16_$v($v low, $v high) {
    static const $u order = {$each{# + ((# + $lanes) << 16)}};
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(low) : "v"(low), "v"(high));
    __asm__("vpermw %1, %2, %0" : "=v"(low) : "v"(low), "v"(order));
    return low;
}

INLINE $v dot_bf16_$v($v a, $v b, $v sum) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
