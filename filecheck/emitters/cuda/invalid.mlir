// RUN: fluid-opt %s --split-input-file --pass=lower > %t
// RUN: not fluid-opt %t --split-input-file --emit=cuda 2>&1 | filecheck %s
// RUN: fluid-opt %s --split-input-file --gpu --pass=lower | fluid-opt --split-input-file --emit=cuda

// CHECK: error: this kernel was lowered for a CPU; lower the program with --gpu
func.func @running_sum(%x: tensor<4x40xf32>) -> tensor<4x40xf32> {
  %y = fluid.cumsum(%x) : tensor<4x40xf32>
  return %y : tensor<4x40xf32>
}

// -----

// CHECK: error: this kernel was lowered for a CPU
func.func @depthwise(%x: tensor<1x16x8x8xf32>, %w: tensor<16x1x3x3xf32>) -> tensor<1x16x6x6xf32> {
  %y = fluid.conv2d(%x, %w) {groups = 16 : i64} : tensor<1x16x6x6xf32>
  return %y : tensor<1x16x6x6xf32>
}

// -----

// CHECK: error: this kernel was lowered for a CPU
func.func @interleaved(%x: tensor<1x16x8x8xf32>, %w: tensor<2x16x3x3xf32>) -> tensor<1x2x6x6xf32> {
  %y = fluid.conv2d(%x, %w) : tensor<1x2x6x6xf32>
  return %y : tensor<1x2x6x6xf32>
}
