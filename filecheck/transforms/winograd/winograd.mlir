// RUN: fluid-opt %s --cpu=avx512 --pass=winograd,dce | filecheck %s

// Four tiles of 4x4 results take 6x6 products each.
// CHECK-LABEL: @constant
// CHECK-NOT:   fluid.conv2d
// CHECK:       fluid.contract{{.*}}interleave = true{{.*}} : tensor<1x2x2x6x6x16xf32>
// CHECK:       fluid.reduce_any
// CHECK:       fluid.where
func.func @constant(%x: tensor<1x48x8x8xf32>,
    %w: tensor<16x48x3x3xf32> {fluid.persistable = "w", fluid.constant = true}) -> tensor<1x16x8x8xf32> {
  %y = fluid.conv2d(%x, %w) {paddings = [1, 1]} : tensor<1x16x8x8xf32>
  return %y : tensor<1x16x8x8xf32>
}

// CHECK-LABEL: @left_alone
// CHECK:       %changing = fluid.conv2d(
// CHECK-NEXT:  %strided = fluid.conv2d(
func.func @left_alone(%x: tensor<1x48x8x8xf32>, %v: tensor<16x48x3x3xf32>,
    %w: tensor<16x48x3x3xf32> {fluid.persistable = "w", fluid.constant = true})
    -> (tensor<1x16x6x6xf32>, tensor<1x16x3x3xf32>) {
  %changing = fluid.conv2d(%x, %v) : tensor<1x16x6x6xf32>
  %strided = fluid.conv2d(%x, %w) {strides = [2, 2]} : tensor<1x16x3x3xf32>
  return %changing, %strided : tensor<1x16x6x6xf32>, tensor<1x16x3x3xf32>
}
