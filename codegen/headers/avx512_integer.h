// Integer vectors under AVX-512.

INLINE $v maximum_$v($v a, $v b) { __asm__("vpmaxs$word %2, %1, %0" : "=v"(a) : "v"(a), "v"(b)); return a; }

INLINE $v minimum_$v($v a, $v b) { __asm__("vpmins$word %2, %1, %0" : "=v"(a) : "v"(a), "v"(b)); return a; }
