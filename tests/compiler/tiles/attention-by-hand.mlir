// Causal attention written on tiles by hand, and what each later pass adds to it.
// RUN: heddle-opt %s --passes=assign-layouts | FileCheck %s --check-prefix=LAYOUTS
// RUN: heddle-opt %s --passes=assign-layouts,form-channels | FileCheck %s --check-prefix=CHANNELS
// RUN: heddle-opt %s --passes=assign-layouts,form-channels,overlap-products | FileCheck %s --check-prefix=OVERLAP
// RUN: heddle-opt %s --passes=assign-layouts,form-channels,overlap-products,allocate-shared | FileCheck %s --check-prefix=SHARED

// The columns of the first product are laid out as the second wants its depth.
// LAYOUTS: i = #tile.layout<8 by 4, 2, 4 by 32, 2 by 128>, j = #tile.layout<2, 4 by 1, 16>

// Q, K and V are wanted at different times, so each has a ring of its own.
// CHANNELS: %[[Q:.*]] = tile.channel depth 1
// CHANNELS: %[[K:.*]] = tile.channel depth 2
// CHANNELS: %[[V:.*]] = tile.channel depth 2
// CHANNELS: producer
// CHANNELS:   tile.acquire %[[Q]]
// CHANNELS:   scf.for
// CHANNELS:     tile.acquire %[[K]]
// CHANNELS:     tile.acquire %[[V]]
// CHANNELS-NOT: tile.dot
// CHANNELS: consumer
// CHANNELS:   tile.wait %[[Q]]
// CHANNELS:   scf.for
// CHANNELS:     tile.wait %[[K]]
// CHANNELS-NEXT: tile.dot
// CHANNELS-NEXT: tile.release %[[K]]
// CHANNELS:     tile.wait %[[V]]
// CHANNELS:   tile.release %[[Q]]

// In the steady state both products start, and the second runs beside the exponentials.
// OVERLAP: consumer
// OVERLAP: scf.for
// OVERLAP:   %[[S:.*]] = tile.dot
// OVERLAP:   %[[O:.*]] = tile.dot
// OVERLAP:   tile.await allow 1 for %[[S]]
// OVERLAP:   exp
// OVERLAP:   tile.await allow 0 for %[[O]]
// OVERLAP:   expr.cast
// OVERLAP:   scf.yield

// SHARED: sharedBytes = 82000

!matrix = !expr.tensor<["1024", "64"], ["64", "1"], bf16>
!scores = !tile.regs<i:128, j:128, f32>
!weights = !tile.regs<i:128, j:128, bf16>
!output = !tile.regs<d:64, i:128, f32>
!rows = !tile.regs<i:128, f32>
!partials = !tile.regs<i:128, j:?, f32>

expr.kernel "attention" {
  %Q = expr.tensor input "Q" : !matrix
  %K = expr.tensor input "K" : !matrix
  %V = expr.tensor input "V" : !matrix
  %O = expr.tensor output "O" : !matrix
  tile.launch "attention" clusters "8" attributes {warps = 8 : i32, overlap} {
    %zero = expr.constant 0 : i32
    %one = expr.constant 1 : i32
    %side = expr.constant 128 : i32
    %nothing = expr.constant 0.0 : f32
    %lowest = expr.constant 0xFF800000 : f32
    %block = tile.id cluster
    %row = expr.apply mul %block, %side exact : (i32, i32) -> i32
    %steps = expr.apply add %block, %one exact : (i32, i32) -> i32
    %i = tile.iota %row : <i:128, i32>
    %q = tile.stage tma %Q[%row : i32 + i, %zero : i32 + e] {depth = 1 : i32} : !matrix -> <i:128, e:64, bf16>
    %top0 = tile.broadcast %lowest : f32 to !rows
    %total0 = tile.broadcast %nothing : f32 to !partials
    %o0 = tile.broadcast %nothing : f32 to !output
    %end:3 = scf.for %step = %zero to %steps step %one
        iter_args(%top = %top0, %total = %total0, %o = %o0) -> (!rows, !partials, !output) : i32 {
      %key = expr.apply mul %step, %side exact : (i32, i32) -> i32
      %j = tile.iota %key : <j:128, i32>
      %k = tile.stage tma %K[%key : i32 + j, %zero : i32 + e] {depth = 2 : i32} : !matrix -> <j:128, e:64, bf16>
      %v = tile.stage tma %V[%key : i32 + j, %zero : i32 + d] {depth = 2 : i32} : !matrix -> <j:128, d:64, bf16>
      %all = tile.dot wgmma sum %q, %k {rows = ["i"]} : !tile.shared<i:128, e:64, bf16>, <j:128, e:64, bf16> -> !scores
      %sees = expr.apply lessequal %j, %i : (!tile.regs<j:128, i32>, !tile.regs<i:128, i32>) -> !tile.regs<i:128, j:128, i1>
      %s = expr.apply select %sees, %all, %lowest : (!tile.regs<i:128, j:128, i1>, !scores, f32) -> !scores
      %here = tile.reduce max %s over "j" : !scores to !rows
      %newTop = expr.apply max %top, %here : (!rows, !rows) -> !rows
      %moved = expr.apply sub %top, %newTop : (!rows, !rows) -> !rows
      %rescale = expr.apply exp %moved : (!rows) -> !rows
      %shifted = expr.apply sub %s, %newTop : (!scores, !rows) -> !scores
      %p = expr.apply exp %shifted : (!scores) -> !scores
      %added = tile.reduce sum %p over "j" : !scores to !partials
      %newTotal = expr.apply fma %total, %rescale, %added : (!partials, !rows, !partials) -> !partials
      %a = expr.cast %p : !scores to !weights
      %kept = expr.apply mul %o, %rescale : (!output, !rows) -> !output
      %newO = tile.dot wgmma sum %a, %v into %kept : !output {rows = ["i"]} : !weights, <j:128, d:64, bf16> -> !output
      scf.yield %newTop, %newTotal, %newO : !rows, !partials, !output
    }
    %sum = tile.reduce sum %end#1 over "j" : !partials to !rows
    %mean = expr.apply div %end#2, %sum : (!output, !rows) -> !output
    %out = expr.cast %mean : !output to !tile.regs<d:64, i:128, bf16>
    tile.store %out to %O[%row : i32 + i, %zero : i32 + d] : !tile.regs<d:64, i:128, bf16>, !matrix
  }
}
