// RUN: heddle-opt %s --verify-diagnostics

// expected-error @+1 {{needs a stride for each dimension}}
!short = !expr.tensor<["M", "N"], ["1"], f32>

// -----

expr.kernel "f" {
  %x = expr.tensor input "x" : <["4"], ["1"], f32>
  // expected-error @+1 {{needs 1 subscripts}}
  %0 = expr.read %x[] : <["4"], ["1"], f32>
}

// -----

expr.kernel "f" {
  %x = expr.tensor input "x" : <[], [], f32>
  expr.equation () {
    %0 = expr.constant 1.0 : f32
    // expected-error @+1 {{writes an input}}
    expr.write %0 to %x[] : <[], [], f32>
  }
}

// -----

expr.kernel "f" {
  // expected-error @+1 {{writes nothing}}
  expr.equation (%i < "N") {
    %0 = expr.constant 1.0 : f32
  }
}

// -----

%x = expr.constant 1.0 : f32
// expected-error @+1 {{needs 2 operands}}
%0 = expr.apply add %x : (f32) -> f32

// -----

%x = expr.constant 1.0 : f32
%y = expr.constant 1.0 : f64
// expected-error @+1 {{mixes element types}}
%0 = expr.apply add %x, %y : (f32, f64) -> f64

// -----

%x = expr.constant 1.0 : f32
// expected-error @+1 {{has the wrong result type}}
%0 = expr.apply less %x, %x : (f32, f32) -> f32

// -----

%x = expr.constant 1.0 : f32
// expected-error @+1 {{selects by a value that is not i1}}
%0 = expr.apply select %x, %x, %x : (f32, f32, f32) -> f32

// -----

%x = expr.constant 1.0 : f32
// expected-error @+1 {{needs an index}}
%0 = expr.reduce () -> (f32) {
  expr.yield %x : f32
}

// -----

%x = expr.constant 1.0 : f32
// expected-error @+1 {{must yield its result types}}
%0 = expr.reduce (%k < "K") -> (f64) {
  expr.yield %x : f32
}

// -----

%x = expr.constant 1.0 : f32
// expected-error @+1 {{must yield its own accumulators}}
%0 = expr.reduce (%k < "K") -> (f32) {
  expr.yield %x : f32
}

// -----

%x = expr.constant 1.0 : f32
%0 = expr.reduce (%j < "J", %k < "K") -> (f32) {
  // expected-error @+1 {{must be over the first index of its reduction}}
  %now, %before = expr.accumulate sum %x : f32 over %k -> f32
  expr.yield %now : f32
}

// -----

%x = expr.constant 1.0 : f16
%0 = expr.reduce (%k < "K") -> (f32) {
  // expected-error @+1 {{needs one term of the result's type, or two factors}}
  %now, %before = expr.accumulate sum %x : f16 over %k -> f32
  expr.yield %now : f32
}

// -----

%x = expr.constant 1.0 : f32
%0 = expr.reduce (%k < "K") -> (f32) {
  // expected-error @+1 {{can rescale only a sum}}
  %now, %before = expr.accumulate max %x : f32 over %k rescale %x -> f32
  expr.yield %now : f32
}

// -----

expr.kernel "f" {
  %y = expr.tensor output "y" : <["4"], ["1"], f32>
  expr.recurrence sweeps [0] descending [] {
    // expected-error @+1 {{is in a recurrence that needs a direction for each sweep}}
    expr.equation (%i < "4") {
      %0 = expr.constant 1.0 : f32
      expr.write %0 to %y[%i : i32] : <["4"], ["1"], f32>
    }
  }
}

// -----

expr.kernel "f" {
  %y = expr.tensor output "y" : <["4"], ["1"], f32>
  expr.recurrence sweeps [1] descending [false] {
    // expected-error @+1 {{lacks a dimension that its recurrence sweeps}}
    expr.equation (%i < "4") {
      %0 = expr.constant 1.0 : f32
      expr.write %0 to %y[%i : i32] : <["4"], ["1"], f32>
    }
  }
}

// -----

%x = expr.constant 1.0 : f32
%0 = expr.reduce (%k < "K") -> (f32) {
  // expected-error @+1 {{can leak only as a product with a condition}}
  %now, %before = expr.accumulate sum %x, %x : f32, f32 over %k leaks -> f32
  expr.yield %now : f32
}

// -----

expr.kernel "f" {
  // expected-error @+1 {{must hold one equation, recurrence, scatter or sort}}
  expr.launch {
    %x = expr.constant 1.0 : f32
  }
}

// -----

expr.kernel "f" {
  %y = expr.tensor output "y" : <[], [], f32>
  // expected-error @+1 {{needs both a form and a schedule, or neither}}
  expr.launch attributes {form = "rows"} {
    expr.equation () {
      %x = expr.constant 1.0 : f32
      expr.write %x to %y[] : <[], [], f32>
    }
  }
}

// -----

%n = expr.constant 2 : i32
// expected-error @+1 {{needs a limit for each index, or for none}}
%0 = expr.reduce (%j < "4", %k < "4") limits %n -> (i32) {
  %now, %before = expr.accumulate sum %k : i32 over %k -> i32
  expr.yield %now : i32
}

// -----

expr.kernel "f" {
  %y = expr.tensor output "y" : <["4"], ["1"], i32>
  expr.equation (%i < "4") {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{must run along an index of its equation}}
    %now, %before = expr.scan sum %i along %0 from %0 : i32
    expr.write %now to %y[%i : i32] : <["4"], ["1"], i32>
  }
}

// -----

expr.kernel "f" {
  %y = expr.tensor output "y" : <["4"], ["1"], i32>
  expr.equation (%i < "4") {
    %0 = expr.constant 0 : i32
    // expected-error @+1 {{can decay only as a sum}}
    %now, %before = expr.scan max %i along %i from %0 decay %i : i32 : i32
    expr.write %now to %y[%i : i32] : <["4"], ["1"], i32>
  }
}

// -----

expr.kernel "f" {
  %y = expr.tensor output "y" : <["8"], ["1"], i32>
  expr.equation (%i < "8") {
    // expected-error @+1 {{must run along the last index of a sort}}
    %sorted, %from, %among = expr.order %i along %i bits 8 from 0
    expr.write %from to %y[%i : i32] : <["8"], ["1"], i32>
  }
}
