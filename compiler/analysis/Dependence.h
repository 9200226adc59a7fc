#pragma once

#include "dialects/Builder.h"

#include <unordered_map>

namespace heddle::compiler {

/// Which indices a value of an equation varies with. Answers are remembered, so make a new one
/// after changing the operations that it has seen.
class Dependence {
public:
  /// A running accumulator counts as varying with no index of its own reduction.
  const ValueSet &of(Value value);
  ValueSet of(ValueRange values);
  bool uses(Value value, Value index) { return of(value).contains(index); }
  /// Takes the quotient of an index for an index of its own, as it is once the index is split. Call
  /// it before asking anything.
  void separate(Value quotient, Value index);

  /// `c`, if `value` is exactly `c * index` plus something that does not vary with `index`.
  std::optional<plan::Expr> slope(Value value, Value index);

private:
  std::unordered_map<const void *, ValueSet> known;
};

/// The expression behind an integer constant or an `expr.size`.
std::optional<plan::Expr> sizeOf(Value value);

/// Where an index of a reduction ends, if that may be short of its extent.
Value limitOf(Value index);

/// The conditions that an `and` joins; none for a null value.
ValueSet conjunctsOf(Value condition);

/// The operations inside `scope` that `values` are computed from, each after its operands.
/// The search does not go past values for which `stopsAt` is true.
SmallVector<Operation *> coneOf(ValueRange values, Operation *scope,
                                function_ref<bool(Value)> stopsAt = nullptr);

/// The operands of `op`, and the values from outside that its regions use.
SmallVector<Value> inputsOf(Operation *op);

inline bool isDefinedIn(Value value, Operation *op) {
  return op->isAncestor(value.getParentBlock()->getParentOp());
}

template <typename Op>
SmallVector<Op> collect(Operation *scope) {
  SmallVector<Op> found;
  scope->walk<mlir::WalkOrder::PreOrder>([&](Op op) { found.push_back(op); });
  return found;
}

SmallVector<expr::AccumulateOp> productsIn(Operation *scope);

/// Whether a read is somewhere else at each step of an unfolded recurrence, which may be writing
/// its tensor meanwhile.
bool variesByStep(expr::ReadOp read);

/// A kernel's launches, each with the number of the first of its loop, or else its own.
SmallVector<std::pair<size_t, expr::LaunchOp>> numberLoops(expr::KernelOp kernel);

/// Whether a reduction is there for a rare case, and typically takes no step.
inline bool isSeldomRun(expr::ReduceOp loop) {
  return !loop.getPart() && loop.getChunk() == plan::Expr(1);
}

/// The write of an equation that has only one.
inline expr::WriteOp soleWriteOf(expr::EquationOp equation) {
  return *equation.getOps<expr::WriteOp>().begin();
}

/// Until fusion is done: whether an equation writes only some points of a tensor.
inline bool isUpdate(expr::EquationOp equation) {
  return llvm::any_of(equation.getOps<expr::WriteOp>(), [](expr::WriteOp write) {
    return !llvm::all_of(write.getSubscripts(), llvm::IsaPred<BlockArgument>);
  });
}

/// A write's subscript, without the condition that may send it outside the tensor.
Value withoutCondition(Value subscript);

} // namespace heddle::compiler
