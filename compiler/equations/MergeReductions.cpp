// Puts reductions over the same extents into one pass.
//
// Independent ones simply share a loop. A sum that depends on a maximum r can too, if its term is
// g(x) * exp(x - r): it uses the maximum so far, and whenever that moves from r to r' the partial
// sum is multiplied by exp(r - r'). Any other dependence must be a factor, which is moved behind
// the sum first. A streaming softmax and flash attention both come out of these two rules.

#include "compiler/analysis/Alignment.h"
#include "compiler/equations/Passes.h"
#include "compiler/equations/Terms.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "llvm/ADT/SetOperations.h"

#include <numbers>

namespace heddle::compiler {

using namespace expr;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double lowest = std::numeric_limits<float>::lowest();

/// The casts that the language lets a softmax's shift and normaliser cross.
static bool isRounding(Operation *op) {
  using enum DType;
  return isa<CastOp>(op) && isFloat(dtypeOf(op->getOperand(0))) &&
         dtypeOf(op->getOperand(0)) != f64 &&
         llvm::is_contained({f32, tf32, f16, bf16}, dtypeOf(op->getResult(0)));
}

/// The operands that `op` is proportional to.
static SmallVector<mlir::OpOperand *> linearOperands(Operation *op) {
  Value result = op->getResult(0);
  if (matchApply(result, Function::Mul))
    return {&op->getOpOperand(0), &op->getOpOperand(1)};
  if (peelMask(result, 0))
    return {&op->getOpOperand(isa<MaskOp>(op) ? 0 : 1)};
  if (isRounding(op) || matchApply(result, Function::Div) || matchApply(result, Function::Neg))
    return {&op->getOpOperand(0)};
  return {};
}

static Value withOperand(Builder &b, mlir::OpOperand &operand, Value value) {
  Operation *copy = b.clone(*operand.getOwner());
  copy->setOperand(operand.getOperandNumber(), value);
  return copy->getResult(0);
}

//===- Moving factors behind a sum ------------------------------------------------------------===//

namespace {

/// Strips a term of the factors that come from other reductions.
struct FactorRemover {
  ReduceOp loop;
  Builder b;
  ValueSet conditions;
  SmallVector<Scale> removed;
  /// All of those are 0 anyway if the sum has no terms.
  bool vanish = true;

  bool canRemove(Value factor, Value rest, bool isRounded) {
    if (isDefinedIn(factor, loop))
      return false;
    auto isReduced = [](Value value) { return bool(value.getDefiningOp<ReduceOp>()); };
    auto cone = coneOf(factor, loop->getParentOp(), isReduced);
    bool usesReduction = isReduced(factor) || llvm::any_of(cone, [&](Operation *op) {
                           return llvm::any_of(op->getOperands(), isReduced);
                         });
    if (!usesReduction || !isRounded)
      return usesReduction;
    return llvm::all_of(cone, llvm::IsaPred<ApplyOp, ConstantOp>) && isWeight(rest);
  }

  static bool isWeight(Value value) {
    Value inner = peelMasks(value, 0).value;
    return matchApply(inner, Function::Exp) || matchApply(inner, Function::Exp2);
  }

  /// Whether it is the normaliser of a softmax that has no terms where the sum has none.
  bool isOwnNormaliser(Value factor, Value weight) const {
    ApplyOp guard = matchApply(factor, Function::Select), power = matchApply(weight, Function::Exp);
    ApplyOp shifted = power ? matchApply(power.getInputs()[0], Function::Sub) : nullptr;
    return guard && shifted && matchApply(guard.getInputs()[0], Function::Equal) &&
           isConstant(guard.getInputs()[1], 0) &&
           llvm::set_is_subset(conditions, peelMasks(shifted.getInputs()[0], -infinity).conditions);
  }

  Value strip(Value value, bool isRounded, int depth = 0) {
    constexpr int deepest = 8;
    Operation *op = value.getDefiningOp();
    if (!op || !isDefinedIn(value, loop) || depth > deepest)
      return value;
    for (Function function : {Function::Mul, Function::Div})
      for (int side = function == Function::Div; side < 2 && matchApply(value, function); ++side)
        if (canRemove(op->getOperand(side), op->getOperand(1 - side), isRounded)) {
          removed.push_back({op->getOperand(side), matchApply(value, Function::Div)});
          vanish &= function == Function::Mul &&
                    isOwnNormaliser(op->getOperand(side), op->getOperand(1 - side));
          return strip(op->getOperand(1 - side), isRounded, depth + 1);
        }
    for (mlir::OpOperand *operand : linearOperands(op)) {
      Value stripped = strip(operand->get(), isRounded || isa<CastOp>(op), depth + 1);
      if (stripped != operand->get())
        value = withOperand(b, value.getDefiningOp()->getOpOperand(operand->getOperandNumber()),
                            stripped);
    }
    return value;
  }
};

} // namespace

static void moveFactorsOut(AccumulateOp sum, Facts &facts) {
  auto loop = cast<ReduceOp>(sum->getParentOp());
  FactorRemover remover{loop, Builder(sum), conjunctsOf(sum.getWhere())};
  for (mlir::OpOperand &term : sum.getTermsMutable())
    term.set(remover.strip(term.get(), /*isRounded=*/false));
  if (!remover.removed.empty())
    scaleResult(sum, remover.removed,
                !remover.vanish && (sum.getWhere() || mayHaveNoPoints(loop, facts)), facts);
}

//===- Following a running maximum ------------------------------------------------------------===//

namespace {

/// `value` times a positive `scale`, if there is one.
struct Scaled {
  Value value, scale;
};

/// A term that follows the running maximum.
struct Followed {
  Value value;
  /// It is 0 wherever the maximum's own term is masked, with no mask of its own.
  bool vanishes = false;
};

class Follower {
public:
  Follower(AccumulateOp sum, Facts &facts) : sum(sum), b(sum), facts(facts) {}
  bool run();

private:
  bool isRunning(Value value) {
    return llvm::any_of(coneOf(value, sum->getParentOp()), [&](Operation *op) {
      return isa<AccumulateOp>(op) && op->getBlock() == sum->getBlock();
    });
  }
  std::optional<Followed> follow(Value value, ValueSet enclosing);
  std::optional<Followed> followExponential(ApplyOp exponential, const ValueSet &enclosing);

  AccumulateOp sum;
  Builder b;
  Facts &facts;
  Value rescale;
  /// Where the maximum has terms.
  ValueSet conditions;
};

} // namespace

static Scaled peelScale(Value value, Builder &b, Facts &facts) {
  Operation *op = value.getDefiningOp();
  if (matchApply(value, Function::Div) && isPositive(op->getOperand(1), facts))
    return {op->getOperand(0), b.apply(Function::Div, {b.like(value, 1), op->getOperand(1)})};
  for (int side = 0; side < 2 && matchApply(value, Function::Mul); ++side)
    if (isPositive(op->getOperand(side), facts))
      return {op->getOperand(1 - side), op->getOperand(side)};
  return {value, nullptr};
}

/// Looks behind the scale of a product's result, and of nothing else. Folding the scale into the
/// exponent pays only while shifts are small, which they are not beside an added mask such as
/// -1e30.
static std::optional<Scaled> peelProductScale(Value value, Builder &b, Facts &facts) {
  Scaled scaled = peelScale(value, b, facts);
  auto loop = scaled.value.getDefiningOp<ReduceOp>();
  return loop && !productsIn(loop).empty() ? std::optional(scaled) : std::nullopt;
}

static AccumulateOp runningMaximum(Builder &b, Value masked) {
  return AccumulateOp::create(b, masked.getType(), masked.getType(), Combiner::Max, masked,
                              b.getBlock()->getArgument(0),
                              masked.getDefiningOp<MaskOp>().getWhere(), Value(), Value(), nullptr);
}

std::optional<Followed> Follower::followExponential(ApplyOp exponential,
                                                    const ValueSet &enclosing) {
  Scaled exponent = peelScale(exponential.getInputs().front(), b, facts);
  ApplyOp difference = matchApply(exponent.value, Function::Sub);
  if (!difference || rescale)
    return std::nullopt;
  Value shift = difference.getInputs()[1];
  if (ApplyOp floor = matchApply(shift, Function::Max);
      floor && isConstant(floor.getInputs()[1], lowest))
    shift = floor.getInputs()[0];
  auto top = shift.getDefiningOp<AccumulateOp>();
  if (!top || top.getCombiner() != Combiner::Max || top.isProduct())
    return std::nullopt;
  Masked score = peelMasks(top.getTerms().front(), -infinity);
  Masked own = peelMasks(difference.getInputs()[0], -infinity);
  if (own.value != score.value || isRunning(score.value) ||
      !llvm::set_is_subset(own.conditions, score.conditions))
    return std::nullopt;
  own.conditions.insert_range(enclosing);
  if (!llvm::set_is_subset(score.conditions, own.conditions))
    return std::nullopt;

  conditions = score.conditions;
  std::optional<Scaled> product = peelProductScale(score.value, b, facts);
  Value masked =
      b.mask(product ? product->value : score.value, -infinity, conjunctionOf(b, conditions));
  AccumulateOp maximum = runningMaximum(b, masked);
  Value rate = b.like(masked, exponential.getFunction() == Function::Exp ? std::numbers::log2e : 1);
  for (Value scale : {exponent.scale, product ? product->scale : Value()})
    rate = scale ? b.mul(rate, scale) : rate;

  // The shift is kept finite, so that a row with no terms yet has weights of 0 and not NaN.
  auto shiftOf = [&](Value r) { return b.max(r, b.like(r, lowest)); };
  Value now = shiftOf(maximum.getNow()), moved = b.sub(shiftOf(maximum.getBefore()), now);
  rescale = b.apply(Function::Exp2, b.mul(moved, rate));
  // Beside the tensor cores, an instruction for each score is worth a branch.
  Value power = productsIn(sum->getParentOp()).empty()
                    ? b.mul(b.sub(masked, now), rate)
                    : b.apply(Function::ScaledSub, {masked, now, rate});
  return Followed{b.apply(Function::Exp2, power), /*vanishes=*/true};
}

std::optional<Followed> Follower::follow(Value value, ValueSet enclosing) {
  for (Function function : {Function::Exp, Function::Exp2})
    if (ApplyOp exponential = matchApply(value, function))
      return followExponential(exponential, enclosing);
  Operation *op = value.getDefiningOp();
  auto running =
      llvm::filter_to_vector(llvm::make_pointer_range(op->getOpOperands()),
                             [&](mlir::OpOperand *use) { return isRunning(use->get()); });
  if (running.size() != 1 || !llvm::is_contained(linearOperands(op), running.front()))
    return std::nullopt;
  std::optional<Masked> masked = peelMask(value, 0);
  if (masked)
    enclosing.insert_range(masked->conditions);
  std::optional<Followed> inner = follow(running.front()->get(), enclosing);
  if (!inner || (masked && inner->vanishes && llvm::set_is_subset(masked->conditions, conditions)))
    return inner;
  return Followed{withOperand(b, *running.front(), inner->value),
                  inner->vanishes && (masked || isa<CastOp>(op))};
}

bool Follower::run() {
  if (sum.getWhere() && isRunning(sum.getWhere()))
    return false;
  for (mlir::OpOperand &term : sum.getTermsMutable()) {
    if (!isRunning(term.get()))
      continue;
    if (sum.getCombiner() != Combiner::Sum || !sum.getNow().getType().isF32())
      return false;
    std::optional<Followed> followed = follow(term.get(), {});
    if (!followed)
      return false;
    term.set(followed->value);
    if (!followed->vanishes)
      conditions.clear();
  }
  if (!rescale)
    return true;
  conditions.insert_range(conjunctsOf(sum.getWhere()));
  if (!conditions.empty())
    sum.getWhereMutable().assign(conjunctionOf(b, conditions));
  sum.getRescaleMutable().assign(rescale);
  return true;
}

/// Gives a maximum the form in which sums follow it, so that the loop keeps only one.
static void normaliseMaximum(AccumulateOp top, Facts &facts) {
  if (top.getCombiner() != Combiner::Max || !top.getNow().getType().isF32() ||
      !top.getNow().hasOneUse() || !top.getBefore().use_empty())
    return;
  Builder b(top);
  Masked score = peelMasks(top.getTerms().front(), -infinity);
  Scaled scaled = peelProductScale(score.value, b, facts).value_or(Scaled{score.value, nullptr});
  AccumulateOp raw =
      runningMaximum(b, b.mask(scaled.value, -infinity, conjunctionOf(b, score.conditions)));
  if (scaled.scale)
    changeResult(top, [&](Builder &after, Value result) {
      // The same operation as on each term, so that a quotient is rounded as it would have been.
      IRMapping mapping;
      mapping.map(scaled.value, result);
      return rebuild(after, score.value, top->getParentOp(), mapping);
    });
  top.getNow().replaceAllUsesWith(raw.getNow());
}

//===- Merging loops --------------------------------------------------------------------------===//

/// A loop that does the work of both, or null if `second` cannot follow `first`.
static ReduceOp tryMerge(ReduceOp first, ReduceOp second, Facts &facts) {
  if (first.getExtents() != second.getExtents() || first->getNumOperands() ||
      second->getNumOperands())
    return nullptr;
  // What lies between the two and is on the way from one to the other must go inside.
  Operation *scope = first->getParentOp();
  llvm::SetVector<Operation *> between;
  for (Operation *op : coneOf(inputsOf(second), scope))
    if (llvm::any_of(inputsOf(op), [&](Value input) {
          return input.getDefiningOp() == first || between.contains(input.getDefiningOp());
        }))
      between.insert(op);
  auto isLoop = llvm::IsaPred<ReduceOp>;
  if (llvm::any_of(between, isLoop) || llvm::is_contained(coneOf(inputsOf(first), scope), second))
    return nullptr;

  Builder b(second);
  auto types = llvm::to_vector(llvm::concat<Type>(llvm::to_vector(first.getResultTypes()),
                                                  llvm::to_vector(second.getResultTypes())));
  ReduceOp merged = b.reduction(llvm::map_to_vector(first.getIndices(), Builder::specOf), types);
  IRMapping mapping;
  SmallVector<Value> yielded;
  for (ReduceOp loop : {first, second}) {
    mapping.map(loop.getIndices(), merged.getIndices());
    for (Operation &op : loop.getBody()->without_terminator())
      b.clone(op, mapping);
    for (auto [result, value] :
         llvm::zip(loop.getResults(), loop.getBody()->back().getOperands())) {
      yielded.push_back(mapping.lookup(value));
      mapping.map(result, yielded.back());
    }
    for (Operation *op : between.takeVector())
      b.clone(*op, mapping);
  }
  auto yield = YieldOp::create(b, yielded);
  simplify(merged);
  for (Value value :
       ValueSet(llvm::from_range, yield.getValues().drop_front(first.getNumResults()))) {
    auto sum = value.getDefiningOp<AccumulateOp>();
    if (!sum.getRescale() && !Follower(sum, facts).run()) {
      merged.erase();
      return nullptr;
    }
  }
  first.replaceAllUsesWith(merged.getResults().take_front(first.getNumResults()));
  second.replaceAllUsesWith(merged.getResults().drop_front(first.getNumResults()));
  first.erase();
  second.erase();
  mlir::sortTopologically(merged->getBlock());
  return merged;
}

/// Two products with no operand in common would only halve each other's room. One after the other
/// they can share a ring and a sum, unless their results are so few that the sum must be split.
static bool areBetterApart(ReduceOp first, ReduceOp second, const Facts &facts) {
  constexpr double manyResults = 1 << 20;
  auto equation = dyn_cast<EquationOp>(first->getParentOp());
  auto isOneProduct = [](ReduceOp loop) {
    return productsIn(loop).size() == 1 && collect<AccumulateOp>(loop).size() == 1;
  };
  auto isShared = [&](Value input) {
    return isa<TensorType>(input.getType()) && llvm::is_contained(inputsOf(second), input);
  };
  return equation && isOneProduct(first) && isOneProduct(second) &&
         llvm::none_of(inputsOf(first), isShared) &&
         estimatePoints(equation.getIndices(), facts) >= manyResults;
}

static void mergeIn(Block &block, Facts &facts) {
  SmallVector<ReduceOp> kept;
  for (ReduceOp loop : llvm::to_vector(block.getOps<ReduceOp>())) {
    auto absorbs = [&](ReduceOp &earlier) {
      ReduceOp merged =
          areBetterApart(earlier, loop, facts) ? nullptr : tryMerge(earlier, loop, facts);
      return merged && (earlier = merged);
    };
    if (llvm::none_of(kept, absorbs))
      kept.push_back(loop);
  }
  for (ReduceOp loop : kept)
    mergeIn(*loop.getBody(), facts);
}

void mergeReductionsOf(EquationOp equation, Facts &facts) {
  mergeIn(*equation.getBody(), facts);
  simplify(equation);
}

void mergeReductions(KernelOp kernel, Context &context) {
  for (auto equation : kernel.getOps<EquationOp>()) {
    for (AccumulateOp sum : collect<AccumulateOp>(equation))
      if (sum.getCombiner() == Combiner::Sum && sum.getNow().getType().isF32())
        moveFactorsOut(sum, context.facts);
    simplify(equation);
    mergeReductionsOf(equation, context.facts);
    for (AccumulateOp top : collect<AccumulateOp>(equation))
      normaliseMaximum(top, context.facts);
    simplify(equation);
  }
}

} // namespace heddle::compiler
