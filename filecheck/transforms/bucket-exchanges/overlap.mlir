// RUN: fluid-opt %s %machine --pass='bucket-exchanges{bytes=16384}',fuse,schedule,inplace,plan | fluid-opt | filecheck %s
// RUN: fluid-opt %s --gpu --pass='bucket-exchanges{bytes=16384}',fuse,schedule,inplace,plan | filecheck %s
// RUN: fluid-opt %s --pass='bucket-exchanges{bytes=16384}' | fluid-opt %machine --emit=c -o %t.c
// RUN: filecheck %s --check-prefix=C --input-file=%t.c
// RUN: %if gcc && x86 %{ gcc %strict -mavx2 -mfma -c %t.c -o %t.o %}

// The check comes first. A product writes straight into each bucket, and the first bucket is on its
// way while the second is computed. Nothing takes its place meanwhile, and state is written last.
// CHECK:      kernel.check
// CHECK:      %[[LATE:[^ ]*]] = kernel.contract(%x, %dy) {{.*}}places = ["[[PINNED:arena [0-9]+]]"]
// CHECK:      %[[FIRST:[^ ]*]] = kernel.start_exchange(%[[LATE]]) {{.*}}places = ["[[PINNED]]"]
// CHECK-NOT:  "[[PINNED]]"
// CHECK:      %[[EARLY:[^ ]*]] = kernel.contract(%x, %dx)
// CHECK-NOT:  "[[PINNED]]"
// CHECK:      %[[SECOND:[^ ]*]] = kernel.start_exchange(%[[EARLY]], %[[FIRST]])
// CHECK-NOT:  "state
// CHECK-DAG:  kernel.finish_exchange(%[[FIRST]]) {{.*}}places = ["[[PINNED]]"]
// CHECK-DAG:  kernel.finish_exchange(%[[SECOND]])
// CHECK:      places = ["state

// C:      host->start(host, 0, frame->workspace + {{[0-9]+}}, 4096, FLUID_F32)
// C:      host->advance(host);
func.func @main(%x: tensor<64x64xf32>, %dy: tensor<64x64xf32>, %is_bad: tensor<i1>, %lr: tensor<f32>,
                %v: tensor<64x64xf32> {fluid.persistable = "v"}, %w: tensor<64x64xf32> {fluid.persistable = "w"})
    -> (tensor<f32>, tensor<64x64xf32> {fluid.updates = "v"}, tensor<64x64xf32> {fluid.updates = "w"}) {
  %gw = fluid.matmul(%x, %dy) : tensor<64x64xf32>
  %dx = fluid.matmul(%dy, %w) : tensor<64x64xf32>
  %gv = fluid.matmul(%x, %dx) : tensor<64x64xf32>
  %sv = fluid.all_reduce(%gv) : tensor<64x64xf32>
  %sw = fluid.all_reduce(%gw) : tensor<64x64xf32>
  %v1 = fluid.sgd(%v, %sv, %lr) : tensor<64x64xf32>
  %w1 = fluid.sgd(%w, %sw, %lr) : tensor<64x64xf32>
  %checked = fluid.require(%lr, %is_bad) {message = "bad"} : tensor<f32>
  return %checked, %v1, %w1 : tensor<f32>, tensor<64x64xf32>, tensor<64x64xf32>
}
