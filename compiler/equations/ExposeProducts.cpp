// A sum is a matrix product if its term is a product of factors that fall into two groups, each
// with an index that the other lacks. This pass gives such sums two terms, and moves out of
// them whatever does not vary along the sum.

#include "compiler/analysis/Alignment.h"
#include "compiler/equations/Passes.h"
#include "compiler/equations/Terms.h"

#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

namespace {

struct Factors {
  SmallVector<Value> varying;
  /// Those that do not vary along the sum.
  SmallVector<Scale> scales;
};

} // namespace

static bool isBit(Value value) {
  DType type = dtypeOf(narrowest(value));
  return type == DType::b1 || type == DType::boolean;
}

static void findFactors(Value value, ReduceOp loop, Factors &factors) {
  constexpr size_t mostFactors = 16;
  auto op = (isBit(value) ? narrowest(value) : value).getDefiningOp<ApplyOp>();
  if (!isDefinedIn(value, loop)) {
    factors.scales.push_back({value});
  } else if (op && factors.varying.size() < mostFactors &&
             (op.getFunction() == Function::Mul ||
              (op.getFunction() == Function::And && llvm::all_of(op.getInputs(), isBit)))) {
    for (Value input : op.getInputs())
      findFactors(input, loop, factors);
  } else if (op && op.getFunction() == Function::Div && !isDefinedIn(op.getInputs()[1], loop)) {
    findFactors(op.getInputs()[0], loop, factors);
    factors.scales.push_back({op.getInputs()[1], op});
  } else {
    factors.varying.push_back(value);
  }
}

/// A matrix in memory times one vector uses each element once. Threads that load it straight into
/// registers keep memory busier than a ring does, and need no parts to fill the GPU.
static bool isMatrixTimesVector(const Sides &sides, ReduceOp loop, Dependence &dependence,
                                Facts &facts) {
  auto isSummed = [&](Value index) { return llvm::is_contained(loop.getIndices(), index); };
  auto isMatrix = [&](ArrayRef<Value> side) {
    auto read = narrowest(side.front()).getDefiningOp<ReadOp>();
    std::optional<int> d = read ? unitDimension(read.getTensor().getType()) : std::nullopt;
    return side.size() == 1 && d && isSummed(read.getSubscripts()[*d]) && isFloat(dtypeOf(read)) &&
           !read.getTensor().getType().isEncoded() &&
           declarationOf(read.getTensor()).getRole() == Role::Input;
  };
  auto isVector = [&](ArrayRef<Value> side) {
    auto others = llvm::filter_to_vector(dependence.of(side), std::not_fn(isSummed));
    return llvm::all_of(others, llvm::IsaPred<BlockArgument>) &&
           estimatePoints(others, facts) == 1 && llvm::all_of(others, [&](Value index) {
             return facts.holds(equal(extentOf(index), 1));
           });
  };
  return (isMatrix(sides[0]) && isVector(sides[1])) || (isMatrix(sides[1]) && isVector(sides[0]));
}

static void splitTerm(AccumulateOp sum, Context &context) {
  Facts &facts = context.facts;
  auto loop = cast<ReduceOp>(sum->getParentOp());
  Masked term = peelMasks(sum.getTerms().front(), 0);
  Factors factors;
  findFactors(term.value, loop, factors);
  Dependence dependence;
  // The outputs that share `K[a // 4]` are rows, though `split-indices` has yet to show them.
  if (std::optional<Grouping> group = findGrouping(loop->getParentOfType<EquationOp>(), facts))
    dependence.separate(group->quotient, group->index);
  auto sides = findSides(factors.varying, loop, dependence);
  if (!sides ||
      (!context.options.keepsProducts && isMatrixTimesVector(*sides, loop, dependence, facts)))
    return;

  // A condition zeroes each side that has all of its indices, or else the result. An index that
  // only conditions have belongs to both sides.
  ValueSet ofFactors = dependence.of(factors.varying);
  std::array<ValueSet, 2> conditions;
  ValueSet onResult;
  bool leaks = false;
  for (Value condition : term.conditions) {
    if (!isDefinedIn(condition, loop)) {
      onResult.insert(condition);
      continue;
    }
    int zeroed = 0;
    ValueSet indices = llvm::set_intersection(dependence.of(condition), ofFactors);
    for (auto [side, own] : llvm::zip(*sides, conditions))
      if (side.size() == 1 && isZeroUnless(side.front(), condition))
        ++zeroed;
      else if (llvm::set_is_subset(indices, dependence.of(side)))
        zeroed += own.insert(condition);
    if (zeroed == 0)
      return;
    leaks |= zeroed == 1;
  }

  Builder b(sum);
  DType type = dtypeOf(sum.getNow());
  auto multiply = [&](Builder &at, Value x, Value y) {
    return at.apply(Function::Mul, {at.convert(x, type), at.convert(y, type)});
  };
  SmallVector<Value> terms;
  for (int side : {0, 1}) {
    Value product = (*sides)[side].front();
    for (Value factor : llvm::drop_begin((*sides)[side]))
      product = multiply(b, product, factor);
    terms.push_back(b.mask(product, 0.0, conjunctionOf(b, conditions[side])));
  }
  sum.getTermsMutable().assign(terms);
  if (!term.conditions.empty())
    sum.getWhereMutable().assign(conjunctionOf(b, term.conditions));
  sum.setLeaks(leaks && isFloat(type));
  changeResult(sum, [&](Builder &after, Value result) {
    Value passes = conjunctionOf(after, onResult);
    return passes ? after.select(passes, result, after.like(result, 0)) : result;
  });
  if (!factors.scales.empty())
    scaleResult(sum, factors.scales,
                term.conditions.size() > onResult.size() || mayHaveNoPoints(loop, facts), facts);
}

static bool isSumOfProducts(Value term, ReduceOp loop, int depth = 0) {
  constexpr int deepest = 3;
  if (matchApply(term, Function::Add) || matchApply(term, Function::Sub))
    return depth < deepest &&
           llvm::all_of(
               term.getDefiningOp()->getOperands(),
               [&](Value part) { return isSumOfProducts(part, loop, depth + 1); });
  Factors factors;
  findFactors(term, loop, factors);
  Dependence dependence;
  return findSides(factors.varying, loop, dependence).has_value();
}

/// Gives each product of a term such as `a * b - c * d` a sum of its own.
static void distribute(ReduceOp loop) {
  auto sums = llvm::to_vector(loop.getOps<AccumulateOp>());
  if (sums.size() != 1 || sums[0].getCombiner() != Combiner::Sum || sums[0].isProduct())
    return;
  Masked term = peelMasks(sums[0].getTerms().front(), 0);
  auto op = term.value.getDefiningOp<ApplyOp>();
  if (!op || (op.getFunction() != Function::Add && op.getFunction() != Function::Sub) ||
      !isSumOfProducts(op, loop))
    return;
  auto keep = [&](Value part) {
    Builder b(sums[0]);
    sums[0].getTermsMutable().assign(b.mask(part, 0.0, conjunctionOf(b, term.conditions)));
  };
  keep(op.getInputs()[0]);
  auto first = cast<ReduceOp>(Builder(loop).clone(*loop));
  keep(op.getInputs()[1]);
  changeResult(sums[0], [&](Builder &b, Value second) {
    return b.apply(op.getFunction(), {first.getResult(0), second});
  });
  distribute(first);
  distribute(loop);
}

/// In `sum[i, j](x[i] * W[i, j] * y[j])`, a side of two narrow factors would be an `f32`. As
/// `sum[i](x[i] * sum[j](W[i, j] * y[j]))` it stays on the tensor cores.
static void nest(ReduceOp loop, Facts &facts) {
  constexpr double shortestSum = 32;
  auto sums = collect<AccumulateOp>(loop);
  if (sums.size() != 1 || loop.getIndices().size() < 2 || loop.getNumResults() != 1 ||
      loop->getNumOperands() || !isa<EquationOp>(loop->getParentOp()) ||
      sums[0].getCombiner() != Combiner::Sum || sums[0].isProduct() ||
      !sums[0].getNow().getType().isF32())
    return;
  Masked term = peelMasks(sums[0].getTerms().front(), 0);
  Factors factors;
  findFactors(term.value, loop, factors);
  Dependence dependence;
  for (Value index : llvm::reverse(loop.getIndices())) {
    auto uses = [&](Value factor) { return dependence.uses(factor, index); };
    auto inner = llvm::filter_to_vector(factors.varying, uses);
    auto isNarrow = [](Value factor) {
      return isFloat(dtypeOf(narrowest(factor))) && storageBits(dtypeOf(narrowest(factor))) <= 16;
    };
    if (!term.conditions.empty() || factors.varying.size() < 3 || inner.size() != 2 ||
        !llvm::all_of(inner, isNarrow) || !findSides(inner, loop, dependence) ||
        estimatePoints(index, facts) < shortestSum || mayHaveNoPoints(loop, facts))
      continue;

    Builder b(loop);
    IRMapping mapping;
    auto others = llvm::filter_to_vector(SmallVector<Value>(loop.getIndices()),
                                         [&](Value other) { return other != index; });
    ReduceOp outer =
        b.reduction(llvm::map_to_vector(others, Builder::specOf), loop.getResultTypes());
    mapping.map(others, outer.getIndices());
    ReduceOp product = b.reduction(Builder::specOf(index), loop.getResultTypes());
    IRMapping within = mapping;
    within.map(index, product.getIndices().front());
    auto obtain = [&](Value factor, IRMapping &at) {
      return b.convert(rebuild(b, factor, loop, at), DType::f32);
    };
    Value total = b.finishReduction(product, Combiner::Sum,
                                    b.mul(obtain(inner[0], within), obtain(inner[1], within)));
    for (Value factor : factors.varying)
      total = uses(factor) ? total : b.mul(total, obtain(factor, mapping));
    for (const Scale &scale : factors.scales)
      total = scale.applyTo(b, total);
    loop.getResult(0).replaceAllUsesWith(b.finishReduction(outer, Combiner::Sum, total));
    return loop.erase();
  }
}

void exposeProducts(KernelOp kernel, Context &context) {
  for (auto equation : kernel.getOps<EquationOp>()) {
    llvm::for_each(collect<ReduceOp>(equation), distribute);
    for (ReduceOp loop : llvm::to_vector(equation.getOps<ReduceOp>()))
      nest(loop, context.facts);
    for (AccumulateOp sum : collect<AccumulateOp>(equation))
      if (sum.getCombiner() == Combiner::Sum && dtypeOf(sum.getNow()) != DType::i64 &&
          !sum.isProduct())
        splitTerm(sum, context);
    simplify(equation);
  }
}

} // namespace heddle::compiler
