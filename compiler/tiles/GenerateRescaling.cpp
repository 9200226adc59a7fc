// A sum that follows a running maximum is right for any shift that is near that maximum. So where
// the sum is a whole tile, its shift stays until a weight would pass 256, and most steps rescale
// nothing. At the end the sums catch up, unless only their ratios are used.
#include "compiler/tiles/Generator.h"

#include "llvm/Support/SaveAndRestore.h"

namespace heddle::compiler {

using namespace expr;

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

/// Whether what the equation writes stays the same if all the rescaled sums of `loop` are
/// multiplied by one factor.
static bool usesOnlyRatios(ReduceOp loop, AccumulateOp maximum) {
  DenseMap<Value, int> degrees;
  for (auto [result, yielded] : llvm::zip(loop.getResults(), loop.getBody()->back().getOperands()))
    if (yielded == maximum.getNow() && !result.use_empty())
      return false;
    else
      degrees[result] = bool(yielded.getDefiningOp<AccumulateOp>().getRescale());
  for (Operation *op = loop->getNextNode(); op; op = op->getNextNode()) {
    auto given = llvm::map_to_vector(inputsOf(op), [&](Value v) { return degrees.lookup(v); });
    if (llvm::all_of(given, std::logical_not()))
      continue;
    auto apply = dyn_cast<ApplyOp>(op);
    if (!apply)
      return false;
    using enum Function;
    if (apply.getFunction() == Mul || apply.getFunction() == Div)
      degrees[apply] = given[0] + (apply.getFunction() == Mul ? given[1] : -given[1]);
    else if (apply.getFunction() == Select && isConstant(apply.getInputs()[1], 0))
      degrees[apply] = given[2];
    else if (apply.getFunction() != Equal || !isConstant(apply.getInputs()[1], 0))
      return false;
  }
  return isa<EquationOp>(loop->getParentOp());
}

void Generator::catchUp(Pass &pass) {
  if (usesOnlyRatios(pass.loop, pass.lagging))
    return;
  Value factor =
      emitRule(pass, pass.carried[pass.rule.getDefiningOp()], pass.carried[pass.lagging]);
  for (auto sum : pass.loop.getOps<AccumulateOp>())
    if (sum.getRescale())
      values.map(sum.getNow(), b.mul(values.lookup(sum.getNow()), factor));
}

} // namespace heddle::compiler
