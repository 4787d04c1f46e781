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

// CHECK-LABEL: @columns
// CHECK:       over [200, 100] reduce [1] {{.*}} column_block = 200
func.func @columns(%x: tensor<100x200xf32>) -> tensor<200xf32> {
  %y = fluid.reduce_sum(%x) {dim = [0]} : tensor<200xf32>
  return %y : tensor<200xf32>
}

// A large transpose is no epilogue.
// CHECK-LABEL: @turned
// CHECK:       kernel.contract
// CHECK:       kernel.nest{{.*}} over [200, 200] reads([1, 200]) writes([200, 1]) {{.*}} squares
func.func @turned(%x: tensor<200x200xf32>) -> tensor<200x200xf32> {
  %p = fluid.matmul(%x, %x) : tensor<200x200xf32>
  %y = fluid.transpose(%p) {axis = [1, 0]} : tensor<200x200xf32>
  return %y : tensor<200x200xf32>
}
