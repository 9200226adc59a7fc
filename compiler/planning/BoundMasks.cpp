// A mask that is data bounds no loop by itself. So a small launch finds, for each block of rows,
// the range outside which it holds for no row, and a range within which it holds for all. Steps
// outside the first are then skipped, and those within the second read no mask.

#include "compiler/analysis/Density.h"
#include "compiler/equations/Rewriting.h"
#include "compiler/mapping/LoopNest.h"
#include "compiler/planning/Passes.h"

#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

constexpr int blockRows = 64;

/// Four tensors over the mask's other indices and its blocks: where each range begins and ends.
static SmallVector<Value> buildRanges(const ValueSet &mask, ArrayRef<Value> others, Value rows,
                                      Value summed) {
  auto equation = summed.getParentRegion()->getParentOfType<EquationOp>();
  Builder b(equation);
  b.setLoc(mask.front().getLoc());
  auto specs = llvm::map_to_vector(others, Builder::specOf);
  specs.push_back({"block", rows ? ceilDiv(extentOf(rows), blockRows) : 1});
  auto temporaryOver = [&](EquationOp table) {
    return b.temporary("bounds", llvm::map_to_vector(table.getIndices(), extentOf), b.getI32Type());
  };

  specs.push_back(Builder::specOf(summed));
  EquationOp counting = b.equation(specs);
  counting.setNote("counts the rows of each block that a mask keeps");
  IRMapping mapping;
  mapping.map(others, counting.getIndices());
  mapping.map(summed, counting.getIndices().back());
  ReduceOp loop = b.reduction(Builder::IndexSpec{"row", rows ? blockRows : 1}, b.getI32Type());
  if (Value first = b.mul(counting.getIndices()[others.size()], blockRows); rows)
    mapping.map(rows, b.min(b.add(first, loop.getIndices().front()), b.size(extentOf(rows) - 1)));
  Value isKept;
  for (Value condition : mask)
    isKept = b.both(isKept, rebuild(b, condition, equation, mapping));
  Value counts = temporaryOver(counting);
  WriteOp::create(b, b.finishReduction(loop, Combiner::Sum, b.convert(isKept, DType::i32)), counts,
                  counting.getIndices());
  simplify(counting);

  b.setInsertionPoint(equation);
  EquationOp table = b.equation(ArrayRef(specs).drop_back());
  table.setNote("finds the steps that a mask leaves to each block of rows");
  Value end = b.size(extentOf(summed)), all = b.size(rows ? blockRows : 1);
  auto search = [&](Combiner combiner, function_ref<Value(Value, Value)> term) {
    ReduceOp along = b.reduction(Builder::specOf(summed), b.getI32Type());
    SmallVector<Value> at(table.getIndices());
    at.push_back(along.getIndices().front());
    return b.finishReduction(along, combiner,
                             term(at.back(), ReadOp::create(b, b.getI32Type(), counts, at)));
  };
  Value zero = b.size(0);
  SmallVector<Value> ends{
      search(Combiner::Min, [&](Value j, Value n) { return b.select(b.less(zero, n), j, end); }),
      search(
          Combiner::Max,
          [&](Value j, Value n) { return b.select(b.less(zero, n), b.add(j, b.size(1)), zero); }),
      search(Combiner::Min, [&](Value j, Value n) { return b.select(b.less(n, all), end, j); })};
  ends.push_back(search(Combiner::Min, [&](Value j, Value n) {
    return b.select(b.both(b.less(ends[2], j), b.less(n, all)), j, end);
  }));
  SmallVector<Value> tensors;
  for (Value each : ends)
    WriteOp::create(b, each, tensors.emplace_back(temporaryOver(table)), table.getIndices());
  simplify(table);
  return tensors;
}

static void boundMask(const ValueSet &mask, Value rows, Value summed, LoopNest &nest) {
  auto loop = cast<ReduceOp>(summed.getParentBlock()->getParentOp());
  SmallVector<Value> at(nest.dependence.of(mask.getArrayRef()).getArrayRef());
  llvm::erase_if(at, [&](Value index) { return index == rows || index == summed; });
  SmallVector<Value> tables = buildRanges(mask, at, rows, summed);

  Builder b = Builder::atStart(loop.getBody());
  b.setLoc(mask.front().getLoc());
  at.push_back(rows ? b.quotient(rows, b.size(blockRows)) : b.size(0));
  auto isWithin = [&](Value first, Value end) {
    return b.both(
        b.apply(Function::LessEqual, {ReadOp::create(b, b.getI32Type(), first, at), summed}),
        b.less(summed, ReadOp::create(b, b.getI32Type(), end, at)));
  };
  Value isReached = isWithin(tables[0], tables[1]), isClear = isWithin(tables[2], tables[3]);
  for (Operation &op : *loop.getBody())
    TypeSwitch<Operation *>(&op).Case<MaskOp, AccumulateOp>([&](auto masked) {
      ValueSet conditions = conjunctsOf(masked.getWhere());
      if (!llvm::set_is_subset(mask, conditions))
        return;
      b.setInsertionPoint(masked);
      conditions.set_subtract(mask);
      conditions.insert(
          b.both(isReached, b.apply(Function::Or, {isClear, conjunctionOf(b, mask)})));
      masked.getWhereMutable().assign(conjunctionOf(b, conditions));
    });
}

static void boundMasks(LoopNest nest) {
  constexpr double shortestSum = 256, leastWork = 1 << 26, leastReuse = 256;
  auto orientations = nest.orientations();
  if (orientations.empty() || !orientations.front().isBackToBack())
    return;
  Value rows = orientations.front().rows, summed = orientations.front().mainloop;
  auto loop = cast<ReduceOp>(summed.getParentBlock()->getParentOp());
  double work = nest.pointsOf(nest.equation.getIndices()) * nest.pointsOf(loop.getIndices());
  if (nest.pointsOf(summed) < shortestSum || work < leastWork || loop.getChunk())
    return;

  // Those that are the same for all rows must stay so, since they also mask an operand.
  std::array<ValueSet, 2> masks;
  for (auto accumulator : loop.getOps<AccumulateOp>())
    for (Value condition : conjunctsOf(accumulator.getWhere()))
      if (nest.dependence.uses(condition, summed) &&
          llvm::none_of(coneOf(condition, nest.equation),
                        llvm::IsaPred<ReduceOp, AccumulateOp, StepOp>))
        masks[nest.dependence.uses(condition, rows)].insert(condition);
  for (auto [byRow, mask] : llvm::enumerate(masks)) {
    auto isOpaque = [&](Operation *op) {
      return isa<ReadOp>(op) && nest.dependence.uses(op->getResult(0), summed);
    };
    if (llvm::any_of(coneOf(mask.getArrayRef(), loop), isOpaque) &&
        leastReuse * nest.pointsOf(nest.dependence.of(mask.getArrayRef()).getArrayRef()) <= work)
      boundMask(mask, byRow ? rows : nullptr, summed, nest);
  }
  simplify(nest.equation);
}

void boundMasks(KernelOp kernel, Context &context) {
  // Nothing says that the mask will spare anything, so a kernel of one launch stays one.
  if (auto equations = llvm::to_vector(kernel.getOps<EquationOp>()); equations.size() > 1)
    for (EquationOp equation : equations)
      boundMasks(LoopNest(equation, context));
}

} // namespace heddle::compiler
