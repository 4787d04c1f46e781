// RUN: fluid-opt %s --pass=optimizer-fuse --stats 2> %t | filecheck %s
// RUN: filecheck %s --check-prefix=STATS < %t

// STATS: optimizer-fuse: 9 applied, 13 declined

// CHECK-LABEL: @sgd
// CHECK-NEXT:  %[[P:.*]] = fluid.coalesce_tensor(%p, %q) {align = 64 : i64} : tensor<128xf32>
// CHECK-NEXT:  %[[G:.*]] = fluid.coalesce_tensor(%g, %h) {align = 64 : i64} : tensor<128xf32>
// CHECK-NEXT:  %[[NEW:.*]] = fluid.sgd(%[[P]], %[[G]], %lr) : tensor<128xf32>
// CHECK-NEXT:  %p1, %q1 = fluid.split_tensor(%[[NEW]]) {{.*}} : tensor<4x3xf32>, tensor<3xf32>
// CHECK-NEXT:  return %p1, %q1
func.func @sgd(%p: tensor<4x3xf32>, %g: tensor<4x3xf32>, %q: tensor<3xf32>, %h: tensor<3xf32>, %lr: tensor<f32>) -> (tensor<4x3xf32>, tensor<3xf32>) {
  %p1 = fluid.sgd(%p, %g, %lr) : tensor<4x3xf32>
  %q1 = fluid.sgd(%q, %h, %lr) : tensor<3xf32>
  return %p1, %q1 : tensor<4x3xf32>, tensor<3xf32>
}

// A default that is spelt out is still the same setting.
// CHECK-LABEL: @momentum
// CHECK-NEXT:  %[[P:.*]] = fluid.coalesce_tensor(%p, %q)
// CHECK-NEXT:  %[[G:.*]] = fluid.coalesce_tensor(%g, %g)
// CHECK-NEXT:  %[[V:.*]] = fluid.coalesce_tensor(%u, %v)
// CHECK-NEXT:  %[[P1:.*]], %[[V1:.*]] = fluid.momentum(%[[P]], %[[G]], %[[V]], %lr) {mu = 5.000000e-01 : f64}
// CHECK-NEXT:  %p1, %q1 = fluid.split_tensor(%[[P1]])
// CHECK-NEXT:  %u1, %v1 = fluid.split_tensor(%[[V1]])
func.func @momentum(%p: tensor<3xf32>, %q: tensor<3xf32>, %g: tensor<3xf32>, %u: tensor<3xf32>, %v: tensor<3xf32>, %lr: tensor<f32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %p1, %u1 = fluid.momentum(%p, %g, %u, %lr) {mu = 0.5} : tensor<3xf32>, tensor<3xf32>
  %q1, %v1 = fluid.momentum(%q, %g, %v, %lr) {mu = 0.5, use_nesterov = false} : tensor<3xf32>, tensor<3xf32>
  return %p1, %v1 : tensor<3xf32>, tensor<3xf32>
}

// Each parameter keeps its own beta powers, since they may have taken different numbers of steps.
// CHECK-LABEL: @adam(
// CHECK-NEXT:  %[[P:.*]] = fluid.coalesce_tensor(%p, %q) {align = 64 : i64} : tensor<192xf32>
// CHECK-NEXT:  %[[G:.*]] = fluid.coalesce_tensor(%g, %h)
// CHECK-NEXT:  %[[M:.*]] = fluid.coalesce_tensor(%pm, %qm)
// CHECK-NEXT:  %[[V:.*]] = fluid.coalesce_tensor(%pv, %qv)
// CHECK-NEXT:  %[[B1:.*]] = fluid.coalesce_tensor(%pb1, %qb1) {align = 1 : i64} : tensor<2xf64>
// CHECK-NEXT:  %[[B2:.*]] = fluid.coalesce_tensor(%pb2, %qb2) {align = 1 : i64} : tensor<2xf64>
// CHECK-NEXT:  = fluid.adam(%[[P]], %[[G]], %lr, %[[M]], %[[V]], %[[B1]], %[[B2]]) {beta1 = 5.000000e-01 : f64, sections = array<i64: 64, 128>}
// CHECK-NEXT:  %p1, %q1 = fluid.split_tensor
// CHECK-NEXT:  %pm1, %qm1 = fluid.split_tensor
// CHECK-NEXT:  %pv1, %qv1 = fluid.split_tensor
// CHECK-NEXT:  %pc1, %qc1 = fluid.split_tensor({{.*}} : tensor<f64>, tensor<f64>
// CHECK-NEXT:  %pc2, %qc2 = fluid.split_tensor
// CHECK-NEXT:  return %p1, %q1, %pc1, %qc2
func.func @adam(%lr: tensor<f32>,
    %p: tensor<3xf32>, %g: tensor<3xf32>, %pm: tensor<3xf32>, %pv: tensor<3xf32>, %pb1: tensor<f64>, %pb2: tensor<f64>,
    %q: tensor<70xf32>, %h: tensor<70xf32>, %qm: tensor<70xf32>, %qv: tensor<70xf32>, %qb1: tensor<f64>, %qb2: tensor<f64>
) -> (tensor<3xf32>, tensor<70xf32>, tensor<f64>, tensor<f64>) {
  %p1, %pm1, %pv1, %pc1, %pc2 = fluid.adam(%p, %g, %lr, %pm, %pv, %pb1, %pb2) {beta1 = 0.5}
      : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<f64>, tensor<f64>
  %q1, %qm1, %qv1, %qc1, %qc2 = fluid.adam(%q, %h, %lr, %qm, %qv, %qb1, %qb2) {beta1 = 0.5}
      : tensor<70xf32>, tensor<70xf32>, tensor<70xf32>, tensor<f64>, tensor<f64>
  return %p1, %q1, %pc1, %qc2 : tensor<3xf32>, tensor<70xf32>, tensor<f64>, tensor<f64>
}

// CHECK-LABEL: @adamw(
// CHECK-NEXT:  %[[P:.*]] = fluid.coalesce_tensor(%p, %q) {align = 64 : i64} : tensor<192xf32>
// CHECK-NEXT:  %[[G:.*]] = fluid.coalesce_tensor(%g, %h)
// CHECK-NEXT:  %[[M:.*]] = fluid.coalesce_tensor(%pm, %qm)
// CHECK-NEXT:  %[[V:.*]] = fluid.coalesce_tensor(%pv, %qv)
// CHECK-NEXT:  %[[B1:.*]] = fluid.coalesce_tensor(%pb1, %qb1) {align = 1 : i64} : tensor<2xf64>
// CHECK-NEXT:  %[[B2:.*]] = fluid.coalesce_tensor(%pb2, %qb2) {align = 1 : i64} : tensor<2xf64>
// CHECK-NEXT:  = fluid.adamw(%[[P]], %[[G]], %lr, %[[M]], %[[V]], %[[B1]], %[[B2]]) {with_decay = true, sections = array<i64: 64, 128>}
// CHECK-NEXT:  %p1, %q1 = fluid.split_tensor
// CHECK-NEXT:  %pm1, %qm1 = fluid.split_tensor
// CHECK-NEXT:  %pv1, %qv1 = fluid.split_tensor
// CHECK-NEXT:  %pc1, %qc1 = fluid.split_tensor({{.*}} : tensor<f64>, tensor<f64>
// CHECK-NEXT:  %pc2, %qc2 = fluid.split_tensor
// CHECK-NEXT:  return %p1, %q1, %pc1, %qc2
func.func @adamw(%lr: tensor<f32>,
    %p: tensor<3xf32>, %g: tensor<3xf32>, %pm: tensor<3xf32>, %pv: tensor<3xf32>, %pb1: tensor<f64>, %pb2: tensor<f64>,
    %q: tensor<70xf32>, %h: tensor<70xf32>, %qm: tensor<70xf32>, %qv: tensor<70xf32>, %qb1: tensor<f64>, %qb2: tensor<f64>
) -> (tensor<3xf32>, tensor<70xf32>, tensor<f64>, tensor<f64>) {
  %p1, %pm1, %pv1, %pc1, %pc2 = fluid.adamw(%p, %g, %lr, %pm, %pv, %pb1, %pb2) {with_decay = true}
      : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<f64>, tensor<f64>
  %q1, %qm1, %qv1, %qc1, %qc2 = fluid.adamw(%q, %h, %lr, %qm, %qv, %qb1, %qb2) {with_decay = true}
      : tensor<70xf32>, tensor<70xf32>, tensor<70xf32>, tensor<f64>, tensor<f64>
  return %p1, %q1, %pc1, %qc2 : tensor<3xf32>, tensor<70xf32>, tensor<f64>, tensor<f64>
}

// CHECK-LABEL: @a_group_for_each_rate
// CHECK:       %[[AC:.*]] = fluid.coalesce_tensor(%a, %c)
// CHECK:       fluid.sgd(%[[AC]], {{.*}}, %fast)
// CHECK:       %[[BD:.*]] = fluid.coalesce_tensor(%b, %d)
// CHECK:       fluid.sgd(%[[BD]], {{.*}}, %slow)
// CHECK-NOT:   fluid.sgd
func.func @a_group_for_each_rate(%a: tensor<3xf32>, %b: tensor<3xf32>, %c: tensor<3xf32>, %d: tensor<3xf32>, %g: tensor<3xf32>, %fast: tensor<f32>, %slow: tensor<f32>) -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) {
  %a1 = fluid.sgd(%a, %g, %fast) : tensor<3xf32>
  %b1 = fluid.sgd(%b, %g, %slow) : tensor<3xf32>
  %c1 = fluid.sgd(%c, %g, %fast) : tensor<3xf32>
  %d1 = fluid.sgd(%d, %g, %slow) : tensor<3xf32>
  return %a1, %b1, %c1, %d1 : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
}

// The update of %a moves down to the gradient of %b, and its reader moves with it.
// CHECK-LABEL: @reader_in_between
// CHECK:       %h = fluid.exp(%g)
// CHECK:       %a1, %b1 = fluid.split_tensor
// CHECK-NEXT:  %y = fluid.tanh(%a1)
func.func @reader_in_between(%a: tensor<3xf32>, %b: tensor<3xf32>, %g: tensor<3xf32>, %lr: tensor<f32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %a1 = fluid.sgd(%a, %g, %lr) : tensor<3xf32>
  %y = fluid.tanh(%a1) : tensor<3xf32>
  %h = fluid.exp(%g) : tensor<3xf32>
  %b1 = fluid.sgd(%b, %h, %lr) : tensor<3xf32>
  return %y, %b1 : tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @two_steps
// CHECK:       fluid.coalesce_tensor(%a, %b)
// CHECK:       fluid.coalesce_tensor(%a1, %b1)
func.func @two_steps(%a: tensor<3xf32>, %b: tensor<3xf32>, %g: tensor<3xf32>, %lr: tensor<f32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %a1 = fluid.sgd(%a, %g, %lr) : tensor<3xf32>
  %a2 = fluid.sgd(%a1, %g, %lr) : tensor<3xf32>
  %b1 = fluid.sgd(%b, %g, %lr) : tensor<3xf32>
  %b2 = fluid.sgd(%b1, %g, %lr) : tensor<3xf32>
  return %a2, %b2 : tensor<3xf32>, tensor<3xf32>
}

// Nothing below here may fuse.

// CHECK-LABEL: @unlike
// CHECK-NOT:   coalesce_tensor
func.func @unlike(%p: tensor<3xf32>, %g: tensor<3xf32>, %wide: tensor<3xf64>, %lr: tensor<f32>) -> tensor<3xf32> {
  %0 = fluid.sgd(%p, %g, %lr) : tensor<3xf32>
  %1 = fluid.sgd(%wide, %wide, %lr) : tensor<3xf64>
  %2:2 = fluid.momentum(%p, %g, %g, %lr) {mu = 0.5} : tensor<3xf32>, tensor<3xf32>
  %3:2 = fluid.momentum(%p, %g, %g, %lr) {mu = 0.9} : tensor<3xf32>, tensor<3xf32>
  %4:2 = fluid.momentum(%p, %g, %g, %lr) {mu = 0.9, use_nesterov = true} : tensor<3xf32>, tensor<3xf32>
  // STATS-COUNT-5: no other op is alike
  return %0 : tensor<3xf32>
}

// CHECK-LABEL: @through_a_gradient
// CHECK-NOT:   coalesce_tensor
func.func @through_a_gradient(%a: tensor<3xf32>, %b: tensor<3xf32>, %g: tensor<3xf32>, %lr: tensor<f32>) -> tensor<3xf32> {
  %a1 = fluid.sgd(%a, %g, %lr) : tensor<3xf32>
  %h = fluid.exp(%a1) : tensor<3xf32>
  %b1 = fluid.sgd(%b, %h, %lr) : tensor<3xf32>
  // STATS-COUNT-2: a dependence separates it from its like
  return %b1 : tensor<3xf32>
}

// Either pair could fuse alone, but the two fused ops would each need the other.
// CHECK-LABEL: @crossed_groups
// CHECK-NOT:   coalesce_tensor
func.func @crossed_groups(%a: tensor<3xf32>, %b: tensor<3xf32>, %c: tensor<3xf32>, %d: tensor<3xf32>, %g: tensor<3xf32>, %fast: tensor<f32>, %slow: tensor<f32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %a1 = fluid.sgd(%a, %g, %fast) : tensor<3xf32>
  %b1 = fluid.sgd(%b, %g, %slow) : tensor<3xf32>
  %c1 = fluid.sgd(%c, %b1, %fast) : tensor<3xf32>
  %d1 = fluid.sgd(%d, %a1, %slow) : tensor<3xf32>
  // STATS-COUNT-4: a dependence separates it from its like
  return %c1, %d1 : tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @cannot_be_coalesced
// CHECK-NOT:   coalesce_tensor
func.func @cannot_be_coalesced(%pinned: tensor<3xf32> {fluid.persistable = "p", fluid.keeps = "place"}, %g: tensor<3xf32>, %named: tensor<?xf32, ["N"]>, %lr: tensor<f32>) -> tensor<3xf32> {
  // STATS: optimizer-fuse.mlir:[[# @LINE + 1]]:3: its storage must be free to move
  %0 = fluid.sgd(%pinned, %g, %lr) : tensor<3xf32>
  // STATS-NEXT: the update must be of one parameter, of a fixed size
  %1 = fluid.sgd(%named, %named, %lr) : tensor<?xf32, ["N"]>
  return %0 : tensor<3xf32>
}
