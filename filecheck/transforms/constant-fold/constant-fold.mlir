// RUN: fluid-opt %s --pass=constant-fold | filecheck %s

// CHECK-LABEL: @tables
// CHECK-NEXT:  %sum = fluid.constant() {value = dense<[3, 7]> : tensor<2xi32>}
// CHECK-NEXT:  return %sum
func.func @tables() -> tensor<2xi32> {
  %table = fluid.constant() {value = dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>} : tensor<2x2xi32>
  %sum = fluid.reduce_sum(%table) {dim = [1]} : tensor<2xi32>
  return %sum : tensor<2xi32>
}

// CHECK-LABEL: @large_fills
// CHECK-NEXT:  %root = fluid.fill_constant() {value = 3.000000e+00 : f64, shape = array<i64: 100000, 100000>, dtype = f32}
// CHECK-NEXT:  %sum = fluid.reduce_sum(%root)
func.func @large_fills() -> tensor<f32> {
  %nine = fluid.fill_constant() {value = 9.0, shape = [100000, 100000]} : tensor<100000x100000xf32>
  %root = fluid.sqrt(%nine) : tensor<100000x100000xf32>
  %sum = fluid.reduce_sum(%root) : tensor<f32>
  return %sum : tensor<f32>
}

// CHECK-LABEL: @known_only_at_run_time
// CHECK:       fluid.elementwise_add(%x, %one)
// CHECK:       fluid.sqrt(%count)
// CHECK:       fluid.require(%one, %failed)
func.func @known_only_at_run_time(%x: tensor<?xf32, ["N"]>) -> (tensor<?xf32, ["N"]>, tensor<f32>, tensor<f32>) {
  %one = fluid.fill_constant() {value = 1.0} : tensor<f32>
  %a = fluid.elementwise_add(%x, %one) : tensor<?xf32, ["N"]>
  %count = fluid.fill_constant() {value = "N"} : tensor<f32>
  %b = fluid.sqrt(%count) : tensor<f32>
  %failed = fluid.fill_constant() {value = true, dtype = i1} : tensor<i1>
  %c = fluid.require(%one, %failed) {message = "always"} : tensor<f32>
  return %a, %b, %c : tensor<?xf32, ["N"]>, tensor<f32>, tensor<f32>
}
