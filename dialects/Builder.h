#pragma once

#include "dialects/tile/Tile.h"

namespace heddle {

/// Builds arithmetic on scalars and tiles alike. It infers result types, and folds as it goes.
class Builder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Builds just before `op`.
  explicit Builder(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}
  static Builder atStart(Block *block) {
    return {block->getParentOp()->getLoc(), block, block->begin()};
  }
  static Builder atEnd(Block *block) {
    return {block->getParentOp()->getLoc(), block, block->end()};
  }

  Type typeOf(DType type) { return expr::typeOf(getContext(), type); }

  Value constant(Number value, DType type);
  /// A constant of the element type of `other`.
  Value like(Value other, double value) { return constant(value, expr::dtypeOf(other)); }
  Value size(const plan::Expr &value, DType type = DType::i32);

  Value apply(expr::Function function, ValueRange inputs, bool isExact = false);
  Value convert(Value value, DType type, bool isExact = false);
  /// `op`, an `expr.apply` or `expr.cast`, on other operands.
  Value reapply(Operation *op, ValueRange inputs);

  /// On integers these promise not to wrap, so they are for positions and not for users' data.
  Value add(Value a, Value b) { return position(expr::Function::Add, a, b); }
  Value sub(Value a, Value b) { return position(expr::Function::Sub, a, b); }
  Value mul(Value a, Value b) { return position(expr::Function::Mul, a, b); }
  Value mul(Value a, int64_t b) { return mul(a, constant(b, expr::dtypeOf(a))); }
  Value quotient(Value a, Value b) { return apply(expr::Function::Quotient, {a, b}); }
  Value remainder(Value a, Value b) { return apply(expr::Function::Remainder, {a, b}); }
  Value min(Value a, Value b) { return apply(expr::Function::Min, {a, b}); }
  Value max(Value a, Value b) { return apply(expr::Function::Max, {a, b}); }
  Value less(Value a, Value b) { return apply(expr::Function::Less, {a, b}); }
  Value select(Value c, Value a, Value b) { return apply(expr::Function::Select, {c, a, b}); }
  /// A null condition is true.
  Value both(Value a, Value b) { return a && b ? apply(expr::Function::And, {a, b}) : a ? a : b; }
  Value identity(tile::Identity which) { return tile::IdOp::create(*this, getI32Type(), which); }
  Value isInRange(Value subscript, const plan::Expr &extent);

  /// `value`, with the axes of `type`.
  Value broadcast(Value value, Type type);

  struct IndexSpec {
    StringRef name;
    plan::Expr extent;
  };
  static IndexSpec specOf(Value index) { return {expr::nameOfIndex(index), expr::extentOf(index)}; }
  /// These leave the builder at the start of the new body.
  expr::EquationOp equation(ArrayRef<IndexSpec> indices);
  expr::ReduceOp reduction(ArrayRef<IndexSpec> indices, mlir::TypeRange results);

  /// Ends the body of a reduction with one accumulator, and leaves the builder after it.
  Value finishReduction(expr::ReduceOp loop, expr::Combiner combiner, Value term, Value where = {});
  Value mask(Value value, Number neutral, Value where = {});

  /// Declares a temporary at the start of the kernel.
  expr::TensorOp temporary(const llvm::Twine &name, ArrayRef<plan::Expr> shape, Type element);

private:
  Value position(expr::Function function, Value a, Value b) {
    return apply(function, {a, b}, !isFloat(expr::dtypeOf(a)));
  }
};

} // namespace heddle
