// RUN: fluid-opt %s --pass=recover | filecheck %s

// CHECK-LABEL: @layer_norm
// CHECK-NEXT:  %y, {{.*}} = fluid.layer_norm(%x) {epsilon = 2.5{{.*}}, begin_norm_axis = 1 : i64}
// CHECK-NEXT:  return %y
func.func @layer_norm(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %mean = fluid.reduce_mean(%x) {dim = [-1], keep_dim = true} : tensor<4x1xf32>
  %centred = fluid.elementwise_sub(%x, %mean) : tensor<4x4xf32>
  %square = fluid.elementwise_mul(%centred, %centred) : tensor<4x4xf32>
  %variance = fluid.reduce_mean(%square) {dim = [1], keep_dim = true} : tensor<4x1xf32>
  %epsilon = fluid.fill_constant() {value = 0.25} : tensor<f32>
  %sum = fluid.elementwise_add(%variance, %epsilon) : tensor<4x1xf32>
  %deviation = fluid.sqrt(%sum) : tensor<4x1xf32>
  %y = fluid.elementwise_div(%centred, %deviation) : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// CHECK-LABEL: @variance_of_columns
// CHECK-NOT:   layer_norm
func.func @variance_of_columns(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %mean = fluid.reduce_mean(%x) {dim = [1], keep_dim = true} : tensor<4x1xf32>
  %centred = fluid.elementwise_sub(%x, %mean) : tensor<4x4xf32>
  %square = fluid.elementwise_mul(%centred, %centred) : tensor<4x4xf32>
  %variance = fluid.reduce_mean(%square) {dim = [0], keep_dim = true} : tensor<1x4xf32>
  %epsilon = fluid.fill_constant() {value = 0.25} : tensor<f32>
  %sum = fluid.elementwise_add(%variance, %epsilon) : tensor<1x4xf32>
  %deviation = fluid.sqrt(%sum) : tensor<1x4xf32>
  %y = fluid.elementwise_div(%centred, %deviation) : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// CHECK-LABEL: @gelu
// CHECK:       %y = fluid.gelu(%x)
// CHECK:       %other = fluid.elementwise_mul
func.func @gelu(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %root = fluid.fill_constant() {value = 1.4142135381698608} : tensor<f32>
  %near = fluid.fill_constant() {value = 1.414} : tensor<f32>
  %one = fluid.fill_constant() {value = 1.0} : tensor<f32>
  %half = fluid.fill_constant() {value = 0.5} : tensor<f32>
  %0 = fluid.elementwise_div(%x, %root) : tensor<4xf32>
  %1 = fluid.erf(%0) : tensor<4xf32>
  %2 = fluid.elementwise_add(%1, %one) : tensor<4xf32>
  %3 = fluid.elementwise_mul(%x, %2) : tensor<4xf32>
  %y = fluid.elementwise_mul(%3, %half) : tensor<4xf32>
  %4 = fluid.elementwise_div(%x, %near) : tensor<4xf32>
  %5 = fluid.erf(%4) : tensor<4xf32>
  %6 = fluid.elementwise_add(%5, %one) : tensor<4xf32>
  %7 = fluid.elementwise_mul(%x, %6) : tensor<4xf32>
  %other = fluid.elementwise_mul(%7, %half) : tensor<4xf32>
  return %y, %other : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @upsampling
// CHECK-NEXT:  fluid.reshape(%x) {{.*}} : tensor<3x1x5x1xf32>
// CHECK-NEXT:  fluid.expand({{.*}} : tensor<3x2x5x4xf32>
// CHECK-NEXT:  %y = fluid.reshape(
func.func @upsampling(%x: tensor<3x1x5xf32>) -> tensor<6x5x4xf32> {
  %rows = fluid.expand(%x) {shape = [3, 2, 5]} : tensor<3x2x5xf32>
  %merged = fluid.reshape(%rows) {shape = [6, 5, 1]} : tensor<6x5x1xf32>
  %y = fluid.expand(%merged) {shape = [6, 5, 4]} : tensor<6x5x4xf32>
  return %y : tensor<6x5x4xf32>
}
