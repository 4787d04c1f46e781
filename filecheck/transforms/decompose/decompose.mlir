// RUN: fluid-opt %s --pass=decompose | filecheck %s

// The parts of a composite, and of the composites inside it, share one origin.
// CHECK-LABEL: @main
// CHECK-NEXT:  %[[P:.*]] = fluid.matmul(%x, %w) {origin = "fc.0"} : tensor<?x3xf32, ["N"]>
// CHECK-NEXT:  %[[S:.*]] = fluid.elementwise_add(%[[P]], %b) {origin = "fc.0"}
// CHECK-NEXT:  %[[ZERO:.*]] = fluid.fill_constant() {value = 0
// CHECK-NEXT:  %y = fluid.elementwise_max(%[[S]], %[[ZERO]]) {origin = "fc.0"}
// CHECK-NEXT:  %z = fluid.exp(%y) :
func.func @main(%x: tensor<?x4xf32, ["N"]>, %w: tensor<4x3xf32>, %b: tensor<3xf32>) -> tensor<?x3xf32, ["N"]> {
  %y = fluid.fc(%x, %w, %b) {activation_type = "relu"} : tensor<?x3xf32, ["N"]>
  %z = fluid.exp(%y) : tensor<?x3xf32, ["N"]>
  return %z : tensor<?x3xf32, ["N"]>
}

// CHECK-LABEL: @arith_constant
// CHECK-NEXT:  %c = fluid.constant() {value = dense<[1, 2]> : tensor<2xi32>}
func.func @arith_constant() -> tensor<2xi32> {
  %c = arith.constant dense<[1, 2]> : tensor<2xi32>
  return %c : tensor<2xi32>
}
