#include "compiler/analysis/Windows.h"

#include "compiler/analysis/Alignment.h"

namespace heddle::compiler {

using namespace expr;

static bool canBeWrittenOut(EquationOp equation, const Facts &facts) {
  constexpr double mostOperations = 2048, mostPoints = 192;
  double operations = 0;
  for (ReduceOp loop : collect<ReduceOp>(equation)) {
    double points = estimatePoints(loop.getIndices(), facts);
    operations += points * loop.getBody()->getOperations().size() / 4;
    if (loop->getParentOp() != equation || loop.getPart() || !(points >= 1 && points <= mostPoints))
      return false;
  }
  return operations <= mostOperations;
}

SmallVector<Slide> findSlides(EquationOp equation, const Facts &facts) {
  constexpr double longestStep = 8;
  if (!canBeWrittenOut(equation, facts))
    return {};
  Dependence dependence;
  SmallVector<Slide> slides;
  auto slideOf = [&](Value index) -> std::optional<Slide> {
    for (auto loop : equation.getOps<ReduceOp>())
      for (auto read : loop.getOps<ReadOp>())
        for (Value subscript : read.getSubscripts()) {
          double step = facts.estimate(dependence.slope(subscript, index).value_or(0));
          for (Value inner : loop.getIndices())
            if (step >= 1 && step <= longestStep && dependence.uses(subscript, inner))
              return Slide{index, int(step), int(estimatePoints(inner, facts))};
        }
    return std::nullopt;
  };
  for (Value index : equation.getIndices())
    if (std::optional<Slide> slide = slideOf(index))
      slides.push_back(*slide);
  return slides;
}

SmallVector<Value> densestFirst(EquationOp equation, const Facts &facts) {
  auto writes = collect<WriteOp>(equation);
  WriteOp write = *llvm::max_element(writes, [](WriteOp a, WriteOp b) {
    return a.getSubscripts().size() < b.getSubscripts().size();
  });
  ValueSet order;
  auto isLeft = [&](int d) { return !order.contains(write.getSubscripts()[d]); };
  while (std::optional<int> d = densestDimension(write.getTensor().getType(), facts, isLeft))
    order.insert(write.getSubscripts()[*d]);
  order.insert_range(equation.getIndices());
  return SmallVector<Value>(order.getArrayRef());
}

} // namespace heddle::compiler
