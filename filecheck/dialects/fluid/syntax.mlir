// RUN: fluid-opt %s | fluid-opt > %t
// RUN: filecheck %s < %t
// RUN: fluid-opt %s --print-op-generic | tee %t.generic | fluid-opt | diff %t -
// RUN: filecheck %s --check-prefix=GENERIC < %t.generic

// Absent properties take Fluid's defaults.
// CHECK-LABEL: @generic_form
// CHECK-NEXT:  %0 = fluid.mul(%x, %w) {x_num_col_dims = 1 : i64} : tensor<8x3xf32>
// CHECK-NEXT:  %1 = fluid.elementwise_add(%0, %b) {axis = -1 : i64} : tensor<8x3xf32>
// CHECK-NEXT:  %2 = fluid.relu(%1) : tensor<8x3xf32>
// CHECK-NEXT:  %3 = fluid.sgd(%param, %grad, %lr) : tensor<3xf32>

// GENERIC: %0 = "fluid.mul"(%x, %w) <{x_num_col_dims = 1 : i64}> : (tensor<8x4xf32>, tensor<4x3xf32>) -> tensor<8x3xf32>
func.func @generic_form(%x: tensor<8x4xf32>, %w: tensor<4x3xf32>, %b: tensor<3xf32>, %param: tensor<3xf32>, %grad: tensor<3xf32>, %lr: tensor<f32>) -> (tensor<8x3xf32>, tensor<3xf32>) {
  %0 = "fluid.mul"(%x, %w) <{x_num_col_dims = 1 : i64}> : (tensor<8x4xf32>, tensor<4x3xf32>) -> tensor<8x3xf32>
  %1 = "fluid.elementwise_add"(%0, %b) <{axis = -1 : i64}> : (tensor<8x3xf32>, tensor<3xf32>) -> tensor<8x3xf32>
  %2 = "fluid.relu"(%1) : (tensor<8x3xf32>) -> tensor<8x3xf32>
  %3 = "fluid.sgd"(%param, %grad, %lr) : (tensor<3xf32>, tensor<3xf32>, tensor<f32>) -> tensor<3xf32>
  return %2, %3 : tensor<8x3xf32>, tensor<3xf32>
}

// Settings keep their order, and names keep their numbers.
// CHECK-LABEL: @settings
// CHECK-NEXT:  %t_1 = fluid.slice(%feed_0) {strides = [-1 : i64], ends = [0 : i64], starts = [3 : i64], axes = [0 : i64]} : tensor<3xf32>
// CHECK-NEXT:  %t_2 = fluid.cast(%t_1) {out_dtype = i1} : tensor<3xi1>
// CHECK-NEXT:  %p, %v = fluid.momentum(%t_1, %t_1, %t_1, %lr) {mu = 9.000000e-01 : f64, use_nesterov = true, regularization_method = "l2_decay"} : tensor<3xf32>, tensor<3xf32>
// CHECK-NEXT:  %mask = fluid.constant() {value = dense<[true, false]> : tensor<2xi1>} : tensor<2xi1>
// CHECK-NEXT:  %third = fluid.fill_constant() {value = 0.33333333333333331 : f64, dtype = f64} : tensor<f64>
func.func @settings(%feed_0: tensor<4xf32>, %lr: tensor<f32>) {
  %t_1 = fluid.slice(%feed_0) {strides = [-1], ends = [0], starts = [3], axes = [0]} : tensor<3xf32>
  %t_2 = fluid.cast(%t_1) {out_dtype = i1} : tensor<3xi1>
  %p, %v = fluid.momentum(%t_1, %t_1, %t_1, %lr) {mu = 0.9, use_nesterov = true, regularization_method = "l2_decay"} : tensor<3xf32>, tensor<3xf32>
  %mask = fluid.constant() {value = dense<[true, false]> : tensor<2xi1>} : tensor<2xi1>
  %third = fluid.fill_constant() {value = 0.3333333333333333, dtype = f64} : tensor<f64>
  return
}

// CHECK-LABEL: @named_sizes
// CHECK-NEXT:  %0 = fluid.concat(%x, %x) : tensor<?x4xf32, ["2*N"]>
// CHECK-NEXT:  %1 = fluid.reshape(%0) {shape = [-1 : i64]} : tensor<?xf32, ["8*N"]>
func.func @named_sizes(%x: tensor<?x4xf32, ["N"]>) {
  %0 = fluid.concat(%x, %x) : tensor<?x4xf32, ["2*N"]>
  %1 = fluid.reshape(%0) {shape = [-1]} : tensor<?xf32, ["8*N"]>
  return
}

// CHECK: @state(%w: tensor<3xf32> {fluid.persistable = "w"}) -> (tensor<3xf32> {fluid.updates = "w"})
func.func @state(%w: tensor<3xf32> {fluid.persistable = "w"}) -> (tensor<3xf32> {fluid.updates = "w"}) {
  return %w : tensor<3xf32>
}
