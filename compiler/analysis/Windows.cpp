#include "compiler/analysis/Windows.h"

#include "compiler/analysis/Alignment.h"

namespace heddle::compiler {

using namespace expr;

bool canBeWrittenOut(EquationOp equation, const Facts &facts) {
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

static SmallVector<Slide> collectSlides(EquationOp equation, const Facts &facts) {
  constexpr double longestStep = 8;

  Dependence dependence;
  SmallVector<Slide> slides;
  auto slideOf = [&](Value index) -> std::optional<Slide> {
    for (auto loop : equation.getOps<ReduceOp>())
      for (auto read : loop.getOps<ReadOp>())
        for (Value subscript : read.getSubscripts()) {
          double step = facts.estimate(dependence.slope(subscript, index).value_or(0));
          for (Value inner : loop.getIndices())
            if (step >= 1 && step <= longestStep && dependence.uses(subscript, inner))
              return Slide{index, int(step), int(estimatePoints(inner, facts)), inner};
        }
    return std::nullopt;
  };
  for (Value index : equation.getIndices())
    if (std::optional<Slide> slide = slideOf(index))
      slides.push_back(*slide);
  return slides;
}

SmallVector<Slide> findSlides(EquationOp equation, const Facts &facts) {
  return canBeWrittenOut(equation, facts) ? collectSlides(equation, facts) : SmallVector<Slide>();
}

SmallVector<Slide> findLongSlides(EquationOp equation, const Facts &facts) {
  constexpr double manyOutputs = 1 << 16, mostOperations = 64;
  auto loops = collect<ReduceOp>(equation);
  if (loops.size() != 1 || loops[0].getPart() || canBeWrittenOut(equation, facts) ||
      loops[0].getBody()->getOperations().size() > mostOperations ||
      Dependence().of(loops[0].getResults()).size() < equation.getIndices().size() ||
      estimatePoints(equation.getIndices(), facts) < manyOutputs ||
      llvm::any_of(productsIn(equation), [](AccumulateOp op) { return op.getPacked(); }))
    return {};
  return collectSlides(equation, facts);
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
