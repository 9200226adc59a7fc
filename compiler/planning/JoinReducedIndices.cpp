// Threads share one index of a reduction, and a split cuts one. Where it has several, and none is
// long, that leaves most of the GPU idle, as in a weighted mean over a grid. They can become one
// index, at the price of divisions in the reads that do not walk them together.

#include "compiler/analysis/Alignment.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

/// The indices of a long reduction in the order of the largest read that uses them all, the
/// densest first. None if they cannot be joined.
static SmallVector<Value> findOrder(ReduceOp loop, const Facts &facts) {
  constexpr double fewPoints = 1024, mostPoints = 1 << 30;
  double points = estimatePoints(loop.getIndices(), facts);
  if (loop.getIndices().size() < 2 || loop->getNumOperands() || loop.getChunk() ||
      points < fewPoints || points > mostPoints)
    return {};
  Dependence dependence;
  auto reads = llvm::filter_to_vector(loop.getOps<ReadOp>(), [&](ReadOp read) {
    return llvm::all_of(loop.getIndices(), [&](Value i) { return dependence.uses(read, i); });
  });
  if (reads.empty())
    return {};
  ReadOp largest = *llvm::max_element(reads, [&](ReadOp a, ReadOp b) {
    return estimateBytes(a.getTensor().getType(), facts) <
           estimateBytes(b.getTensor().getType(), facts);
  });

  ValueSet order;
  for (int d : dimensionsByDensity(largest.getTensor().getType(), facts))
    for (Value index : llvm::reverse(loop.getIndices()))
      if (dependence.uses(largest.getSubscripts()[d], index))
        order.insert(index);
  order.insert_range(loop.getIndices());
  return order.takeVector();
}

static void join(Operation *work, int, Context &context) {
  for (ReduceOp loop : cast<EquationOp>(work).getOps<ReduceOp>()) {
    SmallVector<Value> order = findOrder(loop, context.facts);
    if (order.empty() ||
        !context.facts.holds(atMost(productOf(llvm::map_to_vector(order, extentOf)),
                                    std::numeric_limits<int32_t>::max())))
      continue;
    Value joined = order.front();
    for (Value outer : llvm::drop_begin(order))
      joined = joinPair(loop, outer, joined, context.facts);
  }
  simplify(work);
}

void joinReducedIndices(KernelOp kernel, Context &context) {
  // The model knows little of what divided subscripts cost, so they must gain much.
  constexpr double leastGain = 2;
  Estimator &estimator = *context.estimator;
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>())) {
    if (!productsIn(equation).empty() ||
        llvm::all_of(equation.getOps<ReduceOp>(),
                     [&](ReduceOp loop) { return findOrder(loop, context.facts).empty(); }))
      continue;
    Estimate now = estimator.estimate(equation, joinReducedIndices);
    double most = now.seconds / leastGain;
    if (now.leastSeconds + 2 * launchSeconds < most &&
        estimator.estimate(equation, joinReducedIndices, join, 1).seconds < most)
      join(equation, 1, context);
  }
}

} // namespace heddle::compiler
