// RUN: fluid-opt %s --pass=affine-fold,dce | filecheck %s

// CHECK-LABEL: @batch_norm
// CHECK:       %[[W:.*]] = fluid.elementwise_mul(%w,
// CHECK-NEXT:  %[[Y:.*]] = fluid.conv2d(%x, %[[W]]) : tensor<1x4x5x5xf32>
// CHECK-NOT:   tensor<1x4x5x5xf32>
// CHECK:       %n = fluid.elementwise_add(%[[Y]],
// CHECK-NEXT:  return %n
func.func @batch_norm(%x: tensor<1x3x5x5xf32>,
    %w: tensor<4x3x1x1xf32> {fluid.persistable = "w", fluid.constant = true},
    %c: tensor<4xf32> {fluid.persistable = "c", fluid.constant = true}) -> tensor<1x4x5x5xf32> {
  %p = fluid.conv2d(%x, %w) : tensor<1x4x5x5xf32>
  %b = fluid.elementwise_add(%p, %c) {axis = 1} : tensor<1x4x5x5xf32>
  %n, %0, %1, %2, %3 = fluid.batch_norm(%b, %c, %c, %c, %c) {is_test = true} : tensor<1x4x5x5xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
  return %n : tensor<1x4x5x5xf32>
}

// CHECK-LABEL: @not_folded
// CHECK:       %training, {{.*}} = fluid.batch_norm(%p0,
// CHECK:       %changing = fluid.elementwise_mul(%p1, %v)
// CHECK:       %by_column = fluid.elementwise_mul(%p2, %c)
// CHECK:       %infinite = fluid.elementwise_mul(%p3, %inf)
// CHECK:       %shared = fluid.elementwise_mul(%p4, %c)
func.func @not_folded(%x: tensor<1x4x4x4xf32>,
    %w: tensor<4x4x1x1xf32> {fluid.persistable = "w", fluid.constant = true},
    %c: tensor<4xf32> {fluid.persistable = "c", fluid.constant = true},
    %v: tensor<4xf32> {fluid.persistable = "v"}
) -> (tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>) {
  %p0 = fluid.conv2d(%x, %w) : tensor<1x4x4x4xf32>
  %training, %0, %1, %2, %3 = fluid.batch_norm(%p0, %c, %c, %c, %c) : tensor<1x4x4x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
  %p1 = fluid.conv2d(%x, %w) : tensor<1x4x4x4xf32>
  %changing = fluid.elementwise_mul(%p1, %v) {axis = 1} : tensor<1x4x4x4xf32>
  %p2 = fluid.conv2d(%x, %w) : tensor<1x4x4x4xf32>
  %by_column = fluid.elementwise_mul(%p2, %c) : tensor<1x4x4x4xf32>
  %p3 = fluid.conv2d(%x, %w) : tensor<1x4x4x4xf32>
  %inf = fluid.fill_constant() {value = 0x7FF0000000000000 : f64} : tensor<f32>
  %infinite = fluid.elementwise_mul(%p3, %inf) : tensor<1x4x4x4xf32>
  %p4 = fluid.conv2d(%x, %w) : tensor<1x4x4x4xf32>
  %shared = fluid.elementwise_mul(%p4, %c) {axis = 1} : tensor<1x4x4x4xf32>
  return %training, %changing, %by_column, %infinite, %shared, %p4 : tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>
}

// A bias moves into the next layer, but not past padding, nor from a value that is exact.
// CHECK-LABEL: @inputs
// CHECK:       fluid.conv2d(%r, %
// CHECK:       %padded = fluid.conv2d(%b1, %w)
// CHECK:       %exact = fluid.conv2d(%b2, %w)
func.func @inputs(%x: tensor<1x4x4x4xf32>,
    %w: tensor<4x4x1x1xf32> {fluid.persistable = "w", fluid.constant = true},
    %c: tensor<1xf32> {fluid.persistable = "c", fluid.constant = true}
) -> (tensor<1x4x4x4xf32>, tensor<1x4x6x6xf32>, tensor<1x4x4x4xf32>) {
  %p = fluid.conv2d(%x, %w) : tensor<1x4x4x4xf32>
  %r = fluid.relu(%p) : tensor<1x4x4x4xf32>
  %s0 = fluid.elementwise_mul(%c, %r) : tensor<1x4x4x4xf32>
  %b0 = fluid.elementwise_add(%s0, %c) : tensor<1x4x4x4xf32>
  %folded = fluid.conv2d(%b0, %w) : tensor<1x4x4x4xf32>
  %s1 = fluid.elementwise_mul(%c, %r) : tensor<1x4x4x4xf32>
  %b1 = fluid.elementwise_add(%s1, %c) : tensor<1x4x4x4xf32>
  %padded = fluid.conv2d(%b1, %w) {paddings = [1, 1]} : tensor<1x4x6x6xf32>
  %s2 = fluid.elementwise_mul(%c, %x) : tensor<1x4x4x4xf32>
  %b2 = fluid.elementwise_add(%s2, %c) : tensor<1x4x4x4xf32>
  %exact = fluid.conv2d(%b2, %w) : tensor<1x4x4x4xf32>
  return %folded, %padded, %exact : tensor<1x4x4x4xf32>, tensor<1x4x6x6xf32>, tensor<1x4x4x4xf32>
}

// CHECK-LABEL: @pooled
// CHECK:       %[[M:.*]] = fluid.reduce_mean(%x)
// CHECK-NEXT:  %m = fluid.conv2d(%[[M]], %w)
// CHECK:       %strided = fluid.reduce_mean(%q)
func.func @pooled(%x: tensor<1x2x4x4xf32>,
    %w: tensor<4x2x1x1xf32> {fluid.persistable = "w", fluid.constant = true}
) -> (tensor<1x4x1x1xf32>, tensor<1x4x1x1xf32>) {
  %p = fluid.conv2d(%x, %w) : tensor<1x4x4x4xf32>
  %m = fluid.reduce_mean(%p) {dim = [2, 3], keep_dim = true} : tensor<1x4x1x1xf32>
  %q = fluid.conv2d(%x, %w) {strides = [2, 2]} : tensor<1x4x2x2xf32>
  %strided = fluid.reduce_mean(%q) {dim = [2, 3], keep_dim = true} : tensor<1x4x1x1xf32>
  return %m, %strided : tensor<1x4x1x1xf32>, tensor<1x4x1x1xf32>
}

// CHECK-LABEL: @scores
// CHECK:       %[[P:.*]] = fluid.matmul(%q, %k)
// CHECK-NEXT:  %[[C:.*]] = fluid.fill_constant() {value = 2.5
// CHECK-NEXT:  %p = fluid.elementwise_mul(%[[P]], %[[C]])
func.func @scores(%q: tensor<2x3xf32>, %k: tensor<3x2xf32>,
    %w: tensor<1xf32> {fluid.persistable = "w", fluid.constant = true}) -> tensor<2x2xf32> {
  %four = fluid.fill_constant() {value = 4.0} : tensor<f32>
  %s = fluid.elementwise_div(%q, %four) : tensor<2x3xf32>
  %p = fluid.matmul(%s, %k) : tensor<2x2xf32>
  return %p : tensor<2x2xf32>
}

// A number goes into constant weights, and does not come out again.
// CHECK-LABEL: @scaled_weights
// CHECK:       %[[W:.*]] = fluid.elementwise_mul(%w,
// CHECK-NEXT:  %p = fluid.matmul(%x, %[[W]])
// CHECK-NEXT:  return %p
func.func @scaled_weights(%x: tensor<2x3xf32>,
    %w: tensor<3x2xf32> {fluid.persistable = "w", fluid.constant = true}) -> tensor<2x2xf32> {
  %half = fluid.fill_constant() {value = 0.5} : tensor<f32>
  %s = fluid.elementwise_mul(%x, %half) : tensor<2x3xf32>
  %p = fluid.matmul(%s, %w) : tensor<2x2xf32>
  return %p : tensor<2x2xf32>
}

// CHECK-LABEL: @gate
// CHECK:       fluid.elementwise_mul({{.*}} : tensor<2x3x4x1x1xf32>
// CHECK:       fluid.contract
// CHECK-NOT:   fluid.conv2d
func.func @gate(%x: tensor<2x4x9x9xf32>, %gate: tensor<2x4x1x1xf32>,
    %w: tensor<3x4x1x1xf32> {fluid.persistable = "w", fluid.constant = true}) -> tensor<2x3x9x9xf32> {
  %gated = fluid.elementwise_mul(%x, %gate) : tensor<2x4x9x9xf32>
  %y = fluid.conv2d(%gated, %w) : tensor<2x3x9x9xf32>
  return %y : tensor<2x3x9x9xf32>
}
