// RUN: fluid-opt %s %machine --pass=pad-rows | filecheck %s

// The temporary's rows of 10 become 16. The result's stay as the caller expects them.
// CHECK-LABEL: @temporary
// CHECK-NEXT:  %h = kernel.contract(%x, %w) {{.*}} writes([16, 1, 0]) {{.*}} : tensor<1x8x16xf32>
// CHECK:       %y = kernel.contract(%h, %w) {{.*}} reads([16, 0, 1], [0, 1, 10]) writes([10, 1, 0]) {{.*}} : tensor<8x10xf32>
func.func @temporary(%x: tensor<8x10xf32>, %w: tensor<10x10xf32>) -> tensor<8x10xf32> {
  %h = fluid.matmul(%x, %w) : tensor<8x10xf32>
  %y = fluid.matmul(%h, %w) : tensor<8x10xf32>
  return %y : tensor<8x10xf32>
}

// CHECK-LABEL: @read_as_one_run
// CHECK-NEXT:  %h = kernel.contract({{.*}} : tensor<8x10xf32>
func.func @read_as_one_run(%x: tensor<8x10xf32>, %w: tensor<10x10xf32>) -> tensor<80xf32> {
  %h = fluid.matmul(%x, %w) : tensor<8x10xf32>
  %flat = fluid.reshape(%h) {shape = [80]} : tensor<80xf32>
  %y = fluid.exp(%flat) : tensor<80xf32>
  return %y : tensor<80xf32>
}
