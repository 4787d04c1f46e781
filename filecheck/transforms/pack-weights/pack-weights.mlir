// RUN: fluid-opt %s %machine --pass=fuse,pack-weights | filecheck %s

// CHECK-LABEL: @weight_and_its_update
// CHECK-SAME:  %w: tensor<3x10x16xf32> {fluid.persistable = "w", fluid.panel = 16 : i64}
// CHECK-SAME:  tensor<3x10x16xf32> {fluid.updates = "w"}
// CHECK:       kernel.contract(%x, %w) {{.*}} reads([10, 0, 1], [0, 1, 16] panels [1, 16, 160])
// CHECK:       kernel.nest(%w) over [10, 37] reads([16, 1] panels [1, 16, 160]) writes([16, 1] panels [1, 16, 160])
func.func @weight_and_its_update(%x: tensor<8x10xf32>, %w: tensor<10x37xf32> {fluid.persistable = "w"}) -> (tensor<8x37xf32>, tensor<10x37xf32> {fluid.updates = "w"}) {
  %y = fluid.matmul(%x, %w) : tensor<8x37xf32>
  %w1 = fluid.tanh(%w) : tensor<10x37xf32>
  return %y, %w1 : tensor<8x37xf32>, tensor<10x37xf32>
}

// CHECK-LABEL: @left_alone
// CHECK-NOT:   panel
func.func @left_alone(%x: tensor<8x10xf32>, %feed: tensor<10x37xf32>,
    %pinned: tensor<10x37xf32> {fluid.persistable = "pinned", fluid.keeps = "layout"},
    %sliced: tensor<10x37xf32> {fluid.persistable = "sliced"},
    %aligned: tensor<10x16xf32> {fluid.persistable = "aligned"}
) -> (tensor<8x37xf32>, tensor<8x37xf32>, tensor<8x30xf32>, tensor<8x16xf32>) {
  %a = fluid.matmul(%x, %feed) : tensor<8x37xf32>
  %b = fluid.matmul(%x, %pinned) : tensor<8x37xf32>
  %part = fluid.slice(%sliced) {axes = [1], starts = [0], ends = [30]} : tensor<10x30xf32>
  %c = fluid.matmul(%x, %part) : tensor<8x30xf32>
  %d = fluid.matmul(%x, %aligned) : tensor<8x16xf32>
  return %a, %b, %c, %d : tensor<8x37xf32>, tensor<8x37xf32>, tensor<8x30xf32>, tensor<8x16xf32>
}
