// A minimum or maximum of sums is a matrix product over another semiring, and is tiled like one.
//
// A copy engine fills an overhanging step with zeros, which are not neutral here. But a term may be
// taken twice, so operands whose length no step divides are copied with their last term repeated.
// Narrow integers are copied too, two terms to a word, which halves the instructions.

#include "compiler/equations/Terms.h"
#include "compiler/mapping/LoopNest.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

using Range = std::pair<int64_t, int64_t>;

static void findAddends(Value value, ReduceOp loop, SmallVector<Value> &addends) {
  constexpr size_t mostAddends = 16;
  ApplyOp sum = matchApply(value, Function::Add);
  if (!sum || !isDefinedIn(value, loop) || addends.size() >= mostAddends)
    return addends.push_back(value);
  for (Value input : sum.getInputs())
    findAddends(input, loop, addends);
}

static Range rangeOf(ArrayRef<Value> addends) {
  Range total;
  for (Value addend : addends) {
    std::optional<Number> number = constantOf(addend);
    Range own = number ? Range(std::get<int64_t>(*number), std::get<int64_t>(*number))
                       : Range(integerRange(dtypeOf(narrowest(addend))));
    total = {total.first + own.first, total.second + own.second};
  }
  return total;
}

/// Stores `side` for `length` values of the reduction's index, and gives a read of that. With a
/// `least` value, each word holds two terms, less that value.
static Value storePadded(Value side, ReduceOp loop, const plan::Expr &length,
                         std::optional<int64_t> least) {
  auto home = cast<EquationOp>(loop->getParentOp());
  Value depth = loop.getIndices().front();
  SmallVector<Value> indices(Dependence().of(side).getArrayRef());
  auto specs = llvm::map_to_vector(indices, [&](Value index) {
    return Builder::IndexSpec{nameOfIndex(index), index == depth ? length : extentOf(index)};
  });
  Builder b(home);
  Value tensor = b.temporary(
      "operand", llvm::map_to_vector(specs, [](auto spec) { return spec.extent; }), side.getType());
  EquationOp copy = b.equation(specs);
  copy.setNote(least ? "packs two terms of an operand into each word"
                     : "pads an operand to whole steps");
  copy.setCopy(true);
  auto termAt = [&](int half) {
    IRMapping mapping;
    mapping.map(indices, copy.getIndices());
    Value position = b.add(b.mul(mapping.lookup(depth), least ? 2 : 1), b.size(half));
    mapping.map(depth, b.min(position, b.size(extentOf(depth) - 1)));
    Value term = rebuild(b, side, home, mapping);
    return least ? b.sub(term, b.size(*least)) : term;
  };
  Value word = termAt(0);
  if (least)
    word = b.add(word, b.mul(termAt(1), 1 << 16));
  WriteOp::create(b, word, tensor, copy.getIndices());
  simplify(copy);
  b.setInsertionPoint(*loop.getOps<AccumulateOp>().begin());
  return ReadOp::create(b, side.getType(), tensor, indices);
}

static void expose(AccumulateOp best, Context &context) {
  auto loop = cast<ReduceOp>(best->getParentOp());
  DType type = dtypeOf(best.getNow());
  Number neutral = neutralOf(best.getCombiner(), type);
  Masked term = peelMasks(best.getTerms().front(), std::get<double>(convert(neutral, DType::f64)));
  SmallVector<Value> addends;
  findAddends(term.value, loop, addends);
  Dependence dependence;
  std::optional<Sides> sides = findSides(addends, loop, dependence);
  plan::Expr extent = extentOf(loop.getIndices().front());
  if (!sides || !term.conditions.empty() ||
      !context.facts.holds(atMost(extent, std::numeric_limits<int32_t>::max() / 2)))
    return;

  std::array<Range, 2> ranges;
  bool packs = type == DType::i32 && context.target.hasDpx;
  if (packs) {
    ranges = {rangeOf((*sides)[0]), rangeOf((*sides)[1])};
    int64_t span = ranges[0].second - ranges[0].first + ranges[1].second - ranges[1].first;
    int64_t least = ranges[0].first + ranges[1].first;
    packs = span < 1 << 15 && std::abs(least) < 1 << 30 && context.facts.holds(less(0, extent));
  }
  bool pads = packs || !context.facts.happensToDivide(longestSemiringStep, extent);
  plan::Expr length = ceilDiv(extent, longestSemiringStep * (packs ? 2 : 1)) * longestSemiringStep;

  Builder b(best);
  SmallVector<Value> terms;
  for (auto [side, range] : llvm::zip(*sides, ranges)) {
    Value sum = side.front();
    for (Value addend : llvm::drop_begin(side))
      sum = b.apply(Function::Add, {sum, addend});
    if (pads)
      sum = storePadded(sum, loop, length, packs ? std::optional(range.first) : std::nullopt);
    terms.push_back(b.mask(sum, neutral));
  }
  best.getTermsMutable().assign(terms);
  if (pads)
    loop.setExtentsAttr(b.getArrayAttr(SizeAttr::get(b.getContext(), length)));
  if (!packs)
    return;
  best.setPacked(16);
  changeResult(best, [&](Builder &after, Value word) {
    Value low = after.apply(Function::And, {word, after.size(0xffff)});
    Value high = after.apply(Function::ShiftRight, {word, after.size(16)});
    return after.add(after.apply(functionOf(best.getCombiner()), {low, high}),
                     after.size(ranges[0].first + ranges[1].first));
  });
}

void exposeSemirings(KernelOp kernel, Context &context) {
  constexpr size_t mostIndices = 5;
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>())) {
    auto accumulators = collect<AccumulateOp>(equation);
    if (accumulators.size() != 1 || equation.getIndices().size() > mostIndices)
      continue;
    AccumulateOp best = accumulators.front();
    auto loop = cast<ReduceOp>(best->getParentOp());
    if (llvm::is_contained({Combiner::Min, Combiner::Max}, best.getCombiner()) &&
        llvm::is_contained({DType::i32, DType::f32}, dtypeOf(best.getNow())) &&
        loop.getIndices().size() == 1 && loop.getLimits().empty() &&
        Dependence().of(loop.getResults()).size() == equation.getIndices().size()) {
      expose(best, context);
      simplify(equation);
    }
  }
}

} // namespace heddle::compiler
