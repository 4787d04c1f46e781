// RUN: not fluid-opt %s --split-input-file 2>&1 > %t | filecheck %s
// Every piece must be refused, so nothing is printed.
// RUN: not grep func %t

func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: matmul: cannot multiply f32[2, 3] by f32[2, 3]: 3 is not 2
  %y = fluid.matmul(%x, %x) : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: relu: gives f32[2, 3], but is typed as f32[3, 2]
  %y = fluid.relu(%x) : tensor<3x2xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %b: tensor<2xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: elementwise_add: shapes [2, 3] and [2] do not broadcast
  %y = fluid.elementwise_add(%x, %b) : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %b: tensor<3xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: elementwise_add: axis -2 does not line [3] up with [2, 3]
  %y = fluid.elementwise_add(%x, %b) {axis = -2} : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<3xf32>, %b: tensor<3xi32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: elementwise_add: element types differ: f32[3], i32[3]
  %y = fluid.elementwise_add(%x, %b) : tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<3xi32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: exp: expected float elements, but found i32[3]
  %y = fluid.exp(%x) : tensor<3xi32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: softmax: {{.*}}axis 2 is out of range for rank 2
  %y = fluid.softmax(%x) {axis = 2} : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: softmax: unknown property 'axes'; it has axis
  %y = fluid.softmax(%x) {axes = 1} : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: softmax: axis: expected an integer, but found "last"
  %y = "fluid.softmax"(%x) <{axis = "last"}> : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: mul: missing a required argument: 'y'
  %y = fluid.mul(%x) : tensor<2x3xf32>
  return
}

// -----

func.func @main(%p: tensor<3xf32>, %lr: tensor<f32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: momentum: missing a required {{.*}}argument: 'mu'
  %q, %v = fluid.momentum(%p, %p, %p, %lr) : tensor<3xf32>, tensor<3xf32>
  return
}

// -----

func.func @main(%p: tensor<3xf32>, %g: tensor<4xf32>, %lr: tensor<f32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: sgd: f32[4] does not match the parameter, f32[3]
  %q = fluid.sgd(%p, %g, %lr) : tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<3x3xf32>, %b: tensor<3x1xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: fc: expected a [K, N] weight and an [N] or [1, N] bias
  %y = fluid.fc(%x, %x, %b) : tensor<3x3xf32>
  return
}

// -----

func.func @main(%x: tensor<?xf32, ["N"]>, %y: tensor<?xf32, ["M"]>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: elementwise_add: shapes [N] and [M] do not broadcast
  %z = fluid.elementwise_add(%x, %y) : tensor<?xf32, ["N"]>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: %z is not defined here
  %y = fluid.relu(%z) : tensor<2x3xf32>
  %z = fluid.relu(%x) : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: %z is not defined here
  %y = "fluid.relu"(%z) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %z = fluid.relu(%x) : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: fluid.relu reads its own result
  %y = "fluid.relu"(%y) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}fluid.rleu
  %y = fluid.rleu(%x) : tensor<2x3xf32>
  return
}

// -----

// CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: tensor<?x4xf32> must name each `?`
func.func @main(%x: tensor<?x4xf32>) {
  return
}

// -----

// CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: elements are f32, f64, i32, i64 or i1, not f16
func.func @main(%x: tensor<4xf16>) {
  return
}

// -----

// CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: expected a ranked tensor, but found f32
func.func @main(%x: f32) {
  return
}

// -----

// CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: each persistable needs a name of its own, but found 'w'
func.func @main(%a: tensor<3xf32> {fluid.persistable = "w"}, %b: tensor<3xf32> {fluid.persistable = "w"}) {
  return
}

// -----

// CHECK: invalid.mlir:[[# @LINE + 1]]:1: error: persistable 'w' is f32[3], but its new value is f32[4]
func.func @main(%w: tensor<3xf32> {fluid.persistable = "w"}, %x: tensor<4xf32>) -> (tensor<4xf32> {fluid.updates = "w"}) {
  return %x : tensor<4xf32>
}

// -----

"func.func"() <{sym_name = "main"}> ({
  // CHECK: invalid.mlir:[[# @LINE + 1]]:3: error: the function around this op has no function_type
  "func.return"() : () -> ()
}) : () -> ()
