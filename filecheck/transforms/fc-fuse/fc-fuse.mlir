// RUN: fluid-opt %s --pass=fc-fuse --stats 2> %t | filecheck %s
// RUN: filecheck %s --check-prefix=STATS < %t

// STATS:      fc-fuse: 11 applied, 11 declined

// Neither the weight nor the bias need be persistable.
// CHECK-LABEL: @mul
// CHECK-NEXT:  %y = fluid.fc(%x, %w, %b) {in_num_col_dims = 1 : i64} : tensor<8x3xf32>
// CHECK-NEXT:  return %y
func.func @mul(%x: tensor<8x4xf32>, %w: tensor<4x3xf32>, %b: tensor<3xf32>) -> tensor<8x3xf32> {
  %p = fluid.mul(%x, %w) : tensor<8x3xf32>
  %y = fluid.elementwise_add(%p, %b) : tensor<8x3xf32>
  return %y : tensor<8x3xf32>
}

// CHECK-LABEL: @bias_first_and_two_dimensional
// CHECK-NEXT:  %y = fluid.fc(%x, %w, %b) {in_num_col_dims = 1 : i64}
// CHECK-NEXT:  return %y
func.func @bias_first_and_two_dimensional(%x: tensor<3x3xf32>, %w: tensor<3x3xf32>, %b: tensor<1x3xf32>) -> tensor<3x3xf32> {
  %p = fluid.mul(%x, %w) : tensor<3x3xf32>
  %y = fluid.elementwise_add(%b, %p) : tensor<3x3xf32>
  return %y : tensor<3x3xf32>
}

// CHECK-LABEL: @num_col_dims
// CHECK-NEXT:  %y = fluid.fc(%x, %w, %b) {in_num_col_dims = 2 : i64} : tensor<2x4x4xf32>
// CHECK-NEXT:  %z = fluid.fc(%x, %v, %b) {in_num_col_dims = 1 : i64} : tensor<2x4xf32>
// CHECK-NEXT:  return %y, %z
func.func @num_col_dims(%x: tensor<2x4x5xf32>, %w: tensor<5x4xf32>, %v: tensor<20x4xf32>, %b: tensor<4xf32>) -> (tensor<2x4x4xf32>, tensor<2x4xf32>) {
  %p = fluid.mul(%x, %w) {x_num_col_dims = 2} : tensor<2x4x4xf32>
  %y = fluid.elementwise_add(%p, %b) {axis = 2} : tensor<2x4x4xf32>
  %q = fluid.mul(%x, %v) : tensor<2x4xf32>
  %z = fluid.elementwise_add(%q, %b) {axis = 1} : tensor<2x4xf32>
  return %y, %z : tensor<2x4x4xf32>, tensor<2x4xf32>
}

// CHECK-LABEL: @matmul_by_a_matrix
// CHECK-NEXT:  %y = fluid.fc(%x, %w, %b) {in_num_col_dims = 2 : i64} : tensor<?x8x3xf32, ["N"]>
// CHECK-NEXT:  return %y
func.func @matmul_by_a_matrix(%x: tensor<?x8x4xf32, ["N"]>, %w: tensor<4x3xf32>, %b: tensor<3xf32>) -> tensor<?x8x3xf32, ["N"]> {
  %p = fluid.matmul(%x, %w) : tensor<?x8x3xf32, ["N"]>
  %y = fluid.elementwise_add(%p, %b) : tensor<?x8x3xf32, ["N"]>
  return %y : tensor<?x8x3xf32, ["N"]>
}

// With this axis the bias lies along the row, and its trailing 1 overhangs.
// CHECK-LABEL: @overhanging_bias
// CHECK-NEXT:  %[[ROW:.*]] = fluid.reshape(%b) {shape = array<i64: 3>}
// CHECK-NEXT:  %y = fluid.fc(%x, %w, %[[ROW]]) {in_num_col_dims = 2 : i64}
func.func @overhanging_bias(%x: tensor<2x8x4xf32>, %w: tensor<4x3xf32>, %b: tensor<3x1xf32>) -> tensor<2x8x3xf32> {
  %p = fluid.matmul(%x, %w) : tensor<2x8x3xf32>
  %y = fluid.elementwise_add(%p, %b) {axis = 2} : tensor<2x8x3xf32>
  return %y : tensor<2x8x3xf32>
}

// CHECK-LABEL: @activations
// CHECK-NEXT:  %relu = fluid.fc(%x, %w, %b) {in_num_col_dims = 1 : i64, activation_type = "relu"}
// CHECK-NEXT:  %gelu = fluid.fc(%relu, %w, %b) {in_num_col_dims = 1 : i64, activation_type = "gelu"}
// CHECK-NEXT:  %tanh = fluid.fc(%gelu, %w, %b) {in_num_col_dims = 1 : i64, activation_type = "tanh"}
// CHECK-NEXT:  %sigmoid = fluid.fc(%tanh, %w, %b) {in_num_col_dims = 1 : i64, activation_type = "sigmoid"}
// CHECK-NEXT:  return %sigmoid
func.func @activations(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>, %b: tensor<4xf32>) -> tensor<8x4xf32> {
  %0 = fluid.mul(%x, %w) : tensor<8x4xf32>
  %1 = fluid.elementwise_add(%0, %b) : tensor<8x4xf32>
  %relu = fluid.relu(%1) : tensor<8x4xf32>
  %2 = fluid.mul(%relu, %w) : tensor<8x4xf32>
  %3 = fluid.elementwise_add(%2, %b) : tensor<8x4xf32>
  %gelu = fluid.gelu(%3) : tensor<8x4xf32>
  %4 = fluid.mul(%gelu, %w) : tensor<8x4xf32>
  %5 = fluid.elementwise_add(%4, %b) : tensor<8x4xf32>
  %tanh = fluid.tanh(%5) : tensor<8x4xf32>
  %6 = fluid.mul(%tanh, %w) : tensor<8x4xf32>
  %7 = fluid.elementwise_add(%6, %b) : tensor<8x4xf32>
  %sigmoid = fluid.sigmoid(%7) : tensor<8x4xf32>
  return %sigmoid : tensor<8x4xf32>
}

// CHECK-LABEL: @one_activation_only
// CHECK-NEXT:  %r = fluid.fc(%x, %w, %b) {in_num_col_dims = 1 : i64, activation_type = "relu"}
// CHECK-NEXT:  %y = fluid.tanh(%r)
func.func @one_activation_only(%x: tensor<8x4xf32>, %w: tensor<4x3xf32>, %b: tensor<3xf32>) -> tensor<8x3xf32> {
  %s = fluid.fc(%x, %w, %b) : tensor<8x3xf32>
  %r = fluid.relu(%s) : tensor<8x3xf32>
  %y = fluid.tanh(%r) : tensor<8x3xf32>
  return %y : tensor<8x3xf32>
}

// CHECK-LABEL: @activation_stays_out
// CHECK-NEXT:  %s = fluid.fc(%x, %w, %b) {in_num_col_dims = 1 : i64} :
// CHECK-NEXT:  %y = fluid.relu(%s)
// CHECK-NEXT:  %t = fluid.fc(%y, %w, %b) :
// CHECK-NEXT:  %z = fluid.gelu(%t) {approximate = true}
func.func @activation_stays_out(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>, %b: tensor<4xf32>) -> (tensor<8x4xf32>, tensor<8x4xf32>) {
  %p = fluid.mul(%x, %w) : tensor<8x4xf32>
  %s = fluid.elementwise_add(%p, %b) : tensor<8x4xf32>
  %y = fluid.relu(%s) : tensor<8x4xf32>
  %t = fluid.fc(%y, %w, %b) : tensor<8x4xf32>
  %z = fluid.gelu(%t) {approximate = true} : tensor<8x4xf32>
  return %s, %z : tensor<8x4xf32>, tensor<8x4xf32>
}

// CHECK-LABEL: @product_has_another_use
// CHECK-NOT:   fluid.fc
func.func @product_has_another_use(%x: tensor<8x4xf32>, %w: tensor<4x3xf32>, %b: tensor<3xf32>) -> (tensor<8x3xf32>, tensor<8x3xf32>, tensor<8x3xf32>) {
  %fetched = fluid.mul(%x, %w) : tensor<8x3xf32>
  // STATS-NEXT: fc-fuse.mlir:[[# @LINE + 1]]:3: the result of mul has another use
  %y = fluid.elementwise_add(%fetched, %b) : tensor<8x3xf32>
  %read = fluid.matmul(%x, %w) : tensor<8x3xf32>
  // STATS-NEXT: fc-fuse.mlir:[[# @LINE + 1]]:3: the result of matmul has another use
  %s = fluid.elementwise_add(%read, %b) : tensor<8x3xf32>
  %z = fluid.elementwise_mul(%s, %read) : tensor<8x3xf32>
  return %fetched, %y, %z : tensor<8x3xf32>, tensor<8x3xf32>, tensor<8x3xf32>
}

// Every length is 3, so only the shapes and the axis tell these from a row.
// CHECK-LABEL: @not_a_row_bias
// CHECK-NOT:   fluid.fc
func.func @not_a_row_bias(%x: tensor<3x3xf32>, %vector: tensor<3xf32>, %column: tensor<3x1xf32>, %scalar: tensor<f32>, %wider: tensor<1x1x3xf32>) -> tensor<1x3x3xf32> {
  %0 = fluid.mul(%x, %x) : tensor<3x3xf32>
  // STATS-NEXT: fc-fuse.mlir:[[# @LINE + 1]]:3: the addend must be a row bias
  %1 = fluid.elementwise_add(%0, %column) : tensor<3x3xf32>
  %2 = fluid.mul(%1, %x) : tensor<3x3xf32>
  // STATS-NEXT: fc-fuse.mlir:[[# @LINE + 1]]:3: the addend must be a row bias
  %3 = fluid.elementwise_add(%2, %vector) {axis = 0} : tensor<3x3xf32>
  %4 = fluid.mul(%3, %x) : tensor<3x3xf32>
  // STATS-NEXT: fc-fuse.mlir:[[# @LINE + 1]]:3: the addend must be a row bias
  %5 = fluid.elementwise_add(%4, %x) : tensor<3x3xf32>
  %6 = fluid.mul(%5, %x) : tensor<3x3xf32>
  // STATS-NEXT: fc-fuse.mlir:[[# @LINE + 1]]:3: the addend must be a row bias
  %7 = fluid.elementwise_add(%6, %scalar) : tensor<3x3xf32>
  %8 = fluid.mul(%7, %x) : tensor<3x3xf32>
  // STATS-NEXT: fc-fuse.mlir:[[# @LINE + 1]]:3: the addend must be a row bias
  %9 = fluid.elementwise_add(%8, %wider) : tensor<1x3x3xf32>
  return %9 : tensor<1x3x3xf32>
}

// CHECK-LABEL: @not_a_plain_matrix
// CHECK-NOT:   fluid.fc
func.func @not_a_plain_matrix(%x: tensor<3x3xf32>, %cube: tensor<3x3x3xf32>, %b: tensor<3xf32>) -> (tensor<3x3xf32>, tensor<3x3x3xf32>, tensor<3x3x3xf32>) {
  %0 = fluid.matmul(%x, %x) {transpose_Y = true} : tensor<3x3xf32>
  // STATS-NEXT: neither factor may be transposed
  %1 = fluid.elementwise_add(%0, %b) : tensor<3x3xf32>
  %2 = fluid.matmul(%1, %x) {transpose_X = true} : tensor<3x3xf32>
  // STATS-NEXT: neither factor may be transposed
  %3 = fluid.elementwise_add(%2, %b) : tensor<3x3xf32>
  %4 = fluid.matmul(%x, %cube) : tensor<3x3x3xf32>
  // STATS-NEXT: the weight must be a matrix
  %5 = fluid.elementwise_add(%4, %b) : tensor<3x3x3xf32>
  %6 = fluid.mul(%x, %cube) : tensor<3x3x3xf32>
  // STATS-NEXT: the weight must be a matrix
  %7 = fluid.elementwise_add(%6, %b) : tensor<3x3x3xf32>
  return %3, %5, %7 : tensor<3x3xf32>, tensor<3x3x3xf32>, tensor<3x3x3xf32>
}

// STATS-NEXT: fc-activation: 5 applied, 2 declined
// STATS-NEXT: the result of fc has another use
// STATS-NEXT: the activation must have its default settings
