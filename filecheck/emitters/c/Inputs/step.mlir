func.func @step(%x: tensor<64x300xf32>, %label: tensor<64xi64>, %lr: tensor<f32>,
    %w: tensor<300x70xf32> {fluid.persistable = "w"}, %b: tensor<70xf32> {fluid.persistable = "b"},
    %c: tensor<70xf32> {fluid.persistable = "c"}, %log: tensor<5xi32> {fluid.persistable = "log"}
) -> (tensor<f32>, tensor<300x70xf32> {fluid.updates = "w"}, tensor<70xf32> {fluid.updates = "b"},
      tensor<70xf32> {fluid.updates = "c"}, tensor<5xi32> {fluid.updates = "log"}) {
  %product = fluid.mul(%x, %w) : tensor<64x70xf32>
  %biased = fluid.elementwise_add(%product, %b) : tensor<64x70xf32>
  %hidden = fluid.gelu(%biased) : tensor<64x70xf32>
  %chances, %rows = fluid.softmax_with_cross_entropy(%hidden, %label) : tensor<64x70xf32>, tensor<64x1xf32>
  %loss = fluid.reduce_mean(%rows) : tensor<f32>
  %dw = fluid.matmul(%x, %chances) {transpose_X = true} : tensor<300x70xf32>
  %db = fluid.reduce_sum(%chances) {dim = [0]} : tensor<70xf32>
  %w1 = fluid.sgd(%w, %dw, %lr) : tensor<300x70xf32>
  %b1 = fluid.sgd(%b, %db, %lr) : tensor<70xf32>
  %c1 = fluid.sgd(%c, %db, %lr) : tensor<70xf32>
  %log1 = fluid.slice(%log) {axes = [0], starts = [-1], ends = [-6], strides = [-1]} : tensor<5xi32>
  return %loss, %w1, %b1, %c1, %log1 : tensor<f32>, tensor<300x70xf32>, tensor<70xf32>, tensor<70xf32>, tensor<5xi32>
}
