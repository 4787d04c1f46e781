// Passes run in the order given, whether repeated or in a list.
// RUN: fluid-opt %s --pass=fc-fuse --pass decompose --print-between-passes > %t 2> %t.between
// RUN: fluid-opt --pass=fc-fuse,decompose < %s | diff %t -
// RUN: filecheck %s < %t.between

// CHECK:      // IR after fc-fuse
// CHECK:      %y = fluid.fc(%x, %w, %b)
// CHECK:      // IR after decompose
// CHECK:      fluid.matmul(%x, %w) {origin = "fc.0"}

// A rewritten op keeps its place in the source.
// RUN: fluid-opt %s --pass=fc-fuse --print-debuginfo | filecheck %s --check-prefix=PLACE
// PLACE: fluid.fc{{.*}}passes.mlir":[[# @LINE + 3]]:3)
func.func @main(%x: tensor<8x4xf32>, %w: tensor<4x3xf32>, %b: tensor<3xf32>) -> tensor<8x3xf32> {
  %p = fluid.mul(%x, %w) : tensor<8x3xf32>
  %y = fluid.elementwise_add(%p, %b) : tensor<8x3xf32>
  return %y : tensor<8x3xf32>
}

// RUN: fluid-opt --list-passes | filecheck %s --check-prefix=LIST
// LIST: fc-fuse Fuses a product
// LIST: optimizer-fuse Merges updates
// LIST: inplace Lets results overwrite

// RUN: not fluid-opt %s --pass=fc_fuse 2>&1 | filecheck %s --check-prefix=UNKNOWN
// UNKNOWN: fluid-opt: error: {{.*}}unknown pass 'fc_fuse'; did you mean fc-fuse?
