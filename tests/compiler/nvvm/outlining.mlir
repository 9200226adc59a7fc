// RUN: heddle-opt %s --passes=lower-to-nvvm | FileCheck %s

// The first two bodies differ only in the values that they take, and so share a function.
// CHECK: llvm.func internal @f_part0
// CHECK: llvm.func internal @f_part1
// CHECK-NOT: llvm.func internal
// CHECK: llvm.call @f_part0
// CHECK: llvm.call @f_part0
// CHECK: llvm.call @f_part1
expr.kernel "f" {
  %X = expr.tensor output "X" : <["64"], ["1"], i32>
  %Y = expr.tensor output "Y" : <["64"], ["1"], i32>
  tile.launch "f" clusters "1" attributes {warps = 1 : i32} {
    %i = lane.thread_id
    %true = expr.constant true
    %two = expr.constant 2 : i32
    %three = expr.constant 3 : i32
    lane.outline {
      lane.store %two to %X[%i : i32] if %true : i32, <["64"], ["1"], i32>
    }
    lane.outline {
      lane.store %three to %Y[%i : i32] if %true : i32, <["64"], ["1"], i32>
    }
    lane.outline {
      lane.store sum %three to %Y[%i : i32] if %true : i32, <["64"], ["1"], i32>
    }
  }
}
