// RUN: not fluid-opt %s --split-input-file --emit=c 2>&1 | filecheck %s

// CHECK: invalid.mlir:[[# @LINE + 1]]:1: error: the size fluid_n has a name that is kept
func.func @main(%x: tensor<?xf32, ["fluid_n"]>) {
  return
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:3: error: math.exp is not an op that fluid can compile
  %y = math.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// CHECK: invalid.mlir:{{[0-9]+}}:1: error: expected one function, or one called @main, but found 2
func.func @first() {
  return
}
func.func @second() {
  return
}
