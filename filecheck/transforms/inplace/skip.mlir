// RUN: fluid-opt %s '--pass=inplace{skip=b}' | filecheck %s
// RUN: not fluid-opt %s '--pass=inplace{skip=b,z}' 2>&1 | filecheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: inplace: the skip set names %z, which does not exist

// A pinned value has a buffer to itself: it takes none, and none takes its own.
// CHECK:      %b = fluid.relu(%a) :
// CHECK-NEXT: %c = fluid.tanh(%b) :
// CHECK-NEXT: %d = fluid.abs(%c) {inplace = array<i64: 0>}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = fluid.exp(%x) : tensor<4xf32>
  %b = fluid.relu(%a) : tensor<4xf32>
  %c = fluid.tanh(%b) : tensor<4xf32>
  %d = fluid.abs(%c) : tensor<4xf32>
  return %d : tensor<4xf32>
}
