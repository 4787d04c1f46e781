// RUN: fluid-opt %s --pass=fuse | filecheck %s
// RUN: fluid-opt %s '--pass=fuse{general=false}' | filecheck %s --check-prefix=COMPOSITES

// CHECK-LABEL: @chain
// CHECK-NEXT:  %a, %c = kernel.nest(%x) over [8, 4] reads([4, 1]) writes([4, 1], [4, 1])
// CHECK-NOT:   kernel.nest

// COMPOSITES-LABEL:   @chain
// COMPOSITES-COUNT-3: kernel.nest
func.func @chain(%x: tensor<8x4xf32>) -> (tensor<8x4xf32>, tensor<8x4xf32>) {
  %a = fluid.exp(%x) : tensor<8x4xf32>
  %b = fluid.tanh(%a) : tensor<8x4xf32>
  %c = fluid.elementwise_add(%b, %x) : tensor<8x4xf32>
  return %a, %c : tensor<8x4xf32>, tensor<8x4xf32>
}

// CHECK-LABEL: @stages
// CHECK-NEXT:  %y = kernel.nest(%x) over [8, 4] reduce [1] reads([4, 1]) writes([4, 1])
// CHECK:       {by = "arith.maximumf"}
// CHECK:       {by = "arith.addf"}
// CHECK-NOT:   kernel.nest

// COMPOSITES-LABEL: @stages
// COMPOSITES-NEXT:  %y = kernel.nest(%x)
func.func @stages(%x: tensor<8x4xf32>) -> tensor<8x4xf32> {
  %y = fluid.softmax(%x) : tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// A factor is read many times, so it is computed once, outside the product.
// CHECK-LABEL: @epilogue
// CHECK-NEXT:  %a = kernel.nest(%x)
// CHECK:       %y = kernel.contract(%a, %w, %b) over [8, 3, 4] reduce [2] reads([4, 0, 1], [0, 1, 3], [0, 1, 0])
// CHECK:       math.tanh
// CHECK-NOT:   kernel.nest
func.func @epilogue(%x: tensor<8x4xf32>, %w: tensor<4x3xf32>, %b: tensor<3xf32>) -> tensor<8x3xf32> {
  %a = fluid.exp(%x) : tensor<8x4xf32>
  %p = fluid.matmul(%a, %w) : tensor<8x3xf32>
  %s = fluid.elementwise_add(%p, %b) : tensor<8x3xf32>
  %y = fluid.tanh(%s) : tensor<8x3xf32>
  return %y : tensor<8x3xf32>
}

// CHECK-LABEL: @into_a_concatenation
// CHECK-NEXT:  kernel.nest(%x) over [4] reads([1]) writes([1] + 4)
// CHECK-NEXT:  ^bb0
// CHECK-NEXT:  math.exp
func.func @into_a_concatenation(%x: tensor<4xf32>) -> tensor<8xf32> {
  %none = fluid.empty() {shape = [4]} : tensor<4xf32>
  %a = fluid.exp(%x) : tensor<4xf32>
  %y = fluid.concat(%none, %a) : tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: @read_at_another_point
// CHECK-NEXT:  %a = kernel.nest(%x)
// CHECK:       %y = kernel.nest(%a, %a) over [4, 4] reads([4, 1], [1, 4])
func.func @read_at_another_point(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = fluid.exp(%x) : tensor<4x4xf32>
  %t = fluid.transpose(%a) {axis = [1, 0]} : tensor<4x4xf32>
  %y = fluid.elementwise_add(%a, %t) : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// Merging %a with %y would put the product both before and after them.
// CHECK-LABEL: @no_cycle
// CHECK-NEXT:  %a = kernel.nest(%x)
// CHECK:       %y = kernel.contract(%a, %x, %a)
func.func @no_cycle(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = fluid.exp(%x) : tensor<4x4xf32>
  %p = fluid.matmul(%a, %x) : tensor<4x4xf32>
  %y = fluid.elementwise_add(%a, %p) : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// As in a norm's gradient, sums that read one value share a pass over it.
// CHECK-LABEL: @sibling_sums
// CHECK-NEXT:  %scale, %bias = kernel.nest(%g, %x) over [8, 4] reduce [0]
func.func @sibling_sums(%x: tensor<8x4xf32>, %g: tensor<8x4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %weighed = fluid.elementwise_mul(%g, %x) : tensor<8x4xf32>
  %scale = fluid.reduce_sum(%weighed) {dim = [0]} : tensor<4xf32>
  %bias = fluid.reduce_sum(%g) {dim = [0]} : tensor<4xf32>
  return %scale, %bias : tensor<4xf32>, tensor<4xf32>
}

// Each reader subtracts the mean again, so the difference is never stored.
// CHECK-LABEL: @centred_twice
// CHECK-NEXT:  %a = kernel.nest(%x, %mean)
// CHECK:       %weighed = kernel.contract(%a, %x, %x, %mean)
func.func @centred_twice(%x: tensor<4x4xf32>, %mean: tensor<4xf32>) -> tensor<4x4xf32> {
  %centred = fluid.elementwise_sub(%x, %mean) : tensor<4x4xf32>
  %a = fluid.exp(%centred) : tensor<4x4xf32>
  %p = fluid.matmul(%a, %x) : tensor<4x4xf32>
  %weighed = fluid.elementwise_mul(%centred, %p) : tensor<4x4xf32>
  %b = fluid.softmax(%weighed) : tensor<4x4xf32>
  return %b : tensor<4x4xf32>
}
