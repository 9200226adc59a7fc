#include "compiler/mapping/LoopNest.h"

#include "compiler/analysis/Alignment.h"

namespace heddle::compiler {

using namespace expr;

double LoopNest::pointsOf(ValueRange indices) const { return estimatePoints(indices, facts); }

std::nullopt_t LoopNest::refuse(Refusal why, int progress) {
  if (progress >= furthest) {
    furthest = progress;
    refusal = std::move(why);
  }
  return std::nullopt;
}

bool LoopNest::canBeWrittenOut() const {
  constexpr double mostOperations = 2048, mostPoints = 192;
  double operations = 0;
  for (ReduceOp loop : collect<ReduceOp>(equation)) {
    double points = pointsOf(loop.getIndices());
    operations += points * loop.getBody()->getOperations().size() / 4;
    if (loop->getParentOp() != equation || loop.getPart() || !(points >= 1 && points <= mostPoints))
      return false;
  }
  return operations <= mostOperations;
}

SmallVector<Slide> LoopNest::collectSlides() {
  constexpr double longestStep = 16;
  SmallVector<Slide> found;
  auto slideOf = [&](Value index) -> std::optional<Slide> {
    for (auto loop : equation.getOps<ReduceOp>())
      for (auto read : loop.getOps<ReadOp>())
        for (Value subscript : read.getSubscripts()) {
          double step = facts.estimate(dependence.slope(subscript, index).value_or(0));
          for (Value inner : loop.getIndices())
            if (step >= 1 && step <= longestStep && dependence.uses(subscript, inner))
              return Slide{index, int(step), int(pointsOf(inner)), inner};
        }
    return std::nullopt;
  };
  for (Value index : equation.getIndices())
    if (std::optional<Slide> slide = slideOf(index))
      found.push_back(*slide);
  return found;
}

SmallVector<Slide> LoopNest::slides() {
  return canBeWrittenOut() ? collectSlides() : SmallVector<Slide>();
}

SmallVector<Slide> LoopNest::longSlides() {
  constexpr double manyOutputs = 1 << 16, mostOperations = 64;
  auto loops = collect<ReduceOp>(equation);
  if (loops.size() != 1 || loops[0].getPart() || canBeWrittenOut() ||
      loops[0].getBody()->getOperations().size() > mostOperations ||
      dependence.of(loops[0].getResults()).size() < equation.getIndices().size() ||
      pointsOf(equation.getIndices()) < manyOutputs ||
      llvm::any_of(productsIn(equation), [](AccumulateOp op) { return op.getPacked(); }))
    return {};
  return collectSlides();
}

Value LoopNest::findInterleaved() {
  auto writes = collect<WriteOp>(equation);
  std::optional<int> d = unitDimension(writes[0].getTensor().getType());
  if (writes.size() > 1 || !d)
    return nullptr;
  Value subscript = writes[0].getSubscripts()[*d];
  for (Value index : dependence.of(subscript))
    if (dependence.of(subscript).size() == 2 &&
        dependence.slope(subscript, index) == plan::Expr(1) &&
        (extentOf(index) == 2 || extentOf(index) == 4))
      return index;
  return nullptr;
}

bool LoopNest::reusesOperands() {
  return !orientations().empty() || !slides().empty() || isBatchOfTinyProducts();
}

SmallVector<Value> LoopNest::densestFirst() const {
  auto writes = collect<WriteOp>(equation);
  WriteOp write = *llvm::max_element(writes, [](WriteOp a, WriteOp b) {
    return a.getSubscripts().size() < b.getSubscripts().size();
  });
  ValueSet order;
  Dependence own;
  for (int d : dimensionsByDensity(write.getTensor().getType(), facts)) {
    // Of the indices that spell out one subscript, the longest has most of the neighbours.
    SmallVector<Value> indices(own.of(write.getSubscripts()[d]).getArrayRef());
    llvm::stable_sort(indices, [&](Value a, Value b) { return pointsOf(a) > pointsOf(b); });
    if (!indices.empty())
      order.insert(indices.front());
  }
  order.insert_range(EquationOp(equation).getIndices());
  return SmallVector<Value>(order.getArrayRef());
}

} // namespace heddle::compiler
