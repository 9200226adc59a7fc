// RUN: heddle-opt %s --verify-diagnostics

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %m = tile.iota %0 : <m:64, i32>
    %n = tile.iota %0 : <n:64, i32>
    // expected-error @+1 {{must have exactly the axes of its operands}}
    %1 = expr.apply add %m, %n : (!tile.regs<m:64, i32>, !tile.regs<n:64, i32>) -> !tile.regs<m:64, i32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %a = tile.stage tma %X[%0 : i32 + m, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <m:64, k:64, f16>
    // expected-error @+1 {{uses a tile that is not in registers}}
    %1 = expr.cast %a : !tile.shared<m:64, k:64, f16> to !tile.regs<k:64, m:64, f32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32, layouts = {m = #tile.layout<32 by 1>}} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{has no layout of the right size for the axis "m"}}
    %m = tile.iota %0 : <m:64, i32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32, layouts = {m = #tile.layout<64 by 1>, n = #tile.layout<16, 4 by 32>}} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{spreads two axes over the same threads}}
    %1 = tile.broadcast %0 : i32 to <m:64, n:64, i32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{must give i32 along one axis}}
    %1 = tile.iota %0 : <m:64, n:64, i32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %m = tile.iota %0 : <m:64, i32>
    // expected-error @+1 {{cannot drop an axis}}
    %1 = tile.broadcast %m : !tile.regs<m:64, i32> to <n:64, i32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %a = tile.stage tma %X[%0 : i32 + m, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <m:64, k:64, f16>
    // expected-error @+1 {{must keep the axes and the element type}}
    %1 = tile.fetch %a : <m:64, k:64, f16> to <m:64, n:64, f16>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %m = tile.iota %0 : <m:64, i32>
    // expected-error @+1 {{reduces an axis that its input lacks}}
    %1 = tile.reduce sum %m over "n" : <m:64, i32> to i32
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %m = tile.iota %0 : <m:64, i32>
    // expected-error @+1 {{must drop the axis, or leave it partial}}
    %1 = tile.reduce sum %m over "m" : <m:64, i32> to !tile.regs<m:64, i32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{needs 2 subscripts}}
    %1 = tile.load %X[%0 : i32] : <["64", "64"], ["64", "1"], f16> -> f16
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{must keep the tensor's element type}}
    %1 = tile.load %X[%0 : i32, %0 : i32] : <["64", "64"], ["64", "1"], f16> -> f32
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{has a subscript along an axis that the tile lacks}}
    %1 = tile.load %X[%0 : i32 + m, %0 : i32] : <["64", "64"], ["64", "1"], f16> -> f16
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %m = tile.iota %0 : <m:64, i32>
    // expected-error @+1 {{can gather only whole rows into shared memory}}
    %1 = tile.stage tma %X[%m : !tile.regs<m:64, i32> + m, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <m:64, k:64, f16>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{must keep the contiguous axis last}}
    %a = tile.stage tma %X[%0 : i32 + m, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <k:64, m:64, f16>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %a = tile.stage tma %X[%0 : i32 + m, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <m:64, k:64, f16>
    // expected-error @+1 {{must copy into an acquired slot}}
    tile.copy %X[%0 : i32 + m, %0 : i32 + k] to %a : <["64", "64"], ["64", "1"], f16> -> <m:64, k:64, f16>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %c = tile.channel depth 2 : <<m:64, k:64, f16>>
    // expected-error @+1 {{must give the tiles of its channel}}
    %1 = tile.wait %c : <<m:64, k:64, f16>> -> !tile.shared<n:64, k:64, f16>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %a = tile.stage tma %X[%0 : i32 + m, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <m:64, k:64, f16>
    %b = tile.stage tma %X[%0 : i32 + n, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <n:64, k:64, f16>
    // expected-error @+1 {{needs b to have one axis that the result keeps and one that it lacks}}
    %1 = tile.dot wgmma sum %a, %b {rows = ["m"]} : !tile.shared<m:64, k:64, f16>, <n:64, k:64, f16> -> !tile.regs<m:64, f32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %a = tile.stage tma %X[%0 : i32 + m, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <m:64, k:64, f16>
    %b = tile.stage tma %X[%0 : i32 + n, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <n:64, k:64, f16>
    // expected-error @+1 {{needs a to have the rows and the axis that the result lacks}}
    %1 = tile.dot wgmma sum %a, %b {rows = ["n"]} : !tile.shared<m:64, k:64, f16>, <n:64, k:64, f16> -> !tile.regs<m:64, n:64, f32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %a = tile.stage tma %X[%0 : i32 + m, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <m:64, k:64, f16>
    %b = tile.stage tma %X[%0 : i32 + n, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <n:64, k:64, f16>
    %m = tile.iota %0 : <m:64, i32>
    // expected-error @+1 {{must add to a tile with the result's axes}}
    %1 = tile.dot wgmma sum %a, %b into %m : !tile.regs<m:64, i32> {rows = ["m"]} : !tile.shared<m:64, k:64, f16>, <n:64, k:64, f16> -> !tile.regs<m:64, n:64, f32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %a = tile.stage tma %X[%0 : i32 + m, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <m:64, k:64, f16>
    %b = tile.stage tma %X[%0 : i32 + n, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <n:64, k:64, f16>
    // expected-error @+1 {{can be asynchronous only on the tensor cores}}
    %1 = tile.dot fma sum %a, %b {rows = ["m"]} : !tile.shared<m:64, k:64, f16>, <n:64, k:64, f16> -> !tile.pending<<m:64, n:64, f32>>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{must give back the tiles that it awaits}}
    %1 = tile.await allow 0 : () -> !tile.regs<m:64, n:64, f32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64", "64"], ["64", "1"], f16>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %m = tile.iota %0 : <m:64, i32>
    %k = tile.iota %0 : <k:64, i32>
    %sum = expr.apply add %m, %k : (!tile.regs<m:64, i32>, !tile.regs<k:64, i32>) -> !tile.regs<m:64, k:64, i32>
    %a = expr.cast %sum : !tile.regs<m:64, k:64, i32> to !tile.regs<m:64, k:64, f16>
    %kept = expr.cast %k : !tile.regs<k:64, i32> to !tile.regs<k:64, i1>
    %b = tile.stage tma %X[%0 : i32 + n, %0 : i32 + k] {depth = 1 : i32} : <["64", "64"], ["64", "1"], f16> -> <n:64, k:64, f16>
    // expected-error @+1 {{can clear only a shared tile}}
    %1 = tile.dot mma sum %a, %b kept_a %kept : !tile.regs<k:64, i1> {rows = ["m"]} : !tile.regs<m:64, k:64, f16>, <n:64, k:64, f16> -> !tile.regs<m:64, n:64, f32>
  }
}

// -----

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %m = tile.iota %0 : <m:64, i32>
    // expected-error @+1 {{scans an axis that its term lacks}}
    %now, %before, %last = tile.scan sum %m along "k" from %0 : <m:64, i32>, i32
  }
}

// -----

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %m = tile.iota %0 : <m:64, i32>
    // expected-error @+1 {{must start from a tile with its term's other axes}}
    %now, %before, %last = tile.scan sum %m along "m" from %m : <m:64, i32>, !tile.regs<m:64, i32>
  }
}

// -----

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %m = tile.iota %0 : <m:64, i32>
    // expected-error @+1 {{must keep the axes and the element type}}
    %1 = "tile.put"(%m) : (!tile.regs<m:64, i32>) -> !tile.shared<n:64, i32>
  }
}

// -----

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %m = tile.iota %0 : <m:64, i32>
    %1 = "tile.put"(%m) : (!tile.regs<m:64, i32>) -> !tile.shared<m:64, i32>
    // expected-error @+1 {{must keep the rows, the element type and whole panels}}
    %2 = "tile.view"(%1) : (!tile.shared<m:64, i32>) -> !tile.shared<n:128, i32>
  }
}
