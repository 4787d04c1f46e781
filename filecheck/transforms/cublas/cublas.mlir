// RUN: fluid-opt %s --cublas=f32 --pass=cublas,fuse | filecheck %s
// RUN: fluid-opt %s --gpu --pass=cublas,fuse | filecheck %s --check-prefix=ABSENT
// RUN: fluid-opt %s %machine --pass=cublas,fuse | filecheck %s --check-prefix=ABSENT

// ABSENT-NOT: library

// The library has no place for the epilogue, which stays a kernel of its own.
// CHECK-LABEL: @large
// CHECK-NEXT:  kernel.contract(%x, %w) {{.*}} library = "cublas"
// CHECK:       kernel.nest
// CHECK:       arith.maximumf
func.func @large(%x: tensor<256x1024xf32>, %w: tensor<1024x1024xf32>, %b: tensor<1024xf32>) -> tensor<256x1024xf32> {
  %y = fluid.fc(%x, %w, %b) {activation_type = "relu"} : tensor<256x1024xf32>
  return %y : tensor<256x1024xf32>
}

// CHECK-LABEL: @small_integer_or_reversed
// CHECK-NOT:   library
func.func @small_integer_or_reversed(%s: tensor<64x64xf32>, %i: tensor<1024x1024xi32>, %w: tensor<1024x1024xf32>) -> (tensor<64x64xf32>, tensor<1024x1024xi32>, tensor<1024x1024xf32>) {
  %a = fluid.matmul(%s, %s) : tensor<64x64xf32>
  %b = fluid.matmul(%i, %i) : tensor<1024x1024xi32>
  %r = fluid.slice(%w) {axes = [0], starts = [-1], ends = [-1025], strides = [-1]} : tensor<1024x1024xf32>
  %c = fluid.matmul(%r, %w) : tensor<1024x1024xf32>
  return %a, %b, %c : tensor<64x64xf32>, tensor<1024x1024xi32>, tensor<1024x1024xf32>
}
