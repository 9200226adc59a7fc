#include "compiler/analysis/Density.h"

#include "compiler/analysis/Alignment.h"

namespace heddle::compiler {

using namespace expr;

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

double estimateDensity(Value condition, const Facts &facts) {
  constexpr int samples = 256;
  if (!condition)
    return 1;
  Dependence dependence;
  Block scratch;
  Builder b(condition.getLoc(), condition.getContext());
  b.setInsertionPointToStart(&scratch);
  int passed = 0;
  for (int sample : llvm::seq(samples)) {
    IRMapping known;
    // Steps of irrational lengths spread the samples evenly.
    for (auto [number, index] : llvm::enumerate(dependence.of(condition))) {
      double place = std::fmod((sample + 0.5) * std::pow(1.324718, -1.0 - number), 1.0);
      known.map(index, b.size(static_cast<int64_t>(place * estimatePoints(index, facts))));
    }
    passed += llvm::all_of(conjunctsOf(condition),
                           [&](Value part) { return holdsAt(b, part, known, facts); });
  }
  return std::max(passed, 1) / double(samples);
}

} // namespace heddle::compiler
