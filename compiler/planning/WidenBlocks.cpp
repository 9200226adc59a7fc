// A batch of tiny products whose operands lie side by side in memory, as in the filter's gradient
// of a grouped convolution, gives the copy engine runs of a few bytes. But they are the blocks on
// the diagonal of one larger product, whose other results cost less to compute than to avoid.

#include "compiler/analysis/Alignment.h"
#include "compiler/equations/Terms.h"
#include "compiler/mapping/LoopNest.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

namespace {

struct Blocks {
  ReduceOp loop;
  Value batch;
  /// Each side's index within a block.
  std::array<Value, 2> inner;
  /// How many blocks are joined.
  int64_t count = 1;
};

} // namespace

static int dimensionOf(ReadOp read, Value index) {
  return static_cast<int>(llvm::find(read.getSubscripts(), index) - read.getSubscripts().begin());
}

/// The index that fills the memory between two values of `batch`.
static Value findInner(ReadOp read, Value batch, LoopNest &nest) {
  TensorType type = read.getTensor().getType();
  auto isWhole = [&](Value index, int d) {
    return llvm::is_contained(nest.equation.getIndices(), index) &&
           nest.facts.holds(equal(extentOf(index), type.getSize(d))) &&
           llvm::count_if(read.getSubscripts(), [&](Value subscript) {
             return nest.dependence.uses(subscript, index);
           }) == 1;
  };
  int d = dimensionOf(read, batch);
  if (d + 1 >= type.getRank() || type.isEncoded() || unitDimension(type) != d + 1)
    return nullptr;
  Value inner = read.getSubscripts()[d + 1];
  return isWhole(batch, d) && isWhole(inner, d + 1) &&
                 nest.facts.holds(equal(type.getStride(d), extentOf(inner)))
             ? inner
             : nullptr;
}

static std::optional<Blocks> findBlocks(LoopNest nest) {
  constexpr double widest = 64;
  auto sums = collect<AccumulateOp>(nest.equation);
  if (sums.size() != 1 || !sums[0].isProduct() || sums[0].getWhere() ||
      sums[0]->getParentOp()->getNumOperands() ||
      collect<ReadOp>(sums[0]->getParentOp()).size() != 2)
    return std::nullopt;
  std::array<ReadOp, 2> reads;
  for (int side : {0, 1}) {
    Masked term = peelMasks(sums[0].getTerms()[side], 0);
    reads[side] = narrowest(term.value).getDefiningOp<ReadOp>();
    if (!reads[side] || !term.conditions.empty())
      return std::nullopt;
  }
  for (Value batch : nest.equation.getIndices()) {
    Blocks found{cast<ReduceOp>(sums[0]->getParentOp()),
                 batch,
                 {findInner(reads[0], batch, nest), findInner(reads[1], batch, nest)}};
    if (!found.inner[0] || !found.inner[1] || nest.dependence.uses(reads[0], found.inner[1]) ||
        nest.dependence.uses(reads[1], found.inner[0]))
      continue;
    double width = std::max({nest.pointsOf(found.inner[0]), nest.pointsOf(found.inner[1]), 1.0});
    for (found.count = static_cast<int64_t>(widest / width); found.count > 1; --found.count)
      if (nest.facts.happensToDivide(found.count, extentOf(batch)))
        return found;
  }
  return std::nullopt;
}

static void widen(EquationOp equation, Blocks blocks) {
  Value sum = blocks.loop->getResult(0);
  Dependence dependence;
  SmallVector<Value> indices{blocks.batch, blocks.inner[0]};
  for (Value index : equation.getIndices())
    if (dependence.uses(sum, index) && index != blocks.batch &&
        !llvm::is_contained(blocks.inner, index))
      indices.push_back(index);
  indices.push_back(blocks.inner[1]);
  auto specs = llvm::map_to_vector(indices, Builder::specOf);
  specs[0].extent = floorDiv(specs[0].extent, blocks.count);
  for (Builder::IndexSpec *inner : {&specs[1], &specs.back()})
    inner->extent = inner->extent * blocks.count;

  Builder b(equation);
  Value wide = b.temporary(
      "blocks", llvm::map_to_vector(specs, [](auto spec) { return spec.extent; }), sum.getType());
  EquationOp product = b.equation(specs);
  IRMapping mapping;
  mapping.map(indices, product.getIndices());
  WriteOp::create(b, rebuild(b, sum, equation, mapping), wide, product.getIndices());
  addCovered(product, coveredBy(equation));
  for (ReadOp read : collect<ReadOp>(product)) {
    TensorType type = read.getTensor().getType();
    SmallVector<plan::Expr> shape, strides;
    int outer = dimensionOf(read, product.getIndices()[0]);
    for (int d : llvm::seq(type.getRank())) {
      shape.push_back(d == outer ? specs[0].extent
                                 : type.getSize(d) * (d == outer + 1 ? blocks.count : 1));
      strides.push_back(d == outer ? type.getSize(d + 1) * blocks.count : type.getStride(d));
    }
    read.getTensorMutable().assign(
        viewAs(read.getTensor(), TensorType::get(shape, strides, type.getElementType())));
  }

  b.setInsertionPointAfter(blocks.loop);
  SmallVector<Value> digits = digitsOf(b, blocks.batch, {specs[0].extent, blocks.count});
  indices[0] = digits[0];
  for (Value *inner : {&indices[1], &indices.back()})
    *inner = b.add(b.mul(digits[1], b.size(extentOf(*inner))), *inner);
  sum.replaceAllUsesWith(ReadOp::create(b, sum.getType(), wide, indices));
  equation.setNote("takes the blocks on the diagonal of a wider product");
  simplify(product);
  simplify(equation);
}

static void widenIf(Operation *work, int widens, Context &context) {
  auto equation = cast<EquationOp>(work);
  if (widens)
    widen(equation, *findBlocks(LoopNest(equation, context)));
}

void widenBlocks(KernelOp kernel, Context &context) {
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>()))
    if (findBlocks(LoopNest(equation, context)))
      widenIf(equation, context.estimator->choose(equation, widenBlocks, {0, 1}, widenIf), context);
}

} // namespace heddle::compiler
