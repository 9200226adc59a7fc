// The sort is written as a user could write it, and later passes make a scan and a scatter of it:
//
//     before[x, r]     = sum[j where j < r](bucket[j] == x)
//     first[x]         = sum[y where y < x](the tiles of bucket y)
//     places[r]        = first[bucket[r]] * P + before[bucket[r], r]
//     order[tile, row] = max[r where places[r] == tile * P + row](r)
//     keys[tile]       = sum[x](first[x + 1] <= tile)

#include "compiler/planning/CountingSort.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Cycle.h"
#include "compiler/equations/EquationBuilder.h"

namespace heddle::compiler {

using namespace expr;

constexpr int fewestTileRows = 16, mostTileRows = 128;

static Value read(Builder &b, Value tensor, ValueRange subscripts) {
  return ReadOp::create(b, b.getI32Type(), tensor, subscripts, /*guarded=*/true);
}

bool CountingSort::fits(ValueRange rows, const plan::Expr &count, Facts &facts) {
  plan::Expr points = productOf(llvm::map_to_vector(rows, extentOf));
  return facts.holds(less(0, points)) && facts.fitsI32(0, points + (count + 2) * mostTileRows);
}

CountingSort::CountingSort(EquationOp user, Value key, ValueRange rows, const plan::Expr &count,
                           const Facts &facts)
    : count(count), extents(llvm::map_to_vector(rows, extentOf)) {
  plan::Expr points = productOf(extents);
  // Most keys should fit one tile, and else fill several.
  double typical = 1.5 * facts.estimate(points) / std::max(facts.estimate(count), 1.0);
  tileRows = std::clamp<int64_t>(llvm::PowerOf2Ceil(typical), fewestTileRows, mostTileRows);
  tiles = floorDiv(points, tileRows) + count + 1;

  EquationBuilder b(user, "sort", "sorts the rows of a product by the weights that they choose");
  using Term = EquationBuilder::Term;
  Builder::IndexSpec row{"r", points}, tile{"tile", tiles}, each{"x", count + 1};
  Value bucket = b.define("bucket", row, [&](ValueRange at) {
    IRMapping mapping;
    mapping.map(rows, digitsOf(b, at[0], extents));
    Value own = rebuild(b, key, user, mapping);
    return b.select(b.isInRange(own, count), b.convert(own, DType::i32), b.size(count));
  });
  auto isIn = [&](Value r, Value x) { return b.oneIf(b.is(b.read(bucket, r), x)); };
  Value before = b.define("before", {each, row}, [&](ValueRange at) {
    return b.reduce(Combiner::Sum, points,
                    [&](Value j) { return Term{isIn(j, at[0]), b.less(j, at[1])}; });
  });
  Value first = b.define("first", Builder::IndexSpec{"x", count + 2}, [&](ValueRange at) {
    return b.reduce(Combiner::Sum, count + 1, [&](Value y) {
      Value last = b.size(points - 1);
      Value padded = b.add(b.add(b.read(before, y, last), isIn(last, y)), b.size(tileRows - 1));
      return Term{b.quotient(padded, b.size(tileRows)), b.less(y, at[0])};
    });
  });
  places = b.define("places", row, [&](ValueRange at) {
    Value own = b.read(bucket, at[0]);
    return b.add(b.mul(b.read(first, own), tileRows), b.read(before, own, at[0]));
  });
  order = b.define("order", {tile, {"row", tileRows}}, [&](ValueRange at) {
    return b.reduce(Combiner::Max, points, [&](Value r) {
      return Term{r, b.is(b.read(places, r), b.add(b.mul(at[0], tileRows), at[1]))};
    });
  });
  keys = b.define("keys", tile, [&](ValueRange at) {
    return b.reduce(Combiner::Sum, count + 1, [&](Value x) {
      return Term{b.oneIf(b.atMost(b.read(first, b.add(x, b.size(1))), at[0]))};
    });
  });
}

Value CountingSort::keyOf(Builder &b, Value tile) const { return read(b, keys, tile); }

Value CountingSort::isUsed(Builder &b, Value keyOfTile) const {
  return b.apply(Function::LessEqual, {keyOfTile, b.size(count)});
}

SmallVector<Value> CountingSort::rowAt(Builder &b, Value tile, Value row) const {
  Value number = read(b, order, {tile, row});
  return digitsOf(b, b.select(b.less(number, b.size(0)), b.size(productOf(extents)), number),
                  extents);
}

SmallVector<Value> CountingSort::placeOf(Builder &b, ValueRange indices) const {
  Value number = b.size(0);
  for (auto [index, extent] : llvm::zip(indices, extents))
    number = b.add(b.mul(number, b.size(extent)), index);
  return digitsOf(b, read(b, places, number), {tiles, tileRows});
}

} // namespace heddle::compiler
