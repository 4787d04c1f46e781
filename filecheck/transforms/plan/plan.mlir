// RUN: fluid-opt %s %machine --pass=plan > %t
// RUN: filecheck %s < %t
// RUN: fluid-opt %s %machine --pass=schedule,inplace,plan | filecheck %s --check-prefix=INPLACE

// A planned function is final.
// RUN: fluid-opt %t --pass=cse,dce,fuse,pad-rows,inplace,plan | diff %t -

// CHECK-LABEL: @dead_buffers_are_reused
// CHECK-SAME:  fluid.arena_bytes = 128 : i64, fluid.peak_live_bytes = 128 : i64
// CHECK:       %a = {{.*}} places = ["arena 0"]
// CHECK:       %b = {{.*}} places = ["arena 64"]
// CHECK:       %c = {{.*}} places = ["arena 0"]
// CHECK:       %d = {{.*}} places = ["fetch 0"]

// INPLACE-LABEL:   @dead_buffers_are_reused
// INPLACE-SAME:    fluid.arena_bytes = 0 : i64
// INPLACE-COUNT-4: places = ["fetch 0"]
func.func @dead_buffers_are_reused(%x: tensor<10xf32>) -> tensor<10xf32> {
  %a = fluid.exp(%x) : tensor<10xf32>
  %b = fluid.tanh(%a) : tensor<10xf32>
  %c = fluid.abs(%b) : tensor<10xf32>
  %d = fluid.sqrt(%c) : tensor<10xf32>
  return %d : tensor<10xf32>
}

// A new value that was not computed in place is copied home at the end.
// CHECK-LABEL: @state
// CHECK:       %p1 = {{.*}} places = ["arena 0"]
// CHECK:       kernel.nest(%p1, %p) {{.*}} places = ["state 0"]

// INPLACE-LABEL: @state
// INPLACE-NEXT:  %p1 = {{.*}} places = ["state 0"]
// INPLACE-NOT:   kernel.nest
func.func @state(%p: tensor<10xf32> {fluid.persistable = "p"}) -> (tensor<10xf32> {fluid.updates = "p"}) {
  %p1 = fluid.exp(%p) : tensor<10xf32>
  return %p1 : tensor<10xf32>
}
