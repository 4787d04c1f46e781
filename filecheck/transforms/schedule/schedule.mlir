// RUN: fluid-opt %s %machine --pass=schedule | filecheck %s
// RUN: fluid-opt %s --cpu=avx2 --threads=1 --pass=schedule | filecheck %s --check-prefix=ALONE

// ALONE-NOT: split =

// Each thread carries its rows through both layers, but a sum down the columns needs them all.
// CHECK-LABEL: @layers
// CHECK-NEXT:  %a = {{.*}} split = array<i64: 0, [[ROWS:[0-9]+]]>, phase = 0
// CHECK:       %b = {{.*}} split = array<i64: 0, [[ROWS]]>, phase = 0
// CHECK:       %c = {{.*}} phase = 1
func.func @layers(%x: tensor<64x64xf32>, %w: tensor<64x64xf32>) -> tensor<64xf32> {
  %a = fluid.matmul(%x, %w) : tensor<64x64xf32>
  %b = fluid.matmul(%a, %w) : tensor<64x64xf32>
  %c = fluid.reduce_sum(%b) {dim = [0]} : tensor<64xf32>
  return %c : tensor<64xf32>
}

// CHECK-LABEL: @too_small_or_one_sum
// CHECK-NOT:   split =
func.func @too_small_or_one_sum(%small: tensor<8x8xf32>, %long: tensor<1000000xf32>) -> (tensor<8x8xf32>, tensor<f32>) {
  %a = fluid.matmul(%small, %small) : tensor<8x8xf32>
  %b = fluid.reduce_sum(%long) : tensor<f32>
  return %a, %b : tensor<8x8xf32>, tensor<f32>
}

// CHECK-LABEL: @state_is_written_last
// CHECK:       %y = kernel.nest(%p)
// CHECK:       kernel.check
// CHECK:       %p1 = kernel.nest(%p)
func.func @state_is_written_last(%p: tensor<4xf32> {fluid.persistable = "p"}, %bad: tensor<i1>) -> (tensor<4xf32>, tensor<4xf32> {fluid.updates = "p"}) {
  %p1 = fluid.abs(%p) : tensor<4xf32>
  %y = fluid.exp(%p) : tensor<4xf32>
  %checked = fluid.require(%y, %bad) {message = "bad"} : tensor<4xf32>
  return %y, %p1 : tensor<4xf32>, tensor<4xf32>
}
