// A sum that follows a running maximum is right for any shift that is near that maximum. So where
// the sum is a whole tile, its shift stays until a weight would pass 256, and most steps rescale
// nothing. At the end the sums catch up, unless any shift gives the same results. In that case most
// steps do not even find their maximum: the sum of their weights shows that the shift may stay.

#include "compiler/tiles/Generator.h"

#include "llvm/Support/SaveAndRestore.h"

#include <numbers>

namespace heddle::compiler {

using namespace expr;
namespace scf = mlir::scf;

namespace {

/// How a value changes if a shift is lower than the maximum, so that the sums are f times as large:
/// it is multiplied by f to the power `degree`, or `logs` times log f is added to it.
struct Change {
  int degree = 0, logs = 0;
  bool operator==(const Change &) const = default;
};

} // namespace

/// The `(score - shift) * scale` whose powers of 2 a sum adds up, if that is all it does.
static ApplyOp exponentOf(AccumulateOp sum) {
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

/// Whether the equation writes the same for any shift, as it does ratios and log-sums.
static bool allowsAnyShift(ReduceOp loop, AccumulateOp maximum) {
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

/// The sum of the weights themselves, if that shows when a shift has become too low.
static AccumulateOp findTotal(ReduceOp loop, AccumulateOp maximum, Value index,
                              Dependence &dependence) {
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

void Generator::findLagging(Pass &pass) {
  ValueSet rules;
  bool hasTile = false;
  for (auto sum : pass.loop.getOps<AccumulateOp>()) {
    if (!sum.getRescale())
      continue;
    rules.insert(sum.getRescale());
    hasTile |= tiling.products.contains(sum);
    // A weight that is scaled before it is rounded may have no room left.
    for (Operation *op : coneOf(sum.getTerms(), pass.loop))
      if (isa<CastOp>(op) && dtypeOf(op->getResult(0)) == DType::f16 &&
          op->getBlock() == sum->getBlock() && dtypeOf(op->getOperand(0)) == DType::f32 &&
          !matchApply(op->getOperand(0), Function::Exp2))
        return;
  }
  if (!hasTile || rules.size() != 1)
    return;
  pass.rule = rules.front();
  for (Operation *op : coneOf(pass.rule, pass.loop))
    if (isa<AccumulateOp>(op) && op->getBlock() == pass.loop.getBody())
      pass.lagging = cast<AccumulateOp>(op);
  if (schedule.mma != Schedule::Mma::Fma && !pass.inner && allowsAnyShift(pass.loop, pass.lagging))
    pass.total = findTotal(pass.loop, pass.lagging, pass.index, dependence);
  if (!pass.total)
    pass.carried[pass.rule.getDefiningOp()] = initialOf(pass.lagging, pass);
}

/// What a sum is multiplied by when its shift moves.
Value Generator::emitRule(const Pass &pass, Value before, Value now) {
  llvm::SaveAndRestore outside(values);
  values.map(AccumulateOp(pass.lagging).getBefore(), before);
  values.map(AccumulateOp(pass.lagging).getNow(), now);
  emitAgain(pass.rule, [&](Value value) {
    return value.getDefiningOp<AccumulateOp>() || !isDefinedIn(value, pass.loop);
  });
  return values.lookup(pass.rule);
}

void Generator::emitLagging(Value maximum) {
  constexpr double largestWeight = 256;
  Pass &pass = *current;
  Value &shift = pass.carried[pass.rule.getDefiningOp()];
  values.map(pass.lagging.getBefore(), shift);
  Value stays = b.less(b.like(shift, 1 / largestWeight), emitRule(pass, shift, maximum));
  shift = b.select(stays, shift, maximum);
  values.map(pass.lagging.getNow(), shift);
}

/// Weighs the scores by the shift in hand. Only if that fails does the step look for its maximum,
/// and weigh them again.
void Generator::emitHopefulStep(Value hasShift) {
  // Beyond the first, the product of the shift and the scale would lose too much in rounding.
  constexpr double largestOffset = 128, largestSum = 1024;
  Pass &pass = *current;
  ValueSet moving(llvm::from_range, pass.lagging->getResults()), handed;
  SmallVector<Operation *> weighing;
  SmallVector<AccumulateOp> products;
  for (Operation &op : pass.loop.getBody()->without_terminator()) {
    auto moved = llvm::filter_to_vector(inputsOf(&op), [&](Value v) { return moving.contains(v); });
    if (tiling.products.contains(&op)) {
      products.push_back(cast<AccumulateOp>(op));
      handed.insert_range(moved);
    } else if (&op != pass.lagging && moved.empty()) {
      emit(&op);
    } else {
      weighing.push_back(&op);
      moving.insert_range(op.getResults());
    }
  }
  for (Operation *op : weighing)
    if (auto accumulator = dyn_cast<AccumulateOp>(op))
      handed.insert(accumulator.getNow());

  // Builds one side of a branch, which gives the values that are handed on, and `last()`.
  auto side = [&](function_ref<void(Operation *)> emitOne, function_ref<Value()> last = {}) {
    llvm::SaveAndRestore outside(values);
    llvm::SaveAndRestore carried(pass.carried);
    llvm::for_each(weighing, emitOne);
    auto results = llvm::map_to_vector(handed, [&](Value v) { return values.lookup(v); });
    if (last)
      results.push_back(last());
    scf::YieldOp::create(b, results);
  };
  auto choose = [&](Value condition, function_ref<void()> then, function_ref<void()> otherwise) {
    return scf::IfOp::create(
        b, condition, [&](auto &&...) { then(); }, [&](auto &&...) { otherwise(); });
  };

  ApplyOp exponent = exponentOf(pass.total);
  Value shift = pass.carried[pass.lagging], before = pass.carried[pass.total];
  Value scale = values.lookup(exponent.getInputs()[2]);
  Value offset = b.apply(Function::Neg, b.mul(shift, scale));
  auto inWarp = [&](Value holds) -> Value { return tile::AllOp::create(b, b.getI1Type(), holds); };
  Value isSmall = inWarp(b.less(b.apply(Function::Abs, offset), b.like(offset, largestOffset)));
  auto keepShift = [&](Operation *op) {
    if (op == pass.lagging)
      values.map(op->getResults(), std::array{shift, shift});
    else if (op == pass.rule.getDefiningOp())
      values.map(pass.rule, b.broadcast(b.like(shift, 1), shift.getType()));
    else if (op == exponent)
      values.map(op->getResult(0),
                 b.apply(Function::Fma, {values.lookup(op->getOperand(0)), scale, offset}));
    else
      emit(op);
  };
  auto staysSmall = [&] {
    Value growth = b.sub(pass.carried[pass.total], before);
    return inWarp(b.less(growth, b.like(growth, largestSum)));
  };
  Block *hope = nullptr;
  scf::IfOp first = choose(
      b.both(hasShift, isSmall), [&] { hope = b.getBlock(), side(keepShift, staysSmall); },
      [&] {
        SmallVector<Value> results;
        for (Value hoped : hope->back().getOperands().drop_back())
          results.push_back(tile::UndefinedOp::create(b, hoped.getType()));
        results.push_back(b.constant(int64_t(0), DType::boolean));
        scf::YieldOp::create(b, results);
      });
  scf::IfOp second = choose(
      first.getResults().back(), [&] { scf::YieldOp::create(b, first.getResults().drop_back()); },
      [&] { side([&](Operation *op) { emit(op); }); });
  for (auto [value, result] : llvm::zip(handed, second.getResults())) {
    values.map(value, result);
    if (auto accumulator = value.getDefiningOp<AccumulateOp>())
      pass.carried[accumulator] = result;
  }
  for (AccumulateOp product : products)
    emitAccumulator(product);
}

void Generator::catchUp(Pass &pass) {
  auto isMaximumRead = [&](mlir::OpOperand &yielded) {
    return yielded.get() == pass.lagging.getNow() &&
           !pass.loop.getResult(yielded.getOperandNumber()).use_empty();
  };
  if (pass.total || (allowsAnyShift(pass.loop, pass.lagging) &&
                     llvm::none_of(pass.loop.getBody()->back().getOpOperands(), isMaximumRead)))
    return;
  Value factor =
      emitRule(pass, pass.carried[pass.rule.getDefiningOp()], pass.carried[pass.lagging]);
  for (auto sum : pass.loop.getOps<AccumulateOp>())
    if (sum.getRescale())
      values.map(sum.getNow(), b.mul(values.lookup(sum.getNow()), factor));
}

} // namespace heddle::compiler
