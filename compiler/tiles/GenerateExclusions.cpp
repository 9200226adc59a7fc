// A product drops a term by zeroing a factor, and 0 times a NaN or an infinity is NaN. Two things
// keep an excluded term out all the same, and neither costs anything in the steps without a mask:
//
//   - Where a whole tile excludes a position along the sum, as it does the unused end of a cache,
//     both factors are zeroed, in shared memory if they go there.
//   - Where only some rows exclude it, the other factor must stay. A warp whose sums come out not
//     finite then computes them again, a term at a time.

#include "compiler/tiles/Generator.h"

#include "llvm/Support/SaveAndRestore.h"

#include <set>

namespace heddle::compiler {

using namespace expr;
namespace scf = mlir::scf;

/// A bound that the caller chooses may be where their data ends. One that sizes alone decide, as a
/// causal one, has real data behind it.
bool Generator::isChosenByCaller(Value condition, ReduceOp loop) {
  std::set<std::string> sizes;
  for (Value index : llvm::concat<BlockArgument>(equation.getIndices(), loop.getIndices()))
    sizes.merge(extentOf(index).variables());
  return llvm::any_of(coneOf(condition, equation), [&](Operation *op) {
    auto size = dyn_cast<SizeOp>(op);
    return size ? !std::ranges::includes(sizes, size.getValue().variables()) : isa<ReadOp>(op);
  });
}

Generator::Kept Generator::emitKept(AccumulateOp product, int side) {
  Pass &pass = *current;
  ReadOp read = tiling.products[product].direct[side];
  if (!read || !cleared.insert(sharedTiles[read].tile).second)
    return {};
  auto mask = product.getTerms()[side].getDefiningOp<MaskOp>();
  ValueSet conditions = conjunctsOf(mask.getWhere());
  SmallVector<Value> lasts;
  if (product.getLeaks() && mask->hasOneUse())
    for (Value condition : conjunctsOf(product.getWhere()))
      if (Value last = pass.lastReached.lookup(condition);
          last && !conditions.contains(condition) && isChosenByCaller(condition, pass.loop) &&
          canBeCleared(read, product, condition, dependence))
        lasts.push_back(last);
  if (conditions.empty() && lasts.empty())
    return {};

  // The conditions are computed again, with a position for each lane.
  llvm::SaveAndRestore outside(values);
  llvm::SaveAndRestore depth(tiling.indices[pass.index]);
  llvm::SaveAndRestore overhanging(padded, pass.index);
  tile::Axis &axis = tiling.indices[pass.index].axis;
  axis = {b.getStringAttr(axis.name.getValue() + ".kept"),
          int64_t(llvm::alignTo(axis.size, tile::lanesPerWarp))};
  bind(pass.index, origins[pass.index]);
  emitAgain(conditions.getArrayRef(), [&](Value value) { return !isDefinedIn(value, pass.loop); });
  Value kept;
  for (Value condition : conditions)
    kept = b.both(kept, values.lookup(condition));
  for (Value last : lasts)
    kept = b.both(kept, b.apply(Function::LessEqual,
                                {b.convert(values.lookup(pass.index), DType::i64), last}));
  return {b.broadcast(kept, tile::tileOf(axis, b.getI1Type())),
          llvm::all_of(conditions, [&](Value one) { return pass.bounded.contains(one); })};
}

void Generator::repeatIfNotFinite(ReduceOp loop) {
  auto isFinite = [&](Value tile) -> Value {
    return tile::AllFiniteOp::create(b, b.getI1Type(), tile);
  };
  Value areFinite, rescale;
  for (Value yielded : ValueSet(llvm::from_range, loop.getBody()->back().getOperands())) {
    auto sum = yielded.getDefiningOp<AccumulateOp>();
    // The small pieces of a weight may be 0 or negative, and so make NaN of an infinity too.
    if (!tiling.products.contains(sum) || !(sum.getLeaks() || tiling.products[sum].pieces > 1))
      continue;
    rescale = !areFinite || rescale == sum.getRescale() ? Value(sum.getRescale()) : Value();
    areFinite = b.both(areFinite, isFinite(values.lookup(yielded)));
  }
  if (!areFinite)
    return;

  auto results = [&] {
    return llvm::map_to_vector(loop.getResults(), [&](Value v) { return values.lookup(v); });
  };
  SmallVector<Value> first = results();
  // Leaves the builder where the first results do not stand.
  auto keepIf = [&](Value condition) {
    auto branch = scf::IfOp::create(b, ValueRange(first).getTypes(), condition, true);
    b.setInsertionPointToStart(branch.thenBlock());
    scf::YieldOp::create(b, first);
    b.setInsertionPointToStart(branch.elseBlock());
    return branch;
  };
  scf::IfOp branch = keepIf(areFinite);
  // Rows whose maximum is NaN stay so, and a model that has diverged has no others.
  for (auto top : loop.getOps<AccumulateOp>())
    if (rescale && llvm::is_contained(coneOf(rescale, loop), top)) {
      Value maximum = values.lookup(top.getNow());
      Value unlessLost = b.select(b.apply(Function::IsNan, maximum), b.like(maximum, 0),
                                  b.like(maximum, std::nan("")));
      Block *outer = b.getBlock();
      ValueRange settled = keepIf(isFinite(unlessLost)).getResults();
      Builder end = Builder::atEnd(outer);
      scf::YieldOp::create(end, settled);
    }
  {
    llvm::SaveAndRestore outside(values);
    llvm::SaveAndRestore fast(tiling);
    tiling.products.clear();
    tiling.staged.clear();
    tiling.acrossOwner = nullptr;
    for (ReduceOp inner : collect<ReduceOp>(loop))
      for (Value index : inner.getIndices())
        tiling.indices.erase(index);
    emitReduction(loop);
    scf::YieldOp::create(b, results());
  }
  b.setInsertionPointAfter(branch);
  values.map(loop.getResults(), branch.getResults());
}

} // namespace heddle::compiler
