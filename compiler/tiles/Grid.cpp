#include "compiler/tiles/Grid.h"

namespace heddle::compiler {

using tile::Identity;

mlir::scf::ForOp startLoop(Builder &b, Value begin, Value end, ValueRange carried, Value step) {
  auto loop = mlir::scf::ForOp::create(b, begin, end, step ? step : b.size(1), carried);
  b.setInsertionPointToStart(loop.getBody());
  return loop;
}

Origin originAt(Builder &b, Value step, const IndexTiling &tiling) {
  Value cluster = b.mul(step, tiling.span());
  if (tiling.blocks == 1)
    return {cluster, cluster};
  Value rank = b.quotient(b.identity(Identity::Rank), b.size(tiling.rankStride));
  return {b.add(cluster, b.mul(b.remainder(rank, b.size(tiling.blocks)), tiling.axis.size)),
          cluster};
}

static plan::Expr tilesAlong(Value index, const Tiling &tiling) {
  IndexTiling tiled = tiling.indices.lookup(index);
  return tiled.isWhole ? 1 : ceilDiv(expr::extentOf(index), tiled.span());
}

static plan::Expr workAlong(Value index, const Tiling &tiling, const Schedule &schedule) {
  return ceilDiv(tilesAlong(index, tiling),
                 index == tiling.balanced && schedule.persistent ? 2 : 1);
}

plan::Expr countWork(const Tiling &tiling, const Schedule &schedule) {
  plan::Expr work = 1;
  for (Value index : tiling.grid)
    work = work * workAlong(index, tiling, schedule);
  return work;
}

/// Numbers the tiles of a plane column by column within bands of rows, so that the tiles which run
/// together read few different rows and columns.
static std::pair<Value, Value> placeInBands(Builder &b, Value number, const plan::Expr &columns,
                                            const plan::Expr &rows, int group) {
  Value perBand = b.size(min(rows, group) * columns), height = b.size(min(rows, group));
  Value top = b.mul(b.quotient(number, perBand), height), within = b.remainder(number, perBand);
  if (!Facts::proves(equal(mod(rows, min(rows, group)), 0)))
    height = b.min(height, b.sub(b.size(rows), top));
  return {b.quotient(within, height), b.add(top, b.remainder(within, height))};
}

/// Pairs a long tile with a short one. Of an odd number the longest goes alone, since it is then
/// as long as each pair.
static Value takeBalanced(Builder &b, Value number, const Tiling &tiling,
                          const Schedule &schedule) {
  plan::Expr tiles = tilesAlong(tiling.balanced, tiling);
  Value last = b.size(tiles - 1);
  if (schedule.persistent) {
    Value partner = b.sub(b.size(tiles - 1 + mod(tiles, 2)), number);
    Value count = b.select(b.less(last, partner), b.size(1), b.size(2));
    Value half = startLoop(b, b.size(0), count).getInductionVar();
    number = b.select(b.less(half, b.size(1)), number, partner);
  }
  return tiling.shrinks ? number : b.sub(last, number);
}

DenseMap<Value, Origin> buildGrid(Builder &b, const Tiling &tiling, const Schedule &schedule) {
  Value number = b.identity(Identity::Cluster);
  if (schedule.persistent)
    number = startLoop(b, number, b.size(countWork(tiling, schedule)), {},
                       b.identity(Identity::Clusters))
                 .getInductionVar();

  auto counts =
      llvm::map_to_vector(tiling.grid, [&](Value i) { return workAlong(i, tiling, schedule); });
  SmallVector<Value> steps;
  DenseMap<Value, Value> phases;
  for (Value index : tiling.phases) {
    Value count = b.size(expr::extentOf(index));
    phases[index] = b.remainder(std::exchange(number, b.quotient(number, count)), count);
    counts[llvm::find(tiling.grid, index) - tiling.grid.begin()] = 1;
  }
  for (Value turn = number; Value index : tiling.phases) {
    Value count = b.size(expr::extentOf(index));
    phases[index] = b.remainder(b.add(phases[index], turn), count);
    turn = b.quotient(turn, count);
  }
  auto takeDigit = [&](const plan::Expr &radix, size_t indices) {
    if (steps.size() + indices == counts.size())
      return number;
    return b.remainder(std::exchange(number, b.quotient(number, b.size(radix))), b.size(radix));
  };
  if (schedule.group > 1 && counts.size() > 1) {
    auto [column, row] =
        placeInBands(b, takeDigit(counts[0] * counts[1], 2), counts[0], counts[1], schedule.group);
    steps = {column, row};
  }
  while (steps.size() < counts.size())
    steps.push_back(counts[steps.size()] == 1 ? b.size(0) : takeDigit(counts[steps.size()], 1));

  DenseMap<Value, Origin> origins;
  for (auto [index, step] : llvm::zip(tiling.grid, steps)) {
    if (index == tiling.balanced)
      step = takeBalanced(b, step, tiling, schedule);
    origins[index] = originAt(b, phases.lookup_or(index, step), tiling.indices.lookup(index));
  }
  return origins;
}

} // namespace heddle::compiler
