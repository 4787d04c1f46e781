// RUN: fluid-opt %s --gpu --pass=schedule | filecheck %s

// The same blocks carry their rows through both layers. An unrelated kernel shares the launch on
// blocks of its own, and a sum down the columns waits for the next launch.
// CHECK-LABEL: @layers
// CHECK-NEXT:  %a = {{.*}} split = array<i64: 0, 4>, team = 0 : i64, phase = 0
// CHECK:       %b = {{.*}} split = array<i64: 0, 4>, team = 0 : i64, phase = 0
// CHECK:       %d = {{.*}} team = 16 : i64, phase = 0
// CHECK:       %c = {{.*}} team = 0 : i64, phase = 1
func.func @layers(%x: tensor<64x64xf32>, %w: tensor<64x64xf32>) -> (tensor<64xf32>, tensor<64x64xf32>) {
  %a = fluid.matmul(%x, %w) : tensor<64x64xf32>
  %b = fluid.matmul(%a, %w) : tensor<64x64xf32>
  %c = fluid.reduce_sum(%b) {dim = [0]} : tensor<64xf32>
  %d = fluid.exp(%w) : tensor<64x64xf32>
  return %c, %d : tensor<64xf32>, tensor<64x64xf32>
}

// A large weight is tiled across blocks, so the next layer needs a launch.
// CHECK-LABEL: @large_weight
// CHECK-NEXT:  %a = {{.*}} split = array<i64: 0, 16, 1, 16>, team = 0 : i64, phase = 0
// CHECK:       %b = {{.*}} phase = 1
func.func @large_weight(%x: tensor<64x256xf32>, %w: tensor<256x256xf32>) -> tensor<64x256xf32> {
  %a = fluid.matmul(%x, %w) : tensor<64x256xf32>
  %b = fluid.matmul(%a, %w) : tensor<64x256xf32>
  return %b : tensor<64x256xf32>
}
