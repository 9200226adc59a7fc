// A tile can skip only the steps that none of its rows takes. Where data gives each row its own
// bound, as `start[i] <= j` does, a small launch finds the least and the greatest bound of each
// block of rows. The bound is then clamped to those, which changes nothing but shows its range.

#include "compiler/analysis/Bounds.h"
#include "compiler/analysis/Density.h"
#include "compiler/mapping/LoopNest.h"
#include "compiler/planning/Passes.h"

#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

static Value buildClamp(Value bound, Value index, LoopNest &nest) {
  constexpr int granule = 64;
  SmallVector<Value> others(nest.dependence.of(bound).getArrayRef());
  llvm::erase(others, index);
  auto specs = llvm::map_to_vector(others, Builder::specOf);
  specs.push_back({"block", ceilDiv(extentOf(index), granule)});
  Builder b(nest.equation);
  b.setLoc(bound.getLoc());
  EquationOp table = b.equation(specs);
  table.setNote("finds the bounds of each block of rows");
  SmallVector<Value> tensors;
  for (Combiner combiner : {Combiner::Min, Combiner::Max}) {
    IRMapping mapping;
    mapping.map(others, table.getIndices());
    ReduceOp loop = b.reduction(Builder::IndexSpec{nameOfIndex(index), granule}, bound.getType());
    Value row = b.add(b.mul(table.getIndices().back(), granule), loop.getIndices().front());
    mapping.map(index, b.min(row, b.size(extentOf(index) - 1)));
    Value end = b.finishReduction(loop, combiner, rebuild(b, bound, nest.equation, mapping));
    tensors.push_back(
        b.temporary("bounds", llvm::map_to_vector(table.getIndices(), extentOf), bound.getType()));
    WriteOp::create(b, end, tensors.back(), table.getIndices());
  }
  simplify(table);

  b.setInsertionPointAfterValue(bound);
  others.push_back(b.quotient(index, b.size(granule)));
  Value low = ReadOp::create(b, bound.getType(), tensors[0], others);
  Value high = ReadOp::create(b, bound.getType(), tensors[1], others);
  return b.min(b.max(bound, low), high);
}

static void boundRows(LoopNest nest) {
  constexpr double shortestSum = 512, fewestRows = 128;
  auto orientations = nest.orientations();
  if (orientations.empty())
    return;
  ValueSet tiled = orientations.front().tiledIndices();
  for (auto loop : nest.equation.getOps<ReduceOp>()) {
    ValueSet comparisons;
    for (auto accumulator : loop.getOps<AccumulateOp>())
      for (Value condition : conjunctsOf(accumulator.getWhere()))
        if (matchApply(condition, Function::Less) || matchApply(condition, Function::LessEqual))
          comparisons.insert(condition);
    if (nest.pointsOf(loop.getIndices()) < shortestSum)
      continue;
    DenseMap<Value, Value> clamps;
    for (Operation *op : coneOf(comparisons.getArrayRef(), loop))
      for (mlir::OpOperand &use : op->getOpOperands()) {
        Value bound = use.get();
        if (!isa<ApplyOp, CastOp>(op) || isDefinedIn(bound, loop) || !readsData(bound) ||
            matchClamp(bound) || !llvm::is_contained({DType::i32, DType::i64}, dtypeOf(bound)) ||
            llvm::any_of(coneOf(bound, nest.equation), llvm::IsaPred<ReduceOp, StepOp>))
          continue;
        ValueSet along = llvm::set_intersection(nest.dependence.of(bound), tiled);
        if (along.size() != 1 || nest.pointsOf(along[0]) < fewestRows)
          continue;
        if (!clamps.contains(bound))
          clamps[bound] = buildClamp(bound, along[0], nest);
        use.set(clamps[bound]);
      }
  }
}

void boundRows(KernelOp kernel, Context &context) {
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>()))
    boundRows(LoopNest(equation, context));
}

} // namespace heddle::compiler
