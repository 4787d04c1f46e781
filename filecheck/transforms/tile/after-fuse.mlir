// RUN: fluid-opt %s --cpu=avx2 --pass=fuse,tile | filecheck %s

// CHECK-LABEL: @short_rows
// CHECK:       over [100, 64] reduce [1] {{.*}} row_block = 8
func.func @short_rows(%x: tensor<100x64xf32>) -> tensor<100x64xf32> {
  %y = fluid.softmax(%x) : tensor<100x64xf32>
  return %y : tensor<100x64xf32>
}

// The rows above and below a low image are skipped, so only its sides get zeros.
// CHECK-LABEL: @low_image
// CHECK:       kernel.join(%{{[^,]*}}, %{{[^,]*}}, %{{[^,]*}})
// CHECK:       kernel.contract{{.*}} unfilled
func.func @low_image(%x: tensor<1x2x40x16xf32>, %w: tensor<16x1x5x5xf32>) -> tensor<1x16x2x40xf32> {
  %t = fluid.transpose(%x) {axis = [0, 3, 1, 2]} : tensor<1x16x2x40xf32>
  %y = fluid.conv2d(%t, %w) {paddings = [2, 2], groups = 16} : tensor<1x16x2x40xf32>
  return %y : tensor<1x16x2x40xf32>
}
