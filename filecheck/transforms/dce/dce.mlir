// RUN: fluid-opt %s --pass=dce | filecheck %s

// CHECK-LABEL: @main
// CHECK-NEXT:  %kept = fluid.abs(%x)
// CHECK-NEXT:  %p1 = fluid.neg(%p)
// CHECK-NEXT:  return %kept, %p1
func.func @main(%x: tensor<4xf32>, %p: tensor<4xf32> {fluid.persistable = "p"}) -> (tensor<4xf32>, tensor<4xf32> {fluid.updates = "p"}) {
  %kept = fluid.abs(%x) : tensor<4xf32>
  %a = fluid.exp(%kept) : tensor<4xf32>
  %b = fluid.tanh(%a) : tensor<4xf32>
  %p1 = fluid.neg(%p) : tensor<4xf32>
  return %kept, %p1 : tensor<4xf32>, tensor<4xf32>
}
