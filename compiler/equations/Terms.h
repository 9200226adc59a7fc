#pragma once

#include "compiler/analysis/Facts.h"
#include "compiler/equations/Rewriting.h"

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

/// Whether `value` is sure to be 0 where `condition` fails, as a softmax's weight is, even if it is
/// read from a temporary.
bool isZeroUnless(Value value, Value condition);

/// `value` before any casts that lose nothing.
Value narrowest(Value value);

/// `quotient` is `index // size`.
struct Grouping {
  Value quotient;
  BlockArgument index;
  plan::Expr size;
};

/// The division of one of the equation's indices through which its largest input is read, if that
/// leaves whole groups.
std::optional<Grouping> findGrouping(expr::EquationOp equation, Facts &facts);

using Sides = std::array<SmallVector<Value>, 2>;
/// Sorts a term's factors into the two sides of a matrix product, if they make one.
std::optional<Sides> findSides(ArrayRef<Value> factors, expr::ReduceOp loop,
                               Dependence &dependence);

/// Replaces the uses of an accumulator's final value by what `change` makes of it.
void changeResult(expr::AccumulateOp accumulator, function_ref<Value(Builder &, Value)> change);

/// A factor, or the divisor of `division`.
struct Scale {
  Value value;
  expr::ApplyOp division;

  Value applyTo(Builder &b, Value other) const {
    return division ? b.reapply(division, {other, value})
                    : b.apply(expr::Function::Mul, {other, b.convert(value, expr::dtypeOf(other))});
  }
};
/// Applies to a sum's result what was taken out of its terms. If it `mayBeEmpty`, it is 0 then,
/// whatever the scales are.
void scaleResult(expr::AccumulateOp sum, ArrayRef<Scale> scales, bool mayBeEmpty, Facts &facts);

/// Whether it is sure to be a finite number above 0.
bool isPositive(Value value, Facts &facts);
bool mayHaveNoPoints(expr::ReduceOp loop, Facts &facts);

} // namespace heddle::compiler
