// RUN: fluid-opt %s --cpu=avx2 --pass=tile | filecheck %s
// RUN: fluid-opt %s --cpu=avx512 --pass=tile | filecheck %s --check-prefix=AVX512

// CHECK-LABEL: @product
// CHECK-NEXT:  lanes = array<i64: 1, 8>, tile = array<i64: 6, 16>, blocks = array<i64: {{.*}}, 256>, {{.*}} wide_sums = 0

// AVX512-LABEL: @product
// AVX512-NEXT:  lanes = array<i64: 1, 16>, tile = array<i64: 6, 64>, blocks = array<i64: {{.*}}, 256>
func.func @product(%x: tensor<512x512xf32>) -> tensor<512x512xf32> {
  %y = fluid.matmul(%x, %x) : tensor<512x512xf32>
  return %y : tensor<512x512xf32>
}

// CHECK-LABEL: @loops_collapse
// CHECK-NEXT:  over [105] reads([1]) writes([1]) {{.*}} lanes = array<i64: 0, 4>
func.func @loops_collapse(%x: tensor<3x5x7xf64>) -> tensor<3x5x7xf64> {
  %y = fluid.abs(%x) : tensor<3x5x7xf64>
  return %y : tensor<3x5x7xf64>
}

// Vectors run along memory, and only a long sum pays for f64.
// CHECK-LABEL: @sums
// CHECK-NEXT:  %rows = {{.*}} over [4096, 64] reduce [1] {{.*}} lanes = array<i64: 1, 8>
// CHECK:       %columns = {{.*}} over [64, 4096] reduce [1] {{.*}} lanes = array<i64: 0, 8>
func.func @sums(%x: tensor<4096x64xf32>) -> (tensor<4096xf32>, tensor<64xf32>) {
  %rows = fluid.reduce_sum(%x) {dim = [1]} : tensor<4096xf32>
  %columns = fluid.reduce_sum(%x) {dim = [0]} : tensor<64xf32>
  return %rows, %columns : tensor<4096xf32>, tensor<64xf32>
}
