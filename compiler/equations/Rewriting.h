#pragma once

#include "compiler/analysis/Dependence.h"

/// Edits that several passes make.
namespace heddle::compiler {

/// Folds constants, shares equal values and erases unused ones inside `scope`. In an equation it
/// also moves each value out of the reductions that it does not vary with.
void simplify(Operation *scope);

/// Builds `value` again at `b`, with whatever it needs from inside `scope` that is not mapped.
Value rebuild(Builder &b, Value value, Operation *scope, IRMapping &mapping);

/// Makes `value` a temporary over `indices`, with an equation before the one that it is in, and
/// gives a read of it that stands just after `value`.
Value outline(Value value, ArrayRef<Value> indices, const llvm::Twine &name);

/// These change the indices of an equation or a reduction.
void setExtent(Value index, const plan::Expr &extent);
Value addIndex(Operation *loop, const llvm::Twine &name, const plan::Expr &extent);
/// It must have no uses but as an anchor.
void eraseIndex(Value index);

/// Whether an index is used only to tie a mask or an accumulator to its loop.
bool isAnchor(mlir::OpOperand &use);

/// The same memory as another type; equal views are one value.
Value viewAs(Value tensor, expr::TensorType type);

/// The digits of a number, the last the fastest. The first is not reduced.
SmallVector<Value> digitsOf(Builder &b, Value number, ArrayRef<plan::Expr> radices);
/// Erases the indices, whose uses get the digits of another index of their loop.
void replaceByDigits(ArrayRef<Value> indices, Value joined);

/// As a conjunction of comparisons, where it can be one.
Value negate(Builder &b, Value condition, int depth = 0);
Value conjunctionOf(Builder &b, const ValueSet &conditions);

/// The names of the user's equations that an equation computes, for `heddle explain`.
SmallVector<StringRef> coveredBy(expr::EquationOp equation);
void addCovered(expr::EquationOp equation, ArrayRef<StringRef> names);

} // namespace heddle::compiler
