#include "compiler/analysis/Density.h"

#include "compiler/analysis/Alignment.h"

namespace heddle::compiler {

using namespace expr;

bool readsData(Value value) {
  auto equation = value.getParentRegion()->getParentOfType<EquationOp>();
  return llvm::any_of(coneOf(value, equation), llvm::IsaPred<ReadOp, ScalarOp>);
}

/// `known` has a constant for each index.
static bool holdsAt(Builder &b, Value condition, IRMapping &known, const Facts &facts) {
  for (Operation *op :
       coneOf(condition, condition.getParentRegion()->getParentOfType<EquationOp>())) {
    Value result = op->getResult(0);
    if (auto size = dyn_cast<SizeOp>(op))
      known.map(result, b.constant(convert(facts.estimate(size.getValue()), dtypeOf(result)),
                                   dtypeOf(result)));
    else if (isa<ConstantOp>(op))
      known.map(result, result);
    else if (isa<ApplyOp, CastOp>(op))
      known.map(result, b.reapply(op, llvm::map_to_vector(op->getOperands(), [&](Value input) {
                                    return known.lookupOrDefault(input);
                                  })));
    else
      return true;
  }
  return !isConstant(known.lookupOrDefault(condition), 0);
}

double estimateDensity(const ValueSet &conditions, const Facts &facts) {
  constexpr int samples = 256;
  if (conditions.empty())
    return 1;
  Dependence dependence;
  // Data can equal only one value of an index.
  double share = 1;
  for (Value part : conditions)
    for (int side = 0; matchApply(part, Function::Equal) && side < 2; ++side) {
      Value index = part.getDefiningOp()->getOperand(side);
      Value data = part.getDefiningOp()->getOperand(1 - side);
      while (auto conversion = index.getDefiningOp<CastOp>())
        index = conversion.getInput();
      if (isa<BlockArgument>(index) && !dependence.uses(data, index) && readsData(data))
        share /= std::max(estimatePoints(index, facts), 1.0);
    }
  Block scratch;
  Builder b(conditions[0].getLoc(), conditions[0].getContext());
  b.setInsertionPointToStart(&scratch);
  ValueSet indices = dependence.of(conditions.getArrayRef());
  int passed = 0;
  for (int sample : llvm::seq(samples)) {
    IRMapping known;
    // Steps of irrational lengths spread the samples evenly.
    for (auto [number, index] : llvm::enumerate(indices)) {
      double place = std::fmod((sample + 0.5) * std::pow(1.324718, -1.0 - number), 1.0);
      known.map(index, b.size(static_cast<int64_t>(place * estimatePoints(index, facts))));
    }
    passed += llvm::all_of(conditions, [&](Value part) { return holdsAt(b, part, known, facts); });
  }
  return share * std::max(passed, 1) / samples;
}

} // namespace heddle::compiler
