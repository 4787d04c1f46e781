// RUN: not fluid-opt %s --split-input-file 2>&1 > %t | filecheck %s
// Every piece must be refused, so nothing is printed.
// RUN: not grep func %t

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: leaves f32[4]
  %y = kernel.nest(%x) over [4] reads([1] + 1) writes([1]) : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: leaves f32[4]
  %y = kernel.nest(%x) over [4] reads([-1]) writes([1]) : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: needs loops, each of at least one step
  %y = kernel.nest(%x) over [0] reads([1]) writes([1]) : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: bad reduced loops
  %y = kernel.nest(%x) over [4] reduce [1] reads([1]) writes([1]) : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: needs a stride for each loop
  %y = kernel.nest(%x) over [4] reads([1, 1]) writes([1]) : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: needs an index map for each operand and result
  %y = kernel.nest(%x) over [4] reads() writes([1]) : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: bad panels
  %y = kernel.nest(%x) over [4] reads([1] panels [-9, 4, 4]) writes([1]) : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: its body does not match the element types
  %y = kernel.nest(%x) over [4] reads([1]) writes([1]) : tensor<4xf32> {
  ^bb0(%a: i32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: kernel.iota cannot be in a kernel's body
  %y = kernel.nest(%x) over [4] reads([1]) writes([1]) : tensor<4xf32> {
  ^bb0(%a: f32):
    %b = kernel.iota() : tensor<4xi32>
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  %y = kernel.nest(%x) over [4] reads([1]) writes([1]) : tensor<4xf32> {
  ^bb0(%a: f32):
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.reduce: gives its operand's type
    %b = kernel.reduce(%a) {by = "arith.addf"} : i32
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  %y = kernel.nest(%x) over [4] reads([1]) writes([1]) : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.join: nothing else may read its parts
  %z = kernel.join(%y, %y) : tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.join: joins the results of kernels
  %y = kernel.join(%x) : tensor<4xf32>
  return
}

// -----

func.func @main() {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.table: holds f32[2]
  %y = kernel.table() {value = dense<1.0> : tensor<2xf32>} : tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: `lanes` must be the vector loop and its lanes, but is []
  %y = kernel.nest(%x) over [4] reads([1]) writes([1]) {phase = 0} : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: `split` must be a kept loop and a granule, but is [1, 8]
  %y = kernel.nest(%x) over [4] reads([1]) writes([1]) {split = [1, 8]} : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: `inplace` must be an operand or -1 for each result
  %y = kernel.nest(%x) over [4] reads([1]) writes([1]) {inplace = [1]} : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:{{[0-9]+}}: error: kernel.nest: `places` must have one like "arena 0" for each result
  %y = kernel.nest(%x) over [4] reads([1]) writes([1]) {places = ["heap 0"]} : tensor<4xf32> {
  ^bb0(%a: f32):
    kernel.yield(%a)
  }
  return
}

// -----

func.func @main() {
  // CHECK: invalid.mlir:[[# @LINE + 1]]:3: error: {{.*}}kernel.yield
  %y = "kernel.yield"() : () -> tensor<4xf32>
  return
}
