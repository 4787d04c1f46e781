// RUN: fluid-opt %s --pass=inplace --stats 2> %t | filecheck %s
// RUN: filecheck %s --check-prefix=STATS < %t

// An op that is followed directly by its type has no `inplace` mark.

// CHECK-LABEL: @chain
// CHECK-NEXT:  %a = fluid.exp(%x) :
// CHECK-NEXT:  %b = fluid.relu(%a) {inplace = array<i64: 0>}
// CHECK-NEXT:  %c = fluid.elementwise_sub(%x, %b) {inplace = array<i64: 1>}
// CHECK-NEXT:  %d = fluid.elementwise_mul(%c, %c) {inplace = array<i64: 0>}
// CHECK-NEXT:  %e = fluid.softmax(%d) {inplace = array<i64: 0>}
func.func @chain(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // STATS: inplace.mlir:[[# @LINE + 1]]:3: %x is a feed
  %a = fluid.exp(%x) : tensor<4x4xf32>
  %b = fluid.relu(%a) : tensor<4x4xf32>
  %c = fluid.elementwise_sub(%x, %b) : tensor<4x4xf32>
  %d = fluid.elementwise_mul(%c, %c) : tensor<4x4xf32>
  %e = fluid.softmax(%d) : tensor<4x4xf32>
  return %e : tensor<4x4xf32>
}

// CHECK-LABEL: @last_reader_only
// CHECK:       %b = fluid.tanh(%a) :
// CHECK-NEXT:  %c = fluid.relu(%a) {inplace = array<i64: 0>}
func.func @last_reader_only(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %a = fluid.exp(%x) : tensor<4xf32>
  // STATS: inplace.mlir:[[# @LINE + 1]]:3: %a is read later
  %b = fluid.tanh(%a) : tensor<4xf32>
  %c = fluid.relu(%a) : tensor<4xf32>
  return %b, %c : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @fetched
// CHECK-NOT:   inplace
func.func @fetched(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<2x2xf32>) {
  %a = fluid.abs(%x) : tensor<4xf32>
  %b = fluid.exp(%x) : tensor<4xf32>
  %view = fluid.reshape(%b) {shape = [2, 2]} : tensor<2x2xf32>
  // STATS:      inplace.mlir:[[# @LINE + 2]]:3: %a is fetched
  // STATS-NEXT: %b is fetched
  %c = fluid.elementwise_sub(%a, %b) : tensor<4xf32>
  return %c, %a, %view : tensor<4xf32>, tensor<4xf32>, tensor<2x2xf32>
}

// CHECK-LABEL: @views
// CHECK-NOT:   inplace
func.func @views(%x: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<f32>, tensor<16xf32>) {
  %a = fluid.exp(%x) : tensor<4x4xf32>
  %row = fluid.slice(%a) {axes = [0], starts = [0], ends = [1]} : tensor<1x4xf32>
  // STATS: inplace.mlir:[[# @LINE + 1]]:3: %a is still seen through a view
  %b = fluid.relu(%a) : tensor<4x4xf32>
  %sum = fluid.reduce_sum(%row) : tensor<f32>
  %flat = fluid.reshape(%x) {shape = [16]} : tensor<16xf32>
  // STATS-NEXT: %flat is a feed
  %c = fluid.relu(%flat) : tensor<16xf32>
  return %b, %sum, %c : tensor<4x4xf32>, tensor<f32>, tensor<16xf32>
}

// CHECK-LABEL: @unsafe_order
// CHECK-NOT:   inplace
func.func @unsafe_order(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = fluid.exp(%x) : tensor<4x4xf32>
  %t = fluid.transpose(%a) {axis = [1, 0]} : tensor<4x4xf32>
  // STATS: inplace.mlir:[[# @LINE + 1]]:3: %a is also read in another order
  %b = fluid.elementwise_add(%a, %t) : tensor<4x4xf32>
  %c = fluid.matmul(%b, %x) : tensor<4x4xf32>
  return %c : tensor<4x4xf32>
}

// CHECK-LABEL: @other_size
// CHECK-NOT:   inplace
func.func @other_size(%x: tensor<4xf32>, %wide: tensor<4x4xf32>) -> tensor<4x4xf64> {
  %a = fluid.exp(%x) : tensor<4xf32>
  %b = fluid.elementwise_add(%a, %wide) : tensor<4x4xf32>
  %c = fluid.cast(%b) {out_dtype = f64} : tensor<4x4xf64>
  return %c : tensor<4x4xf64>
}

// CHECK-LABEL: @constant
// CHECK-NOT:   inplace
func.func @constant() -> tensor<2xf32> {
  %table = fluid.constant() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : tensor<2xf32>
  // STATS: %table is a constant
  %y = fluid.exp(%table) : tensor<2xf32>
  return %y : tensor<2xf32>
}

// CHECK-LABEL: @state
// CHECK-NEXT:  %y = fluid.exp(%p) :
// CHECK-NEXT:  %p1, %v1 = fluid.momentum(%p, %g, %v, %lr) {mu = {{.*}}, inplace = array<i64: 0, 2>}
func.func @state(%p: tensor<4xf32> {fluid.persistable = "p"}, %v: tensor<4xf32> {fluid.persistable = "v"}, %g: tensor<4xf32>, %lr: tensor<f32>)
    -> (tensor<4xf32>, tensor<4xf32> {fluid.updates = "p"}, tensor<4xf32> {fluid.updates = "v"}) {
  // STATS: %p is a persistable, and the result is not its new value
  %y = fluid.exp(%p) : tensor<4xf32>
  %p1, %v1 = fluid.momentum(%p, %g, %v, %lr) {mu = 0.5} : tensor<4xf32>, tensor<4xf32>
  return %y, %p1, %v1 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @old_state_is_needed
// CHECK-NOT:   inplace
func.func @old_state_is_needed(%p: tensor<4xf32> {fluid.persistable = "p"}, %g: tensor<4xf32>, %lr: tensor<f32>) -> (tensor<f32>, tensor<4xf32> {fluid.updates = "p"}) {
  // STATS: inplace.mlir:[[# @LINE + 1]]:3: %p is read later
  %p1 = fluid.sgd(%p, %g, %lr) : tensor<4xf32>
  %y = fluid.reduce_sum(%p) : tensor<f32>
  return %y, %p1 : tensor<f32>, tensor<4xf32>
}

// CHECK-LABEL: @state_reversed
// CHECK-NOT:   inplace
func.func @state_reversed(%p: tensor<4xf32> {fluid.persistable = "p"}) -> (tensor<4xf32> {fluid.updates = "p"}) {
  %r = fluid.slice(%p) {axes = [0], starts = [-1], ends = [-5], strides = [-1]} : tensor<4xf32>
  %p1 = fluid.elementwise_add(%p, %r) : tensor<4xf32>
  return %p1 : tensor<4xf32>
}

// A call that fails must leave the state as it was.
// CHECK-LABEL: @check_comes_later
// CHECK-NOT:   inplace
func.func @check_comes_later(%p: tensor<4xf32> {fluid.persistable = "p"}, %g: tensor<4xf32>, %lr: tensor<f32>, %bad: tensor<i1>) -> (tensor<4xf32>, tensor<4xf32> {fluid.updates = "p"}) {
  // STATS: %p is a persistable, and a check that could fail comes later
  %p1 = fluid.sgd(%p, %g, %lr) : tensor<4xf32>
  %y = fluid.require(%g, %bad) {message = "bad"} : tensor<4xf32>
  return %y, %p1 : tensor<4xf32>, tensor<4xf32>
}
