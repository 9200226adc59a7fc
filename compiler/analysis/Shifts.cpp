#include "compiler/analysis/Shifts.h"

#include <numbers>

namespace heddle::compiler {

using namespace expr;

namespace {

/// How a value changes if a shift is lower than the maximum, so that the sums are f times as large:
/// it is multiplied by f to the power `degree`, or `logs` times log f is added to it.
struct Change {
  int degree = 0, logs = 0;
  bool operator==(const Change &) const = default;
};

} // namespace

ApplyOp exponentOf(AccumulateOp sum) {
  ApplyOp weight = sum.isProduct() ? nullptr : matchApply(sum.getTerms().front(), Function::Exp2);
  return weight ? matchApply(weight.getInputs().front(), Function::ScaledSub) : nullptr;
}

/// Whether `scale` is `factor` times log2 e. A null factor is 1.
static bool isInBase2(Value scale, Value factor) {
  auto real = [](Value value) {
    std::optional<Number> number = constantOf(value);
    return number ? std::get<double>(convert(*number, DType::f64)) : std::nan("");
  };
  auto isLog2E = [](double ratio) { return std::abs(ratio / std::numbers::log2e - 1) < 0x1p-22; };
  ApplyOp product = matchApply(scale, Function::Mul);
  auto isFactor = [&](Value value) {
    // One of two reciprocals may be coarse.
    ApplyOp own = matchApply(value, Function::Div),
            other = factor ? matchApply(factor, Function::Div) : nullptr;
    return value == factor || (own && other && llvm::equal(own.getInputs(), other.getInputs()));
  };
  for (int side = 0; product && side < 2; ++side)
    if (isFactor(product.getInputs()[side]) && isLog2E(real(product.getInputs()[1 - side])))
      return true;
  return isLog2E(real(scale) / (factor ? real(factor) : 1));
}

bool allowsAnyShift(ReduceOp loop, AccumulateOp maximum) {
  using enum Function;
  Value scale, top;
  DenseMap<Value, Change> changes;
  for (auto [result, yielded] :
       llvm::zip(loop.getResults(), loop.getBody()->back().getOperands())) {
    auto sum = yielded.getDefiningOp<AccumulateOp>();
    changes[result].degree = bool(sum.getRescale());
    if (sum == maximum)
      changes[top = result].logs = -1;
    else if (ApplyOp exponent = sum.getRescale() ? exponentOf(sum) : nullptr)
      scale = exponent.getInputs()[2];
  }
  for (Operation *op = loop->getNextNode(); op; op = op->getNextNode()) {
    auto given = llvm::map_to_vector(inputsOf(op), [&](Value v) { return changes.lookup(v); });
    if (llvm::all_of(given, [](Change change) { return change == Change(); }))
      continue;
    auto apply = dyn_cast<ApplyOp>(op);
    if (!apply)
      return false;
    ValueRange inputs = apply.getInputs();
    given = llvm::map_to_vector(inputs, [&](Value v) { return changes.lookup(v); });
    bool hasLogs = llvm::any_of(given, std::mem_fn(&Change::logs)),
         hasDegree = llvm::any_of(given, std::mem_fn(&Change::degree));
    Function function = apply.getFunction();
    // The maximum is in the scores' units until it is scaled.
    if (bool isScaled = function == Mul || function == Fma;
        top && llvm::is_contained(inputs, top)) {
      if (!scale || hasDegree || (isScaled && !llvm::is_contained(inputs.take_front(2), top)) ||
          !isInBase2(scale, isScaled ? inputs[inputs[0] == top] : Value()))
        return false;
      if (isScaled) {
        changes[apply].logs = given.size() > 2 ? given[2].logs - 1 : -1;
        continue;
      }
    }
    ApplyOp test = function == Select ? matchApply(inputs[0], Equal) : nullptr;
    constexpr double lowest = std::numeric_limits<float>::lowest();
    if ((function == Mul || function == Div) && !hasLogs)
      changes[apply].degree = given[0].degree + (function == Mul ? 1 : -1) * given[1].degree;
    else if (function == Log && !hasLogs)
      changes[apply].logs = given[0].degree;
    else if (function == Add && !hasDegree)
      changes[apply].logs = given[0].logs + given[1].logs;
    else if (function == Max && !hasDegree && isConstant(inputs[1], lowest))
      changes[apply] = given[0];
    else if (function == Select && ((isConstant(inputs[1], 0) && !hasLogs) ||
                                    (test && test.getInputs()[0] == inputs[1] &&
                                     isConstant(test.getInputs()[1], HUGE_VAL))))
      changes[apply] = given[2];
    else if (function != Equal || !isConstant(inputs[1], hasLogs ? HUGE_VAL : 0))
      return false;
  }
  return isa<EquationOp>(loop->getParentOp());
}

AccumulateOp findTotal(ReduceOp loop, AccumulateOp maximum, Value index, Dependence &dependence) {
  AccumulateOp total;
  for (auto sum : loop.getOps<AccumulateOp>()) {
    // Weights in 32 bits would have no room beside the scores.
    auto isWide = [](Value term) { return storageBits(dtypeOf(term)) > 16; };
    if (sum != maximum &&
        (!sum.getRescale() || (sum.isProduct() && llvm::any_of(sum.getTerms(), isWide))))
      return nullptr;
    if (sum != maximum && exponentOf(sum))
      total = sum;
  }
  // Scores that climb with the position, as ALiBi's do, outgrow their shift at every step.
  auto isPosition = [&](Operation *op) {
    return isa<CastOp>(op) && isFloat(dtypeOf(op->getResult(0))) &&
           !isFloat(dtypeOf(op->getOperand(0))) && dependence.uses(op->getResult(0), index) &&
           llvm::none_of(coneOf(op->getResults(), loop), llvm::IsaPred<ReadOp, ReduceOp>);
  };
  return llvm::any_of(coneOf(maximum.getTerms(), loop), isPosition) ? nullptr : total;
}

} // namespace heddle::compiler
