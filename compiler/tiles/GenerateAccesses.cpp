// The generator's reads and writes.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Density.h"
#include "compiler/analysis/Linear.h"
#include "compiler/tiles/Generator.h"

#include "llvm/Support/SaveAndRestore.h"

namespace heddle::compiler {

using namespace expr;
using tile::Access;

/// A subscript that is linear in `index`, with the index at the start of the tile.
Value Generator::atOrigin(Value value, Value index) {
  if (value == index)
    return origins[index].block;
  if (!dependence.uses(value, index))
    return values.lookup(value);
  Operation *op = value.getDefiningOp();
  return b.reapply(
      op, llvm::map_to_vector(op->getOperands(), [&](Value v) { return atOrigin(v, index); }));
}

/// A sum as what varies, null for nothing, and a constant. Reads that differ only in the constant
/// then share their address.
std::pair<Value, int64_t> Generator::gatherConstants(Value subscript) {
  if (auto [root, shift] = splitShift(subscript); !root)
    return {nullptr, shift};
  ApplyOp sum = matchApply(subscript, Function::Add),
          difference = matchApply(subscript, Function::Sub);
  ApplyOp op = sum ? sum : difference;
  if (!op || !op.getExact())
    return {subscript, 0};
  auto [x, xShift] = gatherConstants(op.getInputs()[0]);
  auto [y, yShift] = gatherConstants(op.getInputs()[1]);
  Value rest = !y ? x : b.apply(op.getFunction(), {x ? x : b.like(y, 0), y});
  return {rest, sum ? xShift + yShift : xShift - yShift};
}

Access Generator::buildAccess(Value tensor, ValueRange subscripts, bool isGuarded) {
  constexpr int64_t longestStep = 1024;
  Access access{tensor, {}};
  for (auto [d, value] : llvm::enumerate(subscripts)) {
    tile::Subscript subscript{values.lookup(value)};
    Value along;
    for (Value index : dependence.of(value)) {
      tile::Axis axis = tiling.indices.lookup(index).axis;
      int64_t step = axis ? dependence.slope(value, index).value_or(0).constant().value_or(0) : 0;
      if (step > 0 && step <= longestStep && (!along || step < subscript.step)) {
        along = index;
        subscript.axis = axis.name;
        subscript.step = step;
      }
    }
    if (Value paged = indexWithinPage(value, Function::Remainder)) {
      along = paged;
      subscript.axis = tiling.indices[paged].axis.name;
    }
    if (along)
      subscript.base = atOrigin(value, along);
    if (auto [rest, shift] = gatherConstants(subscript.base); rest && shift)
      subscript.base = b.apply(Function::Add, {rest, b.like(rest, shift)});
    // Even an unguarded read may be outside: in a tile's overhang, or moved out of an empty loop.
    plan::Expr size = access.type().getSize(d);
    if (isa<BlockArgument>(value))
      subscript.isInside = extentOf(value) == size && !mayOverhang(value);
    else if (std::optional<plan::Expr> fixed = sizeOf(value); fixed && !isGuarded)
      subscript.isInside = Facts::proves(both(atMost(0, *fixed), less(*fixed, size)));
    access.subscripts.push_back(subscript);
  }
  return access;
}

void Generator::emitRead(ReadOp read) {
  Access access = buildAccess(read.getTensor(), read.getSubscripts(), read.getGuarded());
  if (Value original = schedule.repack ? nullptr : findOriginal(read))
    access.tensor = original;
  if (auto staging = tiling.staged.find(read); staging != tiling.staged.end())
    return emitStagedRead(read, access, staging->second);
  SmallVector<tile::Axis> axes;
  for (Value subscript : read.getSubscripts())
    axes.append(tile::axesOf(values.lookup(subscript)));
  Type type = tile::tileOf(axes, read.getType());
  axes = tile::axesOf(type);
  auto load = [&](Type result) {
    mlir::OperationState state = access.state(b.getLoc(), tile::LoadOp::getOperationName());
    state.addTypes(result);
    return b.create(state)->getResult(0);
  };
  if (!tiling.transposed.contains(read))
    return values.map(read.getResult(), load(type));

  // Under axes of its own, the tile gets the layout that suits its memory.
  auto renamed = [&](StringAttr name) { return b.getStringAttr(name.getValue() + ".in"); };
  for (tile::Subscript &subscript : access.subscripts)
    subscript.axis = subscript.axis ? renamed(subscript.axis) : nullptr;
  SmallVector<tile::Axis> own = llvm::map_to_vector(
      axes, [&](tile::Axis axis) { return tile::Axis{renamed(axis.name), axis.size}; });
  Value loaded = load(tile::tileOf(own, read.getType()));
  auto names = llvm::map_to_vector(tile::axesOf(loaded), [&](tile::Axis axis) -> Attribute {
    return axes[llvm::find(own, axis) - own.begin()].name;
  });
  values.map(read.getResult(),
             tile::RenameOp::create(b, type, loaded, b.getArrayAttr(names), nullptr));
}

/// The kept values or the metadata of a 2:4 sparse tensor, as a dense tensor.
static Value viewOfSparse(Value tensor, bool isMetadata) {
  TensorType type = tensorTypeOf(tensor);
  Builder b(tensor.getDefiningOp()->getNextNode());
  Type element = isMetadata ? b.typeOf(DType::u8) : type.getElementType();
  int last = type.getRank() - 1;
  plan::Expr blocks = ceilDiv(type.getSize(last), 256);
  SmallVector<plan::Expr> shape, strides;
  for (int d : llvm::seq(last)) {
    shape.push_back(type.getSize(d));
    strides.push_back(floorDiv(type.getStride(d), storageBits(dtypeOf(element)) / 8));
  }
  shape.push_back(blocks * (isMetadata ? 32 : 128));
  strides.push_back(1);
  plan::Expr offset = isMetadata ? blocks * 16 * storageBits(dtypeOf(type.getElementType())) : 0;
  return ViewOp::create(b, TensorType::get(shape, strides, element), tensor, offset);
}

/// The subscripts of the rows are computed again, under an axis that the copying threads share.
Access Generator::buildGather(ReadOp read, Access access, const Staging &staging) {
  Value index = staging.indices.front();
  llvm::SaveAndRestore outside(values);
  llvm::SaveAndRestore rows(tiling.indices[index]);
  llvm::SaveAndRestore overhanging(padded, index);
  tile::Axis &axis = tiling.indices[index].axis;
  axis = {b.getStringAttr(axis.name.getValue() + ".by" + llvm::Twine(staging.gathered)),
          int64_t(llvm::alignTo(axis.size, staging.gathered))};
  bind(index, origins[index]);
  emitAgain(read.getSubscripts(), [&](Value value) { return !dependence.uses(value, index); });
  Value isInside = b.isInRange(values.lookup(index), extentOf(index));
  for (auto [subscript, value] : llvm::zip(access.subscripts, read.getSubscripts()))
    if (dependence.uses(value, index)) {
      Value place = b.convert(values.lookup(value), DType::i32);
      subscript = {isInside ? b.select(std::exchange(isInside, {}), place, b.size(-1)) : place};
    }
  return access;
}

/// All warps share the work, under axes of its own.
Value Generator::emitWidened(Value staged, Type element) {
  auto type = cast<tile::SharedType>(staged.getType());
  SmallVector<tile::Axis> axes = tile::axesOf(type), own = axes;
  for (tile::Axis &axis : own)
    axis.name = b.getStringAttr(axis.name.getValue() + ".narrow");
  Value view = tile::ViewOp::create(b, tile::SharedType::get(own, type.getElementType()), staged);
  Value narrow = tile::FetchOp::create(b, tile::tileOf(own, type.getElementType()), view);
  Value wide = tile::PutOp::create(b, tile::SharedType::get(own, element),
                                   b.convert(narrow, dtypeOf(element), /*isExact=*/true),
                                   /*loose=*/false, nullptr, nullptr);
  return tile::ViewOp::create(b, tile::SharedType::get(axes, element), wide);
}

void Generator::emitStagedRead(ReadOp read, Access access, const Staging &staging) {
  if (staging.gathered)
    access = buildGather(read, access, staging);
  auto axes = llvm::map_to_vector(staging.indices, [&](Value i) { return tiling.indices[i].axis; });
  auto stage = [&](const Access &box, ArrayRef<tile::Axis> shape) {
    auto engine = schedule.copy == Schedule::Copy::Tma ? tile::Engine::Tma : tile::Engine::Async;
    mlir::OperationState state = box.state(b.getLoc(), tile::StageOp::getOperationName());
    state.addAttribute("engine", tile::EngineAttr::get(b.getContext(), engine));
    state.addAttribute("depth", b.getI32IntegerAttr(staging.depth));
    state.addAttribute("peers", b.getI32IntegerAttr(staging.peers));
    state.addTypes(tile::SharedType::get(shape, box.type().getElementType()));
    return b.create(state)->getResult(0);
  };
  Value column = access.subscripts.back().base, skipped;
  auto stagePart = [&](bool isMetadata) {
    int shrink = isMetadata ? 8 : 2;
    Access part = access;
    SmallVector<tile::Axis> shape = axes;
    part.tensor = viewOfSparse(access.tensor, isMetadata);
    Value &start = part.subscripts.back().base;
    start = b.quotient(column, b.size(shrink));
    if (isMetadata && shape.back().size < metadataColumns) {
      skipped = b.remainder(start, b.size(metadataColumns / shrink));
      start = b.sub(start, skipped);
      shape.back().size = metadataColumns;
    }
    shape.back().size /= shrink;
    return stage(part, shape);
  };
  Type type = tile::tileOf(axes, read.getType());
  if (Value index = staging.indices.front(); staging.repeat > 1) {
    axes.front().size /= staging.repeat;
    for (auto [subscript, value] : llvm::zip(access.subscripts, read.getSubscripts()))
      if (dependence.uses(value, index))
        subscript = {.base = atOrigin(value, index), .axis = axes.front().name};
  }
  if (staging.owner)
    sharedTiles[read] = {tile::ViewOp::create(b, tile::SharedType::get(axes, staging.element),
                                              sharedTiles[staging.owner].tile)};
  else if (access.type().getSparse())
    sharedTiles[read] = {stagePart(false), stagePart(true), skipped};
  else if (staging.element != read.getType())
    sharedTiles[read] = {emitWidened(stage(access, axes), staging.element)};
  else
    sharedTiles[read] = {stage(access, axes)};
  // Only the product can use these; a constant keeps the place for the masks that it looks through.
  if (access.type().getSparse() || staging.element != read.getType())
    return values.map(read.getResult(), b.broadcast(b.like(read, 0), type));
  values.map(read.getResult(), tile::FetchOp::create(b, type, sharedTiles[read].tile));
}

/// Whether the points past an index's end would land on others of the tensor, and not outside it.
static bool spillsOver(Value subscript, Value index, const plan::Expr &size, Dependence &dependence,
                       Facts &facts) {
  std::optional<plan::Expr> slope = dependence.slope(subscript, index);
  if (subscript == index && extentOf(index) == size)
    return false;
  if (!slope && readsData(subscript))
    return true;
  if (llvm::any_of(dependence.of(subscript), [&](Value other) {
        return facts.estimate(dependence.slope(subscript, other).value_or(0)) >
               facts.estimate(slope.value_or(0));
      }))
    return true;
  std::optional<Linear> sum = linearOf(subscript);
  return slope && !(sum && facts.holds(atMost(size, sum->offset + *slope * extentOf(index))));
}

tile::StoreOp Generator::emitStore(WriteOp write, Value value) {
  Access access = buildAccess(write.getTensor(), write.getSubscripts(), /*isGuarded=*/false);
  for (auto [d, computed] : llvm::enumerate(write.getSubscripts())) {
    Value isInside;
    for (Value index : dependence.of(withoutCondition(computed)))
      if (tiling.indices.contains(index) &&
          (computed == index || !llvm::is_contained(write.getSubscripts(), index)) &&
          spillsOver(withoutCondition(computed), index, access.type().getSize(d), dependence,
                     facts) &&
          mayOverhang(index))
        isInside = b.both(isInside, b.isInRange(values.lookup(index), extentOf(index)));
    if (isInside)
      access.subscripts[d] = {b.select(isInside, values.lookup(computed), b.like(computed, -1))};
  }
  return cast<tile::StoreOp>(
      b.create(access.state(b.getLoc(), tile::StoreOp::getOperationName(), value)));
}

/// Under axes of its own, the tile gets the layout that suits its memory.
void Generator::emitTurned(WriteOp write, Value value) {
  llvm::SaveAndRestore oldValues(values);
  llvm::SaveAndRestore oldTiling(tiling);
  auto renamed = [&](StringAttr name) { return b.getStringAttr(name.getValue() + ".out"); };
  ValueSet tiled = dependence.of(write.getSubscripts());
  tiled.remove_if([&](Value index) { return !tiling.indices.contains(index); });
  SmallVector<tile::Axis> axes;
  for (Value index : tiled) {
    tile::Axis &axis = tiling.indices[index].axis;
    axis.name = renamed(axis.name);
    axes.push_back(axis);
    bind(index, origins[index]);
  }
  emitAgain(write.getSubscripts(), [&](Value part) {
    return llvm::none_of(tiled, [&](Value index) { return dependence.uses(part, index); });
  });
  auto names = llvm::map_to_vector(
      tile::axesOf(value), [&](tile::Axis axis) -> Attribute { return renamed(axis.name); });
  emitStore(write, tile::RenameOp::create(b, tile::tileOf(axes, write.getValue().getType()), value,
                                          b.getArrayAttr(names), nullptr));
}

/// All tiles along an index that a write lacks have the same values for it. If each stored them,
/// they would queue for the same lines of the L2.
void Generator::emitOnce(WriteOp write, Value value) {
  ValueSet used = dependence.of(write.getSubscripts());
  used.insert_range(dependence.of(write.getValue()));
  Value isFirst;
  for (Value index : tiling.grid)
    if (write->getParentOp() == equation && !used.contains(index) && extentOf(index) != 1 &&
        llvm::is_contained(equation.getIndices(), index))
      isFirst = b.both(isFirst, b.apply(Function::Equal, {origins[index].block, b.size(0)}));
  Builder::InsertionGuard guard(b);
  if (isFirst)
    b.setInsertionPoint(mlir::scf::IfOp::create(b, isFirst, /*withElseRegion=*/false).thenYield());
  emitStore(write, value);
}

void Generator::emitWrite(WriteOp write) {
  if (auto across = write.getValue().getDefiningOp<AcrossOp>())
    return emitDeposit(write, across);
  SmallVector<tile::Axis> axes;
  for (Value subscript : write.getSubscripts())
    axes.append(axesOf(subscript));
  Value value =
      b.broadcast(values.lookup(write.getValue()), tile::tileOf(axes, write.getValue().getType()));
  if (tiling.turned.contains(write))
    return emitTurned(write, value);
  tile::Axis slice = tiling.indices.lookup(tiling.sliced).axis;
  if (!tiling.buffered.contains(write) ||
      !fillsBox(schedule.swap, slice.size, storageBits(dtypeOf(write.getValue()))))
    return emitOnce(write, value);
  tile::StoreOp store = emitStore(write, value);

  // A warp holds 16 rows at a time.
  SmallVector<tile::Axis> shape;
  int64_t rows = 16;
  for (Value index : llvm::reverse(tiling.rows)) {
    tile::Axis axis = tiling.indices[index].axis;
    shape.insert(shape.begin(), {axis.name, std::min(axis.size, rows)});
    rows /= shape.front().size;
  }
  shape.insert(schedule.swap ? shape.begin() : shape.end(), slice);
  store.setBuffers(tiling.buffers);
  store.setShape(tile::SharedType::get(shape, write.getValue().getType()));
}

} // namespace heddle::compiler
