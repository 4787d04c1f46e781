// RUN: fluid-opt %s %machine --pass=pack-weights,prefetch | filecheck %s

// CHECK-LABEL: @streams_a_packed_weight
// CHECK-NEXT:  kernel.contract({{.*}} prefetch = array<i64: 1,
func.func @streams_a_packed_weight(%x: tensor<64x512xf32>, %w: tensor<512x512xf32> {fluid.persistable = "w"}) -> tensor<64x512xf32> {
  %y = fluid.matmul(%x, %w) : tensor<64x512xf32>
  return %y : tensor<64x512xf32>
}

// The last product has nothing to look ahead to.
// CHECK-LABEL: @asks_for_the_next_weight
// CHECK-NEXT:  %a = {{.*}} lookahead = array<i64: 1, {{[1-9][0-9]*}}>
// CHECK:       %b = {{.*}} lookahead = array<i64: 1, 0>
func.func @asks_for_the_next_weight(%x: tensor<64x64xf32>, %v: tensor<64x64xf32>, %w: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %a = fluid.matmul(%x, %v) : tensor<64x64xf32>
  %b = fluid.matmul(%a, %w) : tensor<64x64xf32>
  return %b : tensor<64x64xf32>
}

// CHECK-LABEL: @no_product
// CHECK-NOT:   {{prefetch|lookahead}} =
func.func @no_product(%x: tensor<512x512xf32>) -> tensor<512x512xf32> {
  %y = fluid.exp(%x) : tensor<512x512xf32>
  return %y : tensor<512x512xf32>
}
