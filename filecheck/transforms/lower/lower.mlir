// RUN: fluid-opt %s --pass=lower | filecheck %s

// CHECK-LABEL: @views_move_no_data
// CHECK-NEXT:  %y = kernel.nest(%x, %b) over [4, 2] reads([6, 2] + 1, [0, 1]) writes([2, 1])
// CHECK-NEXT:  ^bb0(%[[X:.*]]: f32, %[[B:.*]]: f32):
// CHECK-NEXT:    %[[SUM:.*]] = arith.addf %[[X]], %[[B]] : f32
// CHECK-NEXT:    kernel.yield(%[[SUM]])
func.func @views_move_no_data(%x: tensor<4x6xf32>, %b: tensor<2xf32>) -> tensor<2x4xf32> {
  %t = fluid.transpose(%x) {axis = [1, 0]} : tensor<6x4xf32>
  %s = fluid.slice(%t) {axes = [0], starts = [1], ends = [4], strides = [2]} : tensor<2x4xf32>
  %y = fluid.elementwise_add(%s, %b) {axis = 0} : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// CHECK-LABEL: @reshape_that_strides_cannot_say
// CHECK-NEXT:  kernel.nest(%x) over [4, 6] reads([6, 1]) writes([1, 4])
func.func @reshape_that_strides_cannot_say(%x: tensor<4x6xf32>) -> tensor<24xf32> {
  %t = fluid.transpose(%x) {axis = [1, 0]} : tensor<6x4xf32>
  %y = fluid.reshape(%t) {shape = [24]} : tensor<24xf32>
  return %y : tensor<24xf32>
}

// CHECK-LABEL: @products
// CHECK-NEXT:  %p = kernel.contract(%x, %w) over [8, 3, 4] reduce [2] reads([4, 0, 1], [0, 4, 1]) writes([3, 1, 0])
// CHECK:       %y = kernel.nest(%p, %v) over [8, 3] reduce [1] reads([3, 1], [0, 1]) writes([1, 0])
// CHECK:       kernel.reduce({{.*}}) {by = "arith.addf"}
func.func @products(%x: tensor<8x4xf32>, %w: tensor<3x4xf32>, %v: tensor<3xf32>) -> tensor<8xf32> {
  %p = fluid.matmul(%x, %w) {transpose_Y = true} : tensor<8x3xf32>
  %y = fluid.matmul(%p, %v) : tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: @concat
// CHECK-NEXT:  %[[A:.*]] = kernel.nest(%a) over [2, 3] reads([3, 1]) writes([5, 1])
// CHECK:       %[[B:.*]] = kernel.nest(%b) over [2, 2] reads([2, 1]) writes([5, 1] + 3)
// CHECK:       kernel.join(%[[A]], %[[B]])
func.func @concat(%a: tensor<2x3xf32>, %none: tensor<2x0xf32>, %b: tensor<2x2xf32>) -> tensor<2x5xf32> {
  %y = fluid.concat(%a, %none, %b) {axis = 1} : tensor<2x5xf32>
  return %y : tensor<2x5xf32>
}

// CHECK-LABEL:   @each_result_has_its_own_buffer
// CHECK-COUNT-2: kernel.nest(%x)
func.func @each_result_has_its_own_buffer(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  return %x, %x : tensor<4xf32>, tensor<4xf32>
}
