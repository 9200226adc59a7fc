// A sum along the rows of a tile, which other blocks have shares of too. Its first factor goes
// through shared memory to be read the other way round, and TMA adds each warp's part of the
// product to the totals when the block's turn has come.
//
// Nothing here is built for a warp that repeats its loop carefully: it has made its deposits.

#include "compiler/tiles/Generator.h"

#include "llvm/Support/SaveAndRestore.h"

namespace heddle::compiler {

using namespace expr;

/// `number` with one more digit: that of the present tile along the index.
Value Generator::numberAlong(Value number, Value index) {
  int span = tiling.indices.lookup(index).span();
  return b.add(b.mul(number, b.size(ceilDiv(extentOf(index), span))),
               b.quotient(origins[index].block, b.size(span)));
}

void Generator::emitOrder(AcrossOp across, Value position) {
  Value rows = across.getAlong(), batch = b.size(0);
  for (Value index : equation.getIndices())
    if (!tiling.indices.contains(index))
      batch = numberAlong(batch, index);
  plan::Expr blocks = ceilDiv(extentOf(rows), tiling.indices[rows].span());
  Value last = b.add(b.mul(batch, b.size(blocks)), b.size(blocks - 1));
  tile::OrderOp::create(b, across.getTurns(), numberAlong(batch, rows), last, position, nullptr);
}

tile::Axis Generator::axisAcross(Value index) {
  tile::Axis axis = tiling.indices[index].axis;
  return {b.getStringAttr(axis.name.getValue() + ".across"), axis.size};
}

void Generator::emitAcross(AcrossOp across) {
  if (!tiling.acrossOwner)
    return;
  Value rows = across.getAlong(), a = values.lookup(across.getA());
  if (mayOverhang(rows))
    a = b.select(b.isInRange(values.lookup(rows), extentOf(rows)), a, b.like(a, 0));
  Type element = across.getA().getType();
  std::array own{tiling.indices[rows].axis, tiling.indices[current->index].axis};
  Value shared = tile::PutOp::create(b, tile::SharedType::get(own, element),
                                     b.broadcast(a, tile::tileOf(own, element)), /*loose=*/true,
                                     nullptr, nullptr);

  auto view = [&](Value operand, tile::Axis kept) -> Value {
    return tile::ViewOp::create(b, tile::SharedType::get({axisAcross(rows), kept}, element),
                                operand);
  };
  std::array axes{axisAcross(current->index), axisAcross(tiling.sliced)};
  Value left = view(shared, axes[0]), right = view(sharedTiles[tiling.acrossOwner].tile, axes[1]),
        none;
  values.map(across.getResult(),
             tile::DotOp::create(b, tile::tileOf(axes, across.getType()), tile::Unit::Wgmma,
                                 Combiner::Sum, left, right, none, none, none, none, none, none,
                                 none, b.getArrayAttr(axes[0].name), nullptr));
}

void Generator::emitDeposit(WriteOp write, AcrossOp across) {
  if (!tiling.acrossOwner)
    return;
  Value position = numberAlong(b.size(0), current->index);
  for (Value index : current->loop.getIndices())
    if (index != current->index)
      position = numberAlong(position, index);
  emitOrder(across, position);

  llvm::SaveAndRestore oldValues(values);
  llvm::SaveAndRestore oldTiling(tiling);
  for (Value index : {current->index, tiling.sliced}) {
    tiling.indices[index].axis = axisAcross(index);
    bind(index, origins[index]);
  }
  // Warpgroups that the steps leave over share out the columns.
  std::array own{tiling.indices[current->index].axis, tiling.indices[tiling.sliced].axis};
  own[1].size /= schedule.rows() / std::exchange(own[0].size, 16);
  tile::StoreOp store = emitStore(write, values.lookup(across.getResult()));
  store.setAdds(true);
  store.setBuffers(tiling.buffers);
  store.setShape(tile::SharedType::get(own, across.getType()));
}

} // namespace heddle::compiler
