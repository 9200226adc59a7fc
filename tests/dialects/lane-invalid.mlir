// RUN: heddle-opt %s --verify-diagnostics

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    // expected-error @+1 {{must be in a launch, and agree with any other on the count}}
    %2 = lane.launch_id of "4"
    %3 = lane.launch_id of "5"
  }
}

// -----

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    // expected-error @+1 {{needs a launch whose clusters have several blocks}}
    lane.barrier cluster
  }
}

// -----

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %1 = expr.constant true
    // expected-error @+1 {{needs a launch whose clusters have several blocks}}
    lane.store_shared %0 at %0 in %0 if %1 : i32
  }
}

// -----

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{reaches outside the warp}}
    %2 = lane.shuffle xor %0 by 32 : i32
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor output "X" : <["64"], ["1"], f32>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %1 = expr.constant true
    // expected-error @+1 {{needs 1 subscripts}}
    %2 = lane.load %X[] if %1 : <["64"], ["1"], f32> -> f32
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64"], ["1"], i4>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %1 = expr.constant true
    // expected-error @+1 {{cannot address a packed or sparse tensor}}
    %2 = lane.load %X[%0 : i32] if %1 : <["64"], ["1"], i4> -> f32
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor output "X" : <["64"], ["1"], f32>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %1 = expr.constant true
    // expected-error @+1 {{must have the tensor's element type}}
    lane.store %0 to %X[%0 : i32] if %1 : i32, <["64"], ["1"], f32>
  }
}

// -----

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{needs one or more results of one type}}
    %2:2 = lane.load_shared %0 : f32, i32
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor output "X" : <["64"], ["1"], f32>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %1 = expr.constant true
    // expected-error @+1 {{must read a power of two of bytes, up to 16}}
    %2:3 = lane.load %X[%0 : i32] if %1 : <["64"], ["1"], f32> -> f32, f32, f32
  }
}

// -----

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{must read a power of two of bytes, up to 16}}
    %2:4 = lane.load_shared %0 : f64, f64, f64, f64
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64"], ["2"], f32>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %1 = expr.constant true
    // expected-error @+1 {{reads a vector along a dimension that is not contiguous}}
    %2:2 = lane.load %X[%0 : i32] if %1 : <["64"], ["2"], f32> -> f32, f32
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor input "X" : <["64"], ["1"], i32>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %1 = expr.constant true
    // expected-error @+1 {{writes an input}}
    lane.store %0 to %X[%0 : i32] if %1 : i32, <["64"], ["1"], i32>
  }
}

// -----

expr.kernel "f" {
  %X = expr.tensor output "X" : <["64"], ["1"], i32>
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %1 = expr.constant true
    // expected-error @+1 {{has no atomic product}}
    lane.store prod %0 to %X[%0 : i32] if %1 : i32, <["64"], ["1"], i32>
  }
}

// -----

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    %1 = expr.constant true
    // expected-error @+1 {{combines only values of 32 or 64 bits}}
    lane.store_shared max %1 at %0 if %1 : i1
  }
}

// -----

expr.kernel "f" {
  tile.launch "f" clusters "1" attributes {warps = 4 : i32} {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{has no packed product}}
    %2 = lane.packed prod %0, %0
  }
}
