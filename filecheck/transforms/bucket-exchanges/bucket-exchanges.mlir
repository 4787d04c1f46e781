// RUN: fluid-opt %s --pass='bucket-exchanges{bytes=1024}' | filecheck %s
// RUN: fluid-opt %s --pass='bucket-exchanges{bytes=1024}',constant-fold,cse,bucket-exchanges | filecheck %s --check-prefix=KEPT

// The order is that of the operands, and not that of the sums.
// CHECK-LABEL: @as_they_become_ready
// CHECK:       %[[FIRST:.*]] = fluid.coalesce_tensor(%c, %b) {align = 64 : i64}
// CHECK-NEXT:  %[[SUM:.*]] = fluid.all_reduce(%[[FIRST]]) {label = "c: f32[100]\0Ab: f32[100]", bucket = 0 : i64} : tensor<256xf32>
// CHECK-DAG:   %sc, %sb = fluid.split_tensor(%[[SUM]])
// CHECK-DAG:   %sa = fluid.all_reduce(%a) {label = "a: f32[100]", bucket = 1 : i64}
// CHECK:       return %sa, %sb, %sc
func.func @as_they_become_ready(%x: tensor<100xf32>) -> (tensor<100xf32>, tensor<100xf32>, tensor<100xf32>) {
  %c = fluid.exp(%x) : tensor<100xf32>
  %b = fluid.exp(%c) : tensor<100xf32>
  %a = fluid.exp(%b) : tensor<100xf32>
  %sa = fluid.all_reduce(%a) {label = "a"} : tensor<100xf32>
  %sb = fluid.all_reduce(%b) {label = "b"} : tensor<100xf32>
  %sc = fluid.all_reduce(%c) {label = "c"} : tensor<100xf32>
  return %sa, %sb, %sc : tensor<100xf32>, tensor<100xf32>, tensor<100xf32>
}

// CHECK-LABEL: @one_needs_the_other
// CHECK-NEXT:  %first = fluid.all_reduce(%x) {{.*}}bucket = 0
// CHECK-NEXT:  %second = fluid.all_reduce(%first) {{.*}}bucket = 1
func.func @one_needs_the_other(%x: tensor<2xf32>) -> tensor<2xf32> {
  %first = fluid.all_reduce(%x) : tensor<2xf32>
  %second = fluid.all_reduce(%first) : tensor<2xf32>
  return %second : tensor<2xf32>
}

// CHECK-LABEL: @types_differ
// CHECK-NOT:   coalesce_tensor
// CHECK:       return
func.func @types_differ(%x: tensor<2xf32>, %n: tensor<2xi64>) -> (tensor<2xf32>, tensor<2xi64>) {
  %sx = fluid.all_reduce(%x) : tensor<2xf32>
  %sn = fluid.all_reduce(%n) : tensor<2xi64>
  return %sx, %sn : tensor<2xf32>, tensor<2xi64>
}

// On a rank with an empty batch every gradient is zeros, and it must still take part.
// KEPT-LABEL:  @zeros
// KEPT:        fluid.all_reduce({{.*}}bucket = 0
// KEPT-NEXT:   fluid.all_reduce({{.*}}bucket = 1
func.func @zeros() -> (tensor<256xf32>, tensor<256xf32>) {
  %zeros = fluid.fill_constant() {value = 0.0, shape = [256], dtype = f32} : tensor<256xf32>
  %a = fluid.all_reduce(%zeros) : tensor<256xf32>
  %b = fluid.all_reduce(%zeros) : tensor<256xf32>
  return %a, %b : tensor<256xf32>, tensor<256xf32>
}
