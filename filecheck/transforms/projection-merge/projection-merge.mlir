// RUN: fluid-opt %s --pass=projection-merge | filecheck %s

// CHECK-LABEL: @siblings
// CHECK-DAG:   %[[W:.*]] = fluid.concat(%w, %w) {axis = 1 : i64} : tensor<4x12xf32>
// CHECK-DAG:   %[[B:.*]] = fluid.concat(%b, %b) : tensor<12xf32>
// CHECK:       %[[Y:.*]] = fluid.fc(%x, %[[W]], %[[B]]) : tensor<2x12xf32>
// CHECK-DAG:   %q = fluid.slice(%[[Y]]) {{.*}}starts = array<i64: 0>, ends = array<i64: 6>
// CHECK-DAG:   %k = fluid.slice(%[[Y]]) {{.*}}starts = array<i64: 6>, ends = array<i64: 12>
// CHECK-DAG:   %changing = fluid.fc(%x, %v, %b)
// CHECK-DAG:   %activated = fluid.fc(%x, %w, %b) {activation_type = "relu"}
// CHECK-DAG:   %with_epilogue = fluid.fc(%x, %w, %b)
func.func @siblings(%x: tensor<2x4xf32>, %v: tensor<4x6xf32> {fluid.persistable = "v"},
    %w: tensor<4x6xf32> {fluid.persistable = "w", fluid.constant = true},
    %b: tensor<6xf32> {fluid.persistable = "b", fluid.constant = true}
) -> (tensor<12xf32>, tensor<12xf32>, tensor<12xf32>, tensor<12xf32>, tensor<2x6xf32>) {
  %q = fluid.fc(%x, %w, %b) : tensor<2x6xf32>
  %k = fluid.fc(%x, %w, %b) : tensor<2x6xf32>
  %changing = fluid.fc(%x, %v, %b) : tensor<2x6xf32>
  %activated = fluid.fc(%x, %w, %b) {activation_type = "relu"} : tensor<2x6xf32>
  %with_epilogue = fluid.fc(%x, %w, %b) : tensor<2x6xf32>
  %0 = fluid.reshape(%q) {shape = [12]} : tensor<12xf32>
  %1 = fluid.reshape(%k) {shape = [12]} : tensor<12xf32>
  %2 = fluid.reshape(%changing) {shape = [12]} : tensor<12xf32>
  %3 = fluid.reshape(%activated) {shape = [12]} : tensor<12xf32>
  %4 = fluid.exp(%with_epilogue) : tensor<2x6xf32>
  return %0, %1, %2, %3, %4 : tensor<12xf32>, tensor<12xf32>, tensor<12xf32>, tensor<12xf32>, tensor<2x6xf32>
}
