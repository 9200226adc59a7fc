// A tile's axis holds one index, so a product whose rows, columns or sum are several short indices
// leaves its tiles nearly empty. Each such group can become one index, of which the old ones are
// the digits. That may cost a copy of an operand, so the mapper decides.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Cycle.h"
#include "compiler/mapping/LoopNest.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;
using Group = SmallVector<Value>;

static SmallVector<Group> findGroups(LoopNest nest) {
  constexpr double shortIndex = 32;
  auto products = productsIn(nest.equation);
  if (products.size() != 1 || collect<AccumulateOp>(nest.equation).size() != 1 ||
      products[0].getWhere() || products[0].getPacked() ||
      products[0].getCombiner() != Combiner::Sum || products[0]->getParentOp()->getNumOperands() ||
      nest.orientations().empty())
    return {};
  auto sidesOf = [&](Value index) {
    return nest.dependence.uses(products[0].getTerms()[0], index) +
           2 * nest.dependence.uses(products[0].getTerms()[1], index);
  };
  SmallVector<Group> groups(3);
  for (SmallVector<Value> order = nest.densestFirst(); Value index : llvm::reverse(order))
    if (int sides = sidesOf(index); sides == 1 || sides == 2)
      groups[sides - 1].push_back(index);
  for (Value index : products[0]->getBlock()->getArguments())
    if (sidesOf(index) == 3)
      groups[2].push_back(index);
  llvm::erase_if(groups, [&](const Group &group) {
    auto isTooLong = [&](Value index) {
      return nest.pointsOf(index) >= shortIndex || 2 * nest.pointsOf(index) > nest.pointsOf(group);
    };
    auto isWritten = [&](WriteOp write) {
      return llvm::all_of(
          group, [&](Value index) { return llvm::is_contained(write.getSubscripts(), index); });
    };
    return group.size() < 2 || llvm::any_of(group, isTooLong) ||
           (sidesOf(group[0]) != 3 && !llvm::all_of(nest.equation.getOps<WriteOp>(), isWritten));
  });
  return groups;
}

static void join(const Group &group, Facts &facts) {
  auto extents = llvm::map_to_vector(group, extentOf);
  facts.require(atMost(productOf(extents), std::numeric_limits<int32_t>::max()),
                "a product's indices are too long to join");
  replaceByDigits(group, addIndex(Value(group.front()).getParentBlock()->getParentOp(),
                                  llvm::join(llvm::map_range(group, nameOfIndex), ""),
                                  productOf(extents)));
}

static void joinIf(Operation *work, int joins, Context &context) {
  if (!joins)
    return;
  for (const Group &group : findGroups(LoopNest(cast<EquationOp>(work), context)))
    join(group, context.facts);
  simplify(work);
}

void joinIndices(KernelOp kernel, Context &context) {
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>()))
    if (!findGroups(LoopNest(equation, context)).empty())
      joinIf(equation, context.estimator->choose(equation, joinIndices, {0, 1}, joinIf), context);
}

} // namespace heddle::compiler
