// RUN: fluid-opt %s %machine --emit=c | filecheck %s
// Planned IR with named sizes prints and parses back.
// RUN: fluid-opt %s %machine --pass=fuse,plan | fluid-opt --emit=c | filecheck %s

// CHECK: KERNEL void kernel0({{.*}}, int64_t size_T)
// CHECK: int64_t fluid_workspace_bytes(const int64_t *sizes, int threads)
// CHECK: if ((size_T - 3) < 0) return -1;
func.func @main(%x: tensor<?x?xf32, ["N", "T"]>) -> tensor<?x?xf32, ["N", "N"]> {
  %tail = fluid.slice(%x) {axes = [1], starts = [3], ends = ["T"]} : tensor<?x?xf32, ["N", "T - 3"]>
  %e = fluid.exp(%tail) : tensor<?x?xf32, ["N", "T - 3"]>
  %y = fluid.matmul(%e, %e) {transpose_Y = true} : tensor<?x?xf32, ["N", "N"]>
  return %y : tensor<?x?xf32, ["N", "N"]>
}
