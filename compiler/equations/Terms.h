#pragma once

#include "compiler/Rewriting.h"

/// Taking the terms of reductions apart.
namespace heddle::compiler {

/// A value that counts only where the conditions hold.
struct Masked {
  Value value;
  ValueSet conditions;
};

/// Looks through one mask or selection that gives `neutral` where its condition fails.
std::optional<Masked> peelMask(Value value, double neutral);
/// Looks through all of them.
Masked peelMasks(Value value, double neutral);

/// `value` before any casts that lose nothing.
Value narrowest(Value value);

using Sides = std::array<SmallVector<Value>, 2>;
/// Sorts a term's factors into the two sides of a matrix product, if they make one.
std::optional<Sides> findSides(ArrayRef<Value> factors, expr::ReduceOp loop,
                               Dependence &dependence);

/// Replaces the uses of an accumulator's final value by what `change` makes of it.
void changeResult(expr::AccumulateOp accumulator, function_ref<Value(Builder &, Value)> change);

} // namespace heddle::compiler
