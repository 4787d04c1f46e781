// RUN: fluid-opt %s --cpu=avx512-bf16 --pass=bf16,dce | filecheck %s
// RUN: fluid-opt %s --cpu=avx512 --pass=bf16 | filecheck %s --check-prefix=PLAIN

// An odd depth is padded to whole pairs.
// CHECK:      %[[X:.*]] = fluid.pack_bf16({{.*}} : tensor<4x17xf32>
// CHECK:      %[[W:.*]] = fluid.pack_bf16({{.*}} : tensor<17x16xf32>
// CHECK-NEXT: %wide = fluid.matmul(%[[X]], %[[W]]) {pairs = true} : tensor<4x16xf32>
// CHECK-NEXT: %narrow = fluid.matmul(%x, %v) : tensor<4x3xf32>
// PLAIN-NOT:  bf16(
// PLAIN:      %wide = fluid.matmul(%x, %w) :
func.func @main(%x: tensor<4x33xf32>, %w: tensor<33x16xf32>, %v: tensor<33x3xf32>)
    -> (tensor<4x16xf32>, tensor<4x3xf32>) {
  %wide = fluid.matmul(%x, %w) : tensor<4x16xf32>
  %narrow = fluid.matmul(%x, %v) : tensor<4x3xf32>
  return %wide, %narrow : tensor<4x16xf32>, tensor<4x3xf32>
}
