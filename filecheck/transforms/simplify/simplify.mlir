// RUN: fluid-opt %s --pass=simplify | filecheck %s

// CHECK-LABEL: @arithmetic
// CHECK-NEXT:  %c = fluid.elementwise_mul(%x, %x)
// CHECK-NEXT:  return %c
func.func @arithmetic(%x: tensor<4xf32>) -> tensor<4xf32> {
  %one = fluid.fill_constant() {value = 1.0} : tensor<f32>
  %two = fluid.fill_constant() {value = 2.0} : tensor<f32>
  %a = fluid.elementwise_mul(%one, %x) : tensor<4xf32>
  %b = fluid.elementwise_div(%a, %one) : tensor<4xf32>
  %c = fluid.elementwise_pow(%b, %two) : tensor<4xf32>
  return %c : tensor<4xf32>
}

// CHECK-LABEL: @views
// CHECK-NEXT:  %b = fluid.transpose(%x) {axis = array<i64: 2, 0, 1>}
// CHECK-NEXT:  %d = fluid.reshape(%b) {shape = array<i64: 24>}
func.func @views(%x: tensor<2x3x4xf32>) -> tensor<24xf32> {
  %a = fluid.transpose(%x) {axis = [1, 2, 0]} : tensor<3x4x2xf32>
  %b = fluid.transpose(%a) {axis = [1, 2, 0]} : tensor<4x2x3xf32>
  %c = fluid.reshape(%b) {shape = [0, -1]} : tensor<4x6xf32>
  %d = fluid.reshape(%c) {shape = [24]} : tensor<24xf32>
  return %d : tensor<24xf32>
}

// x * 0 is NaN for some x, x + 0 loses the sign of -0, and these ones widen the result.
// CHECK-LABEL: @not_identities
// CHECK:       fluid.elementwise_mul(%x, %zero)
// CHECK-NEXT:  fluid.elementwise_add(%a, %zero)
// CHECK-NEXT:  fluid.elementwise_mul(%b, %ones)
// CHECK-NEXT:  fluid.elementwise_div(%ones, %c)
func.func @not_identities(%x: tensor<4xf32>) -> tensor<2x4xf32> {
  %zero = fluid.fill_constant() {value = 0.0} : tensor<f32>
  %ones = fluid.fill_constant() {value = 1.0, shape = [2, 4]} : tensor<2x4xf32>
  %a = fluid.elementwise_mul(%x, %zero) : tensor<4xf32>
  %b = fluid.elementwise_add(%a, %zero) : tensor<4xf32>
  %c = fluid.elementwise_mul(%b, %ones) : tensor<2x4xf32>
  %d = fluid.elementwise_div(%ones, %c) : tensor<2x4xf32>
  return %d : tensor<2x4xf32>
}

// CHECK-LABEL: @transposed_product
// CHECK-NEXT:  %wide = fluid.matmul(%y, %x) {transpose_X = false, transpose_Y = true
// CHECK-NEXT:  fluid.matmul(%few, %y)
// CHECK-NEXT:  %narrow = fluid.transpose
func.func @transposed_product(%x: tensor<64x5xf32>, %y: tensor<96x5xf32>, %few: tensor<3x5xf32>)
    -> (tensor<96x64xf32>, tensor<96x3xf32>) {
  %a = fluid.matmul(%x, %y) {transpose_Y = true} : tensor<64x96xf32>
  %wide = fluid.transpose(%a) {axis = [1, 0]} : tensor<96x64xf32>
  %b = fluid.matmul(%few, %y) {transpose_Y = true} : tensor<3x96xf32>
  %narrow = fluid.transpose(%b) {axis = [1, 0]} : tensor<96x3xf32>
  return %wide, %narrow : tensor<96x64xf32>, tensor<96x3xf32>
}

// CHECK-LABEL: @unpool_last
// CHECK:       %[[SMALL:.*]] = fluid.where({{.*}}, %g) : tensor<2x3x2x2xf32>
// CHECK-NEXT:  %masked = fluid.max_unpool(%x, %[[SMALL]])
// CHECK-NEXT:  %bias = fluid.reduce_sum(%[[SMALL]])
func.func @unpool_last(%x: tensor<2x3x4x4xf32>, %g: tensor<2x3x2x2xf32>) -> (tensor<2x3x4x4xf32>, tensor<3xf32>) {
  %zero = fluid.fill_constant() {value = 0.0} : tensor<f32>
  %spread = fluid.max_unpool(%x, %g) {ksize = [2, 2], strides = [2, 2]} : tensor<2x3x4x4xf32>
  %is_off = fluid.less_equal(%x, %zero) : tensor<2x3x4x4xi1>
  %masked = fluid.where(%is_off, %zero, %spread) : tensor<2x3x4x4xf32>
  %bias = fluid.reduce_sum(%masked) {dim = [0, 2, 3]} : tensor<3xf32>
  return %masked, %bias : tensor<2x3x4x4xf32>, tensor<3xf32>
}
