// RUN: fluid-opt %s %machine --pass=pack-weights,plan | filecheck %s
// RUN: fluid-opt %s %machine --pass=schedule,pack-weights,plan | filecheck %s

// Scratch areas and splits that were chosen for the old layout must be chosen again.
// CHECK: panels {{.*}} scratch = array<i64: 0,
func.func @main(%x: tensor<256x512xf32>, %w: tensor<512x512xf32> {fluid.persistable = "w"}) -> tensor<256x512xf32> {
  %y = fluid.matmul(%x, %w) : tensor<256x512xf32>
  return %y : tensor<256x512xf32>
}
