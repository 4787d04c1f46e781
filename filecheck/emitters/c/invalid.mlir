// RUN: not fluid-opt %s --split-input-file --emit=c 2>&1 | filecheck %s

func.func @main(%x: tensor<?x4xf32, ["N"]>) -> tensor<f32> {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:3: error: needs a fixed size, but found N
  %y = fluid.reduce_sum(%x) : tensor<f32>
  return %y : tensor<f32>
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
