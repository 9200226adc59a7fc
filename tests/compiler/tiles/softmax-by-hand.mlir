// A softmax written on tiles by hand: a row is loaded once, reduced twice and stored.
// RUN: heddle-opt %s --passes=assign-layouts,allocate-shared | FileCheck %s
// RUN: heddle-opt %s --passes=assign-layouts,allocate-shared,lower-to-nvvm | FileCheck %s --check-prefix=NVVM

// Each of the two rows gets two warps, and each thread 16 bytes at a time.
// CHECK: layouts = {c = #tile.layout<4, 64 by 1, 4>, r = #tile.layout<2 by 64>}
// CHECK-SAME: sharedBytes = 32
// CHECK: tile.load {{.*}} {width = 4 : i32}
// CHECK: tile.reduce max {{.*}} {scratch = 0 : i32}
// CHECK: tile.reduce sum {{.*}} {scratch = 16 : i32}

// NVVM-COUNT-4: ld.global.v4.b32
// NVVM-COUNT-5: nvvm.shfl.sync bfly
// NVVM: nvvm.barrier
// NVVM-COUNT-4: st.global.v4.b32

!matrix = !expr.tensor<["64", "1024"], ["1024", "1"], f32>
!tile = !tile.regs<c:1024, r:2, f32>
!rows = !tile.regs<r:2, f32>

expr.kernel "softmax" {
  %x = expr.tensor input "x" : !matrix
  %y = expr.tensor output "y" : !matrix
  tile.launch "softmax" clusters "32" attributes {warps = 4 : i32} {
    %zero = expr.constant 0 : i32
    %two = expr.constant 2 : i32
    %block = tile.id cluster
    %row = expr.apply mul %block, %two exact : (i32, i32) -> i32
    %in = tile.load %x[%row : i32 + r inside, %zero : i32 + c inside] : !matrix -> !tile
    %top = tile.reduce max %in over "c" : !tile to !rows
    %shifted = expr.apply sub %in, %top : (!tile, !rows) -> !tile
    %weights = expr.apply exp %shifted : (!tile) -> !tile
    %total = tile.reduce sum %weights over "c" : !tile to !rows
    %out = expr.apply div %weights, %total : (!tile, !rows) -> !tile
    tile.store %out to %y[%row : i32 + r inside, %zero : i32 + c inside] : !tile, !matrix
  }
}
