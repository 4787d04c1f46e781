// RUN: fluid-opt %s --pass=update-fold,optimizer-fuse | filecheck %s
// RUN: fluid-opt %s --pass=update-fold,fuse | filecheck %s --check-prefix=FUSED

// CHECK-LABEL: @folds
// CHECK-NEXT:  %dw = fluid.matmul
// CHECK-NEXT:  fluid.elementwise_mul(%lr, %dw)
// CHECK-NEXT:  %w1 = fluid.elementwise_sub(%w,
// CHECK-NEXT:  %b1 = fluid.sgd(%b, %db, %lr)

// FUSED-LABEL: @folds
// FUSED-NEXT:  %w1 = kernel.contract(%x, %dy, %lr, %w) over [4, 3, 8]
func.func @folds(%w: tensor<4x3xf32>, %x: tensor<8x4xf32>, %dy: tensor<8x3xf32>, %b: tensor<3xf32>, %db: tensor<3xf32>, %lr: tensor<f32>) -> (tensor<4x3xf32>, tensor<3xf32>) {
  %dw = fluid.matmul(%x, %dy) {transpose_X = true} : tensor<4x3xf32>
  %w1 = fluid.sgd(%w, %dw, %lr) : tensor<4x3xf32>
  %b1 = fluid.sgd(%b, %db, %lr) : tensor<3xf32>
  return %w1, %b1 : tensor<4x3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @gradient_has_another_use
// CHECK:       %w1 = fluid.sgd(%w, %dw, %lr)
func.func @gradient_has_another_use(%w: tensor<4x3xf32>, %x: tensor<8x4xf32>, %dy: tensor<8x3xf32>, %lr: tensor<f32>) -> (tensor<4x3xf32>, tensor<f32>) {
  %dw = fluid.matmul(%x, %dy) {transpose_X = true} : tensor<4x3xf32>
  %largest = fluid.reduce_max(%dw) : tensor<f32>
  %w1 = fluid.sgd(%w, %dw, %lr) : tensor<4x3xf32>
  return %w1, %largest : tensor<4x3xf32>, tensor<f32>
}
