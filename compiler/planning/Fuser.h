#pragma once

#include "compiler/planning/Passes.h"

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
  /// That holds only if its readers sum it at once, since it is not many times larger.
  bool expandsLittle = false;
  /// For each point, of the elementwise work behind it.
  int instructions = 0;
};

using Reads = SmallVector<expr::ReadOp>;
using Names = DenseSet<StringAttr>;
inline StringAttr nameOfTensor(Value tensor) { return expr::declarationOf(tensor).getNameAttr(); }

using TraitsByName = DenseMap<StringAttr, Traits>;

TraitsByName findTraits(expr::KernelOp kernel, const Facts &facts);

/// What has been settled about tensors, whatever the rules of `Fuser` would say.
struct Decisions {
  Names stored;
  /// Elementwise work that each of its readers does again.
  Names recomputed;
  /// Their launches are merged with no other.
  Names apart;
  /// Launches outside the kernel read them.
  Names exported;
};

/// Proposes which equations share a launch. It is quick, since it asks the mapper only what is
/// possible and not what it costs.
class Fuser {
public:
  Fuser(Context &context, const TraitsByName &traits, const Decisions &decisions)
      : context(context), facts(context.facts), traits(traits), decisions(decisions) {}
  /// Tensors that are no longer stored stay declared.
  void run(expr::KernelOp kernel);

private:
  /// Why an equation cannot go into a launch; empty if it can.
  using Obstacle = StringRef;

  // Fuser.cpp
  Traits traitsOf(Value tensor) const { return traits.lookup(nameOfTensor(tensor)); }
  void decide(expr::EquationOp equation);
  void tryWriteFromReader(expr::EquationOp equation, expr::EquationOp launch, const Reads &reads);
  bool isSmall(expr::EquationOp equation, const Reads &reads);
  std::optional<ValueSet> findRepeats(expr::EquationOp equation, expr::ReadOp read,
                                      Dependence &dependence);
  Obstacle whyNotHeld(expr::EquationOp launch, const ValueSet &indices, expr::EquationOp producer);
  Obstacle whyNotInlined(expr::EquationOp equation, expr::EquationOp launch, const Reads &reads);
  bool canLead(expr::EquationOp equation, expr::EquationOp launch);
  Obstacle whyNoProduct(expr::EquationOp equation, expr::EquationOp launch);

  // MergeLaunches.cpp
  bool tryMerge(expr::ReadOp a, expr::ReadOp b);
  void mergeNeighbours(expr::KernelOp kernel);
  void tryAppend(expr::EquationOp launch);

  Context &context;
  Facts &facts;
  const TraitsByName &traits;
  const Decisions &decisions;
  /// The indices of each launch that one block must hold whole.
  DenseMap<Operation *, ValueSet> held;
};

inline bool hasLoop(expr::EquationOp equation) {
  return !equation.getOps<expr::ReduceOp>().empty();
}
inline expr::EquationOp launchOf(Operation *op) { return op->getParentOfType<expr::EquationOp>(); }
/// Whether it is part of a recurrence, a scatter or a sort, whose launches are settled.
inline bool isSettled(Operation *op) { return !isa<expr::KernelOp>(launchOf(op)->getParentOp()); }

/// The one of a launch's `reads` that takes every point that `equation` writes, if there is one.
expr::ReadOp findWholeRead(expr::EquationOp equation, expr::EquationOp launch, const Reads &reads,
                           Facts &facts);
bool readsWhatWrites(expr::EquationOp reader, expr::EquationOp writer);

/// The reads of a tensor, by launch, in the order of the launches.
SmallVector<std::pair<expr::EquationOp, Reads>> findReaders(Value tensor);

} // namespace heddle::compiler
