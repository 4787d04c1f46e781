// RUN: not fluid-opt --split-input-file < %s 2> %t | filecheck %s
// RUN: filecheck %s --check-prefix=ERROR < %t

// CHECK: @first
func.func @first() {
  return
}

// -----

// A bad piece fails the run, but the others are still printed. Lines count from the file's start.
// ERROR:      <stdin>:[[# @LINE + 3]]:19: error: %x is not defined here
// ERROR-NEXT: %y = fluid.relu(%x)
func.func @second() {
  %y = fluid.relu(%x) : tensor<4xf32>
  return
}

// -----

// CHECK: // {{-+}}
// CHECK: @third
func.func @third() {
  return
}
