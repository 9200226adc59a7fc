// A sum that follows a running maximum is right for any shift that is near that maximum. So where
// the sum is a whole tile, its shift stays until a weight would pass 256, and most steps rescale
// nothing. At the end the sums catch up, unless any shift gives the same results. In that case most
// steps do not even find their maximum: the sum of their weights shows that the shift may stay.

#include "compiler/analysis/Shifts.h"
#include "compiler/tiles/Generator.h"

#include "llvm/Support/SaveAndRestore.h"

namespace heddle::compiler {

using namespace expr;
namespace scf = mlir::scf;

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
