// RUN: fluid-opt %s %machine '--pass=inplace{skip=a},schedule,inplace,plan' | filecheck %s

// The skip set outlasts lowering, and no later buffer takes a pinned one's place.
// CHECK:     fluid.skip = "a"
// CHECK:     %a = {{.*}} places = ["arena 0"]
// CHECK-NOT: places = ["arena 0"]
func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = fluid.exp(%x) : tensor<4x4xf32>
  %b = fluid.tanh(%a) : tensor<4x4xf32>
  %c = fluid.matmul(%b, %b) : tensor<4x4xf32>
  %d = fluid.matmul(%c, %c) : tensor<4x4xf32>
  return %d : tensor<4x4xf32>
}
