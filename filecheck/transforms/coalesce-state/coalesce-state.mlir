// RUN: fluid-opt %s --pass=optimizer-fuse,coalesce-state,dce | filecheck %s

// CHECK-LABEL: @two_groups
// CHECK-SAME:  (%g: tensor<3xf32>, %fast: tensor<f32>, %slow: tensor<f32>, %coalesced_a: tensor<128xf32>
// CHECK-SAME:  fluid.members = {{..}}"a", 0 : i64], ["b", 64 : i64]]
// CHECK-SAME:  fluid.members = {{..}}"c", 0 : i64], ["d", 64 : i64]]
// CHECK-SAME:  -> (tensor<3xf32>, tensor<128xf32> {fluid.updates = "coalesced(a)"}, tensor<128xf32> {fluid.updates = "coalesced(c)"})
// CHECK-NEXT:  %a, %b = fluid.split_tensor(%coalesced_a)
// CHECK:       %[[AB:.*]] = fluid.sgd(%coalesced_a,
// CHECK:       %[[CD:.*]] = fluid.sgd(%coalesced_c,
// CHECK-NEXT:  return %b, %[[AB]], %[[CD]]
func.func @two_groups(
    %a: tensor<3xf32> {fluid.persistable = "a"}, %b: tensor<3xf32> {fluid.persistable = "b"},
    %c: tensor<3xf32> {fluid.persistable = "c"}, %d: tensor<3xf32> {fluid.persistable = "d"},
    %g: tensor<3xf32>, %fast: tensor<f32>, %slow: tensor<f32>
) -> (tensor<3xf32>, tensor<3xf32> {fluid.updates = "a"}, tensor<3xf32> {fluid.updates = "b"},
      tensor<3xf32> {fluid.updates = "c"}, tensor<3xf32> {fluid.updates = "d"}) {
  %a1 = fluid.sgd(%a, %g, %fast) : tensor<3xf32>
  %b1 = fluid.sgd(%b, %g, %fast) : tensor<3xf32>
  %c1 = fluid.sgd(%c, %g, %slow) : tensor<3xf32>
  %d1 = fluid.sgd(%d, %g, %slow) : tensor<3xf32>
  return %b, %a1, %b1, %c1, %d1 : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @one_is_a_feed
// CHECK-NEXT:  fluid.coalesce_tensor(%a, %b)
func.func @one_is_a_feed(%a: tensor<3xf32> {fluid.persistable = "a"}, %b: tensor<3xf32>, %g: tensor<3xf32>, %lr: tensor<f32>) -> (tensor<3xf32>, tensor<3xf32> {fluid.updates = "a"}) {
  %a1 = fluid.sgd(%a, %g, %lr) : tensor<3xf32>
  %b1 = fluid.sgd(%b, %g, %lr) : tensor<3xf32>
  return %b1, %a1 : tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @new_values_are_swapped
// CHECK-NEXT:  fluid.coalesce_tensor(%a, %b)
func.func @new_values_are_swapped(%a: tensor<3xf32> {fluid.persistable = "a"}, %b: tensor<3xf32> {fluid.persistable = "b"}, %g: tensor<3xf32>, %lr: tensor<f32>)
    -> (tensor<3xf32> {fluid.updates = "a"}, tensor<3xf32> {fluid.updates = "b"}) {
  %a1 = fluid.sgd(%a, %g, %lr) : tensor<3xf32>
  %b1 = fluid.sgd(%b, %g, %lr) : tensor<3xf32>
  return %b1, %a1 : tensor<3xf32>, tensor<3xf32>
}
