// RUN: fluid-opt %s %machine --pass=fuse,strips | filecheck %s

// Each head's scores are made 64 queries at a time.
// CHECK-LABEL: @attention
// CHECK:       kernel.contract(%q, %q) over [64, 1024, 32] {{.*}} local = array<i64: 0>, strip = [[GROUP:[0-9]+]] : i64, strips = array<i64: 2, 16>} : tensor<65536xf32>
// CHECK:       kernel.nest({{.*}} over [64, 1024] reduce [1] {{.*}} strip = [[GROUP]]
// CHECK:       kernel.contract({{.*}} over [64, 32, 1024] {{.*}} strip = [[GROUP]] {{.*}} : tensor<2x1024x32xf32>
func.func @attention(%q: tensor<2x1024x32xf32>) -> tensor<2x1024x32xf32> {
  %y = fluid.attention(%q, %q, %q) {scale = 0.5} : tensor<2x1024x32xf32>
  return %y : tensor<2x1024x32xf32>
}

// CHECK-LABEL: @needed_whole
// CHECK-NOT:   strip =
func.func @needed_whole(%q: tensor<1024x32xf32>) -> (tensor<1024xf32>, tensor<1024xf32>) {
  %s = fluid.matmul(%q, %q) {transpose_Y = true} : tensor<1024x1024xf32>
  %rows = fluid.reduce_max(%s) {dim = [1]} : tensor<1024xf32>
  %columns = fluid.reduce_max(%s) {dim = [0]} : tensor<1024xf32>
  return %rows, %columns : tensor<1024xf32>, tensor<1024xf32>
}

// A strip of one tap would write every ninth element of the result. These take all nine.
// CHECK-LABEL: @filter_gradient
// CHECK:       kernel.contract({{.*}} over [3, 3, 64, 64, 49]
func.func @filter_gradient(%x: tensor<1x9x9x512xf32>, %g: tensor<1x7x7x1x1x1x512xf32>) -> tensor<512x512x3x3xf32> {
  %windows = fluid.unfold(%x) {axes = [1, 2], sizes = [3, 3], steps = [1, 1], dilations = [1, 1]} : tensor<1x7x7x512x3x3xf32>
  %lined_up = fluid.reshape(%windows) {shape = [1, 7, 7, 512, 3, 3, 1]} : tensor<1x7x7x512x3x3x1xf32>
  %sums = fluid.contract(%lined_up, %g) {dim = [0, 1, 2]} : tensor<512x3x3x512xf32>
  %w = fluid.transpose(%sums) {axis = [3, 0, 1, 2]} : tensor<512x512x3x3xf32>
  return %w : tensor<512x512x3x3xf32>
}
