// RUN: fluid-opt %s %machine --pass=decompose,cse,fuse | filecheck %s

// The filter is reordered once. Then each product reads its windows straight from the image, and
// writes channels last; the pool keeps that order, so no image is transposed until the result.
// CHECK-LABEL: @channels_stay_last
// CHECK:       kernel.contract(%x, {{.*}}) over [2, 6, 6, 16, 27] reduce [4] reads([192, 8, 1, 0, 64] nested [3, 1, 3, 8], [0, 0, 0, 1, 16]) writes([576, 96, 16, 1, 0])
// CHECK:       kernel.nest({{.*}}) over [2, 3, 2, 3, 2, 16] reduce [2, 4] reads([576, 192, 96, 32, 16, 1]) writes([144, 48, 0, 16, 0, 1])
// CHECK:       kernel.contract({{.*}}) over [2, 2, 2, 8, 64] reduce [4] reads([144, 48, 16, 0, 1] nested [32, 48], {{.*}}) writes([32, 2, 1, 4, 0])
// CHECK-NOT:   kernel.nest
func.func @channels_stay_last(%x: tensor<2x3x8x8xf32>, %w: tensor<16x3x3x3xf32>, %v: tensor<8x16x2x2xf32>) -> tensor<2x8x2x2xf32> {
  %a = fluid.conv2d(%x, %w) : tensor<2x16x6x6xf32>
  %b = fluid.relu(%a) : tensor<2x16x6x6xf32>
  %c = fluid.pool2d(%b) {pooling_type = "max", ksize = [2, 2], strides = [2, 2]} : tensor<2x16x3x3xf32>
  %d = fluid.conv2d(%c, %v) : tensor<2x8x2x2xf32>
  return %d : tensor<2x8x2x2xf32>
}

// CHECK-LABEL: @a_transpose_and_back_moves_nothing
// CHECK-NEXT:  kernel.nest(%x) over [4, 8] reads([8, 1]) writes([8, 1])
// CHECK-NOT:   kernel.nest
func.func @a_transpose_and_back_moves_nothing(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %a = fluid.transpose(%x) {axis = [1, 0]} : tensor<8x4xf32>
  %b = fluid.exp(%a) : tensor<8x4xf32>
  %c = fluid.transpose(%b) {axis = [1, 0]} : tensor<4x8xf32>
  return %c : tensor<4x8xf32>
}

// The rows that are taken are scaled where they are read.
// CHECK-LABEL: @gather
// CHECK-NEXT:  kernel.nest(%table, %rows) over [3, 8] reads([0, 1] reach [10, 8], [1, 0])
// CHECK:       kernel.pick
// CHECK:       math.exp
func.func @gather(%table: tensor<10x8xf32>, %rows: tensor<3x1xi32>) -> tensor<3x8xf32> {
  %a = fluid.take_along_axis(%table, %rows) {axis = 0} : tensor<3x8xf32>
  %b = fluid.exp(%a) : tensor<3x8xf32>
  return %b : tensor<3x8xf32>
}
