// Stock xdsl-opt finds the dialect and its passes.
// RUN: xdsl-opt %s -p fc-fuse,cse | filecheck %s
// RUN: xdsl-opt %s -p fc-fuse,plan | xdsl-opt | filecheck %s --check-prefix=PLANNED

// PLANNED: fluid.arena_bytes
// PLANNED: kernel.contract

// CHECK: %y = fluid.fc(%x, %w, %b)
func.func @main(%x: tensor<8x4xf32>, %w: tensor<4x3xf32>, %b: tensor<3xf32>) -> tensor<8x3xf32> {
  %p = fluid.mul(%x, %w) : tensor<8x3xf32>
  %y = fluid.elementwise_add(%p, %b) : tensor<8x3xf32>
  return %y : tensor<8x3xf32>
}
