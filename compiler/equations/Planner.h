#pragma once

#include "compiler/Context.h"
#include "compiler/Rewriting.h"

namespace heddle::compiler {

/// What lies behind a tensor, if nothing before it were stored.
struct Traits {
  bool hasReduction = false, hasProduct = false;
  /// One of its inputs has a product behind it.
  bool followsProduct = false;
  /// It is a product, or elementwise work on one.
  bool isProductSized = false;
  /// It is far larger than what it is made from, so that storing it costs more than making it.
  bool expands = false;
};

using Reads = SmallVector<expr::ReadOp>;
using Names = DenseSet<StringAttr>;

/// Decides, for `fuse-equations`, which equations share a launch.
class Planner {
public:
  Planner(Context &context, const Names &stored)
      : context(context), facts(context.facts), stored(stored) {}
  void run(expr::KernelOp kernel);

private:
  // FuseEquations.cpp
  Traits findTraits(expr::EquationOp equation);
  void decide(expr::EquationOp equation);
  void tryWriteFromReader(expr::EquationOp equation, expr::EquationOp launch, const Reads &reads);
  bool isCheaperStored(expr::EquationOp equation, expr::EquationOp launch, const Reads &reads);
  bool isSmall(expr::EquationOp equation, const Reads &reads);
  std::optional<ValueSet> findRepeats(expr::EquationOp equation, expr::ReadOp read,
                                      Dependence &dependence);
  bool areColumns(const ValueSet &indices);
  bool canHold(expr::EquationOp launch, const ValueSet &indices, expr::EquationOp producer);
  bool fits(expr::EquationOp equation, expr::EquationOp launch, const Reads &reads);
  bool canLead(expr::EquationOp equation, expr::EquationOp launch);
  bool keepsProductForm(expr::EquationOp equation, expr::EquationOp launch);

  // MergeLaunches.cpp
  bool tryMerge(expr::ReadOp a, expr::ReadOp b);
  void mergeNeighbours(expr::KernelOp kernel);

  Context &context;
  Facts &facts;
  /// Temporaries that are not to be inlined.
  const Names &stored;
  DenseMap<Value, Traits> traits;
  DenseMap<Operation *, ValueSet> held;
};

inline bool hasLoop(expr::EquationOp equation) {
  return !equation.getOps<expr::ReduceOp>().empty();
}
inline expr::EquationOp launchOf(Operation *op) { return op->getParentOfType<expr::EquationOp>(); }
/// Whether it is part of a recurrence or a scatter, whose launches are settled.
inline bool isSettled(Operation *op) { return !isa<expr::KernelOp>(launchOf(op)->getParentOp()); }

/// The reads of a tensor, by launch, in the order of the launches.
SmallVector<std::pair<expr::EquationOp, Reads>> findReaders(Value tensor);

} // namespace heddle::compiler
