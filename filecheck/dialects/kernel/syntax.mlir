// RUN: fluid-opt %s | fluid-opt > %t
// RUN: filecheck %s < %t
// RUN: fluid-opt %s --print-op-generic | fluid-opt | diff %t -

// CHECK:      %table = kernel.table() {value = dense<[1.000000e+00, 2.000000e+00]> : tensor<2xf32>} : tensor<2xf32>
// CHECK-NEXT: %count = kernel.iota() : tensor<4xi32>
// CHECK-NEXT: kernel.check(%bad) {message = "out of range"}
// CHECK-NEXT: %p = kernel.contract(%x, %w, %table) over [2, 12, 4] reduce [2] reads([4, 0, -1] + 3, [0, 1, 8] panels [1, 8, 32], [0, 1, 0] sections [5, 12]) writes([12, 1, 0]) : tensor<2x12xf32> {
// CHECK:        kernel.remf(%sum, %divisor) : f32
// CHECK:      %part = kernel.nest(%p) over [2, 12] reduce [1] reads([12, 1]) writes([1, 0] + 2) : tensor<4xf32> {
// CHECK:        kernel.reduce(%each) {by = "arith.addf"} : f32
// CHECK:      %y = kernel.join(%part) : tensor<4xf32>
func.func @main(%x: tensor<2x4xf32>, %w: tensor<2x4x8xf32>, %bad: tensor<i1>) -> tensor<4xf32> {
  %table = kernel.table() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : tensor<2xf32>
  %count = kernel.iota() : tensor<4xi32>
  kernel.check(%bad) {message = "out of range"}
  %p = kernel.contract(%x, %w, %table) over [2, 12, 4] reduce [2]
      reads([4, 0, -1] + 3, [0, 1, 8] panels [1, 8, 32], [0, 1, 0] sections [5, 12])
      writes([12, 1, 0]) : tensor<2x12xf32> {
  ^bb0(%sum: f32, %divisor: f32):
    %rest = kernel.remf(%sum, %divisor) : f32
    kernel.yield(%rest)
  }
  %part = kernel.nest(%p) over [2, 12] reduce [1] reads([12, 1]) writes([1, 0] + 2) : tensor<4xf32> {
  ^bb0(%each: f32):
    %total = kernel.reduce(%each) {by = "arith.addf"} : f32
    kernel.yield(%total)
  }
  %y = kernel.join(%part) : tensor<4xf32>
  return %y : tensor<4xf32>
}
