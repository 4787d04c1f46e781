// RUN: fluid-opt %s --pass=cse | filecheck %s
// RUN: fluid-opt %s --pass=lower,cse | filecheck %s --check-prefix=LOWERED

// CHECK-LABEL: @equal
// CHECK-NEXT:  %a = fluid.exp(%x)
// CHECK-NEXT:  return %a, %a
func.func @equal(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %a = fluid.exp(%x) : tensor<4xf32>
  %b = fluid.exp(%x) : tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @settings_differ
// CHECK:       return %a, %b, %zero, %negative
func.func @settings_differ(%x: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>, tensor<f32>, tensor<f32>) {
  %a = fluid.softmax(%x) {axis = 0} : tensor<4x4xf32>
  %b = fluid.softmax(%x) {axis = 1} : tensor<4x4xf32>
  %zero = fluid.fill_constant() {value = 0.0} : tensor<f32>
  %negative = fluid.fill_constant() {value = -0.0} : tensor<f32>
  return %a, %b, %zero, %negative : tensor<4x4xf32>, tensor<4x4xf32>, tensor<f32>, tensor<f32>
}

// The two copies of %x are equal kernels, but each fills a different buffer.
// LOWERED-LABEL:   @same_piece
// LOWERED-COUNT-2: kernel.nest(%x)
func.func @same_piece(%x: tensor<4xf32>, %y: tensor<4xf32>, %z: tensor<4xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %a = fluid.concat(%x, %y) : tensor<8xf32>
  %b = fluid.concat(%x, %z) : tensor<8xf32>
  return %a, %b : tensor<8xf32>, tensor<8xf32>
}
