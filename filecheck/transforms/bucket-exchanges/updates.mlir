// RUN: fluid-opt %s --pass=bucket-exchanges,optimizer-fuse,coalesce-state,dce | filecheck %s

// The bucket is the gradient buffer of the fused update, whose state takes the same order.
// CHECK-LABEL: @scaled
// CHECK-SAME:  fluid.members = {{..}}"b", 0 : i64], ["a", 64 : i64]]
// CHECK:       %[[BUCKET:.*]] = fluid.coalesce_tensor(%gb, %ga)
// CHECK-NEXT:  %[[SUM:.*]] = fluid.all_reduce(%[[BUCKET]])
// CHECK-NEXT:  %[[PART:.*]] = fluid.slice(%[[SUM]])
// CHECK-NEXT:  %[[MEAN:.*]] = fluid.elementwise_mul(%[[PART]], %scale) : tensor<128xf32>
// CHECK-NEXT:  fluid.sgd(%coalesced_b, %[[MEAN]], %lr)
// CHECK-NEXT:  return
func.func @scaled(%a: tensor<3xf32> {fluid.persistable = "a"}, %b: tensor<3xf32> {fluid.persistable = "b"},
                  %scale: tensor<f32>, %lr: tensor<f32>)
    -> (tensor<3xf32> {fluid.updates = "a"}, tensor<3xf32> {fluid.updates = "b"}) {
  %gb = fluid.exp(%b) : tensor<3xf32>
  %ga = fluid.exp(%a) : tensor<3xf32>
  %sa = fluid.all_reduce(%ga) : tensor<3xf32>
  %sb = fluid.all_reduce(%gb) : tensor<3xf32>
  %ma = fluid.elementwise_mul(%sa, %scale) : tensor<3xf32>
  %mb = fluid.elementwise_mul(%sb, %scale) : tensor<3xf32>
  %a1 = fluid.sgd(%a, %ma, %lr) : tensor<3xf32>
  %b1 = fluid.sgd(%b, %mb, %lr) : tensor<3xf32>
  return %a1, %b1 : tensor<3xf32>, tensor<3xf32>
}

// Two groups share one exchange, and each has a run of it.
// CHECK-LABEL: @two_rates
// CHECK-NEXT:  fluid.coalesce_tensor(%g0, %g2, %g1, %g3)
// CHECK-NEXT:  fluid.all_reduce
// CHECK-NEXT:  fluid.slice({{.*}}starts = array<i64: 0>, ends = array<i64: 128>
// CHECK-NEXT:  fluid.sgd(%coalesced_a, %{{.*}}, %fast)
// CHECK-NEXT:  fluid.slice({{.*}}starts = array<i64: 128>, ends = array<i64: 256>
// CHECK-NEXT:  fluid.sgd(%coalesced_b, %{{.*}}, %slow)
func.func @two_rates(
    %a: tensor<3xf32> {fluid.persistable = "a"}, %b: tensor<3xf32> {fluid.persistable = "b"},
    %c: tensor<3xf32> {fluid.persistable = "c"}, %d: tensor<3xf32> {fluid.persistable = "d"},
    %g0: tensor<3xf32>, %g1: tensor<3xf32>, %g2: tensor<3xf32>, %g3: tensor<3xf32>, %fast: tensor<f32>, %slow: tensor<f32>
) -> (tensor<3xf32> {fluid.updates = "a"}, tensor<3xf32> {fluid.updates = "b"},
      tensor<3xf32> {fluid.updates = "c"}, tensor<3xf32> {fluid.updates = "d"}) {
  %s0 = fluid.all_reduce(%g0) : tensor<3xf32>
  %s1 = fluid.all_reduce(%g1) : tensor<3xf32>
  %s2 = fluid.all_reduce(%g2) : tensor<3xf32>
  %s3 = fluid.all_reduce(%g3) : tensor<3xf32>
  %a1 = fluid.sgd(%a, %s0, %fast) : tensor<3xf32>
  %b1 = fluid.sgd(%b, %s1, %slow) : tensor<3xf32>
  %c1 = fluid.sgd(%c, %s2, %fast) : tensor<3xf32>
  %d1 = fluid.sgd(%d, %s3, %slow) : tensor<3xf32>
  return %a1, %b1, %c1, %d1 : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
}
