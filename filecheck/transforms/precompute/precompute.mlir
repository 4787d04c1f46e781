// RUN: fluid-opt %s %machine --split-input-file --pass=precompute,pack-weights | filecheck %s

// A transposed factor is copied once, to a matrix that is then packed. Only the copy remains.
// CHECK-LABEL: @transposed(
// CHECK-SAME:  %x: tensor<8x10xf32>, %precomputed_0: tensor<3x10x16xf32> {fluid.persistable = "precomputed_0", fluid.panel = 16 : i64, fluid.constant = true})
// CHECK-NEXT:  kernel.contract(%x, %precomputed_0) {{.*}} reads([10, 0, 1], [0, 1, 16] panels [1, 16, 160])
// CHECK-LABEL: @transposed_once(%w: tensor<37x10xf32>) -> tensor<10x37xf32>
// CHECK-SAME:  fluid.takes = ["w"], fluid.gives = ["precomputed_0"]
func.func @transposed(%x: tensor<8x10xf32>, %w: tensor<37x10xf32> {fluid.persistable = "w", fluid.constant = true}) -> tensor<8x37xf32> {
  %y = fluid.matmul(%x, %w) {transpose_Y = true} : tensor<8x37xf32>
  return %y : tensor<8x37xf32>
}

// -----

// CHECK-LABEL: @only_what_is_constant(
// CHECK-SAME:  fluid.persistable = "c"
// CHECK-NOT:   math.exp
// CHECK:       math.tanh
// CHECK:       kernel.nest(%precomputed_0, %c)
// CHECK-LABEL: @only_what_is_constant_once(
// CHECK:       math.exp
// CHECK-NOT:   math.tanh
func.func @only_what_is_constant(%x: tensor<?x4xf32, ["N"]>,
    %c: tensor<4xf32> {fluid.persistable = "c", fluid.constant = true},
    %w: tensor<4xf32> {fluid.persistable = "w"}) -> (tensor<4xf32>, tensor<?x4xf32, ["N"]>) {
  %e = fluid.exp(%c) : tensor<4xf32>
  %t = fluid.tanh(%w) : tensor<4xf32>
  %rows = fluid.expand(%e) {shape = ["N", 4]} : tensor<?x4xf32, ["N"]>
  %named = fluid.elementwise_add(%rows, %c) : tensor<?x4xf32, ["N"]>
  return %t, %named : tensor<4xf32>, tensor<?x4xf32, ["N"]>
}

// -----

// A piece of a join stays with the other pieces, and a large broadcast is not stored.
// CHECK-LABEL: @left_in_place(
// CHECK-NOT:   _once
func.func @left_in_place(%x: tensor<512xf32>, %c: tensor<512xf32> {fluid.persistable = "c", fluid.constant = true}) -> (tensor<1024xf32>, tensor<512x512xf32>) {
  %joined = fluid.concat(%c, %x) : tensor<1024xf32>
  %column = fluid.reshape(%c) {shape = [512, 1]} : tensor<512x1xf32>
  %outer = fluid.elementwise_mul(%column, %c) : tensor<512x512xf32>
  return %joined, %outer : tensor<1024xf32>, tensor<512x512xf32>
}
