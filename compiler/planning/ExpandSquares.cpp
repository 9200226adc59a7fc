// A variance must wait for its mean, so a row that no block can hold is read twice for the two.
// But sum((x - m)^2) is sum(x^2) - m * (2 * sum(x) - n * m), whose sums need no mean. In `f64` that
// cancels less than the rounding of an `f32` mean already costs.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Context.h"
#include "compiler/analysis/Dependence.h"
#include "compiler/equations/Passes.h"
#include "compiler/equations/Rewriting.h"
#include "compiler/equations/Terms.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

/// The `x - m` of a reduction that only sums its square, if `m` comes from another sum and `x` from
/// none.
static ApplyOp findDeviation(ReduceOp loop) {
  auto sums = collect<AccumulateOp>(loop);
  if (sums.size() != 1 || sums[0].isProduct() || sums[0].getCombiner() != Combiner::Sum ||
      sums[0].getWhere() || !sums[0].getNow().getType().isF32() || loop->getNumOperands())
    return nullptr;
  Masked term = peelMasks(sums[0].getTerms()[0], 0);
  ApplyOp square = term.conditions.empty() ? matchApply(term.value, Function::Mul) : nullptr;
  ApplyOp deviation = square && llvm::all_equal(square.getInputs())
                          ? matchApply(square.getInputs()[0], Function::Sub)
                          : nullptr;
  if (!deviation || isDefinedIn(deviation.getInputs()[1], loop))
    return nullptr;
  auto loopsBehind = [&](int side) {
    return llvm::filter_to_vector(coneOf(deviation.getInputs()[side], loop->getParentOp()),
                                  llvm::IsaPred<ReduceOp>);
  };
  auto behind = loopsBehind(1);
  auto isSum = [](AccumulateOp op) { return op.getCombiner() == Combiner::Sum; };
  return loopsBehind(0).empty() && behind.size() == 1 &&
                 cast<ReduceOp>(behind[0]).getExtents() == loop.getExtents() &&
                 llvm::all_of(collect<AccumulateOp>(behind[0]), isSum)
             ? deviation
             : nullptr;
}

static void expand(ReduceOp loop, ApplyOp deviation) {
  Builder b(loop);
  auto sumOf = [&](bool isSquared) {
    ReduceOp sum =
        b.reduction(llvm::map_to_vector(loop.getIndices(), Builder::specOf), b.getF64Type());
    IRMapping mapping;
    mapping.map(loop.getIndices(), sum.getIndices());
    Value x = b.convert(rebuild(b, deviation.getInputs()[0], loop, mapping), DType::f64);
    return b.finishReduction(sum, Combiner::Sum, isSquared ? b.mul(x, x) : x);
  };
  Value terms = sumOf(false), squares = sumOf(true);
  Value mean = b.convert(deviation.getInputs()[1], DType::f64);
  Value count = b.like(mean, 1);
  for (Value index : loop.getIndices())
    count = b.mul(count, b.convert(b.size(extentOf(index)), DType::f64));
  Value total = b.max(b.sub(squares, b.mul(mean, b.sub(b.add(terms, terms), b.mul(count, mean)))),
                      b.like(mean, 0));
  // An infinite term is infinitely far from a finite mean, and no terms sum to 0 whatever it is.
  Value infinity = b.like(mean, std::numeric_limits<double>::infinity());
  Value isFar = b.both(b.apply(Function::Equal, {squares, infinity}),
                       b.less(b.apply(Function::Abs, mean), infinity));
  Value isEmpty = b.apply(Function::Equal, {count, b.like(mean, 0)});
  total = b.select(b.apply(Function::Or, {isFar, isEmpty}), squares, total);
  for (Value result : loop.getResults())
    result.replaceAllUsesWith(b.convert(total, DType::f32));
}

static void expandIf(Operation *work, int expands, Context &context) {
  if (!expands)
    return;
  auto equation = cast<EquationOp>(work);
  for (auto loop : llvm::to_vector(equation.getOps<ReduceOp>()))
    if (ApplyOp deviation = findDeviation(loop))
      expand(loop, deviation);
  simplify(equation);
  mergeReductionsOf(equation, context.facts);
}

void expandSquares(KernelOp kernel, Context &context) {
  constexpr double longestHeld = 4096;
  if (4 * context.target.f64OperationsPerClock < context.target.f32OperationsPerClock)
    return;
  for (auto equation : kernel.getOps<EquationOp>())
    if (productsIn(equation).empty() &&
        llvm::any_of(equation.getOps<ReduceOp>(), [&](ReduceOp loop) {
          return estimatePoints(loop.getIndices(), context.facts) > longestHeld &&
                 findDeviation(loop);
        }))
      expandIf(equation, context.estimator->choose(equation, expandSquares, {0, 1}, expandIf),
               context);
}

} // namespace heddle::compiler
