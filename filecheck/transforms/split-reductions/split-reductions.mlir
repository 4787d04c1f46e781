// RUN: fluid-opt %s --pass=split-reductions | filecheck %s

// CHECK-LABEL: @whole_blocks
// CHECK:       fluid.wide_sum({{.*}} : tensor<1x32x1x1xf64>
// CHECK:       fluid.wide_sum({{.*}} : tensor<1x1xf64>
// CHECK-NEXT:  fluid.cast
func.func @whole_blocks(%x: tensor<512x512xf32>) -> tensor<f32> {
  %y = fluid.reduce_sum(%x) : tensor<f32>
  return %y : tensor<f32>
}

// 131,101 is prime: 16 blocks of 8,192 leave 29.
// CHECK-LABEL: @with_a_tail
// CHECK:       fluid.reduce_max({{.*}} : tensor<1x16x1x1xf32>
// CHECK:       fluid.slice({{.*}} : tensor<1x29x1xf32>
// CHECK:       fluid.concat({{.*}} : tensor<1x17x1xf32>
func.func @with_a_tail(%x: tensor<131101xf32>) -> tensor<f32> {
  %y = fluid.reduce_max(%x) : tensor<f32>
  return %y : tensor<f32>
}

// CHECK-LABEL: @left_alone
// CHECK-NEXT:  %rows = fluid.reduce_sum(%x)
// CHECK-NEXT:  %small = fluid.reduce_sum(%rows)
// CHECK-NEXT:  %unknown = fluid.reduce_sum(%named)
func.func @left_alone(%x: tensor<512x512xf32>, %named: tensor<?xf32, ["N"]>) -> (tensor<f32>, tensor<f32>) {
  %rows = fluid.reduce_sum(%x) {dim = [1]} : tensor<512xf32>
  %small = fluid.reduce_sum(%rows) : tensor<f32>
  %unknown = fluid.reduce_sum(%named) : tensor<f32>
  return %small, %unknown : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: @narrow_rows
// CHECK:       fluid.wide_sum({{.*}} : tensor<100x1x5x3xf64>
func.func @narrow_rows(%x: tensor<100x500x3xf32>) -> tensor<100x3xf32> {
  %y = fluid.reduce_sum(%x) {dim = [1]} : tensor<100x3xf32>
  return %y : tensor<100x3xf32>
}

// CHECK-LABEL: @dot
// CHECK:       fluid.elementwise_mul(%x, %x)
// CHECK:       fluid.wide_sum({{.*}} : tensor<1x32x1x1xf64>
func.func @dot(%x: tensor<262144xf32>) -> tensor<f32> {
  %y = fluid.matmul(%x, %x) : tensor<f32>
  return %y : tensor<f32>
}
