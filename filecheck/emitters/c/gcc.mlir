// REQUIRES: gcc

// The output is one self-contained file that builds without a warning.
// RUN: fluid-opt %S/Inputs/step.mlir --cpu=plain --threads=2 --emit=c -o %t.c
// RUN: gcc %strict -c %t.c -o %t.o
// RUN: %if x86 %{ fluid-opt %S/Inputs/step.mlir --cpu=avx512 --threads=1 --emit=c -o %t.c %}
// RUN: %if x86 %{ gcc %strict -march=skylake-avx512 -c %t.c -o %t.o %}
