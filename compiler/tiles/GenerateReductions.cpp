// The generator's reductions: their loops, masks and accumulators.

#include "compiler/equations/Rewriting.h"
#include "compiler/tiles/Generator.h"
#include "runtime/plan/Message.h"

#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"
#include "llvm/ADT/SetOperations.h"
#include "llvm/Support/SaveAndRestore.h"

namespace heddle::compiler {

using namespace expr;
namespace scf = mlir::scf;

std::optional<Interval> Generator::intervalOf(Value value, ReduceOp loop) {
  if (isDefinedIn(value, loop))
    return std::nullopt;
  auto widen = [&](Value scalar) { return b.convert(scalar, DType::i64); };
  if (axesOf(value).empty())
    return Interval{widen(values.lookup(value)), widen(values.lookup(value))};
  if (std::optional<Clamp> clamp = matchClamp(value);
      clamp && tiling.indices.contains(clamp->index) && axesOf(clamp->low).size() == 1)
    return intervalOf(*clamp);
  if (!isa<BlockArgument>(value))
    return std::nullopt;
  // The whole cluster must take the same steps, since it shares their loads.
  Value low = widen(origins[value].cluster);
  Value high = b.add(low, b.size(tiling.indices[value].span() - 1, DType::i64));
  return Interval{low, b.min(high, b.size(extentOf(value) - 1, DType::i64))};
}

Interval Generator::intervalOf(const Clamp &clamp) {
  llvm::SaveAndRestore outside(values);
  llvm::SaveAndRestore tiled(tiling.indices[clamp.index]);
  llvm::SaveAndRestore origin(origins[clamp.index]);
  int span = tiled.get().span();
  tiling.indices[clamp.index] = {};
  Interval range;
  for (int64_t offset = 0; offset < span - 1 + clamp.granule; offset += clamp.granule) {
    Value place = b.min(b.add(origin.get().cluster, b.size(std::min<int64_t>(offset, span - 1))),
                        b.size(extentOf(clamp.index) - 1));
    bind(clamp.index, {place, place});
    emitAgain({clamp.low, clamp.high},
              [&](Value value) { return !dependence.uses(value, clamp.index); });
    Value high = b.convert(values.lookup(clamp.high), DType::i64);
    Value low = b.min(b.convert(values.lookup(clamp.low), DType::i64), high);
    range = {range.low ? b.min(range.low, low) : low, range.high ? b.max(range.high, high) : high};
  }
  return range;
}

/// A limit ends the loop, unless a step takes several values or the limit differs within the tile.
bool Generator::masksLimit(Value index) {
  Value limit = limitOf(index);
  return limit && (tiling.indices.contains(index) || tiling.unrolled.contains(index) ||
                   !tile::axesOf(values.lookup(limit)).empty());
}

Generator::StepRange Generator::buildStepRange(Pass &pass, Value index) {
  int span = tiling.indices.lookup(index).span();
  plan::Expr extent = extentOf(index);
  StepRange range{b.size(0), b.size(ceilDiv(extent, span)), b.size(0),
                  b.size(floorDiv(extent, span))};
  Value part = index == pass.loop.getIndices().back() ? pass.loop.getPart() : nullptr;
  auto takePart = [&](Value steps) {
    range.begin = b.add(range.begin, b.mul(values.lookup(part), steps));
    range.end = b.min(range.end, b.add(range.begin, steps));
  };
  // The parts share the steps that are really taken, however far the extent lies beyond them.
  auto takeShare = [&] {
    Value parts =
        pass.loop.getParts() ? values.lookup(pass.loop.getParts()) : b.size(extentOf(part));
    Value count = b.max(b.sub(range.end, range.begin), b.size(0));
    takePart(b.quotient(b.add(count, b.sub(parts, b.size(1))), parts));
    return range;
  };
  auto takeChunk = [&] {
    if (part && pass.loop.getParts())
      return takeShare();
    if (part)
      takePart(b.size(floorDiv(*pass.loop.getChunk(), span)));
    return range;
  };
  if (Value limit = limitOf(index); limit && !masksLimit(index))
    range.end = b.min(range.end, values.lookup(limit));
  if (index != (pass.index ? pass.index : pass.loop.getIndices().back()))
    return takeChunk();

  // A step can be skipped if it adds nothing to any accumulator.
  std::optional<ValueSet> common;
  ValueSet conditions;
  for (auto accumulator : pass.loop.getOps<AccumulateOp>()) {
    ValueSet own = conjunctsOf(accumulator.getWhere());
    conditions.insert_range(own);
    common = common ? llvm::set_intersection(*common, own) : own;
  }
  auto stepOf = [&](Value position, int shift, bool roundsUp) {
    auto wide = [&](const plan::Expr &size) { return b.size(size, DType::i64); };
    position = b.min(b.max(b.add(position, wide(shift)), wide(0)), wide(extent));
    position = b.quotient(b.add(position, wide(roundsUp ? span - 1 : 0)), wide(span));
    return b.convert(position, DType::i32, /*isExact=*/true);
  };
  bool isBoundedByData = false;
  for (Value condition : conditions) {
    std::optional<Bounds> bounds =
        buildBounds(b, condition, index, [&](Value value) { return intervalOf(value, pass.loop); });
    if (!bounds)
      continue;
    pass.bounded.insert(condition);
    if (bounds->hasEnd)
      pass.lastReached[condition] = bounds->some.high;
    range.firstClear = b.max(range.firstClear, stepOf(bounds->all.low, 0, true));
    range.endClear = b.min(range.endClear, stepOf(bounds->all.high, 1, false));
    if (common->contains(condition)) {
      range.begin = b.max(range.begin, stepOf(bounds->some.low, 0, false));
      range.end = b.min(range.end, stepOf(bounds->some.high, 1, true));
      isBoundedByData |= isChosenByCaller(condition, pass.loop);
    }
  }
  return part && isBoundedByData ? takeShare() : takeChunk();
}

/// Each thread can keep a result of its own until the loop ends, unless the tensor cores add up
/// terms that follow it: those must agree on it along the row.
bool Generator::staysPartial(AccumulateOp accumulator, const Pass &pass) {
  if (!pass.index || accumulator.isProduct() || tiling.indices[pass.index].isWhole)
    return false;
  ReduceOp loop = pass.loop;
  return accumulator.getBefore().use_empty() ||
         llvm::none_of(loop.getOps<AccumulateOp>(),
                       [](AccumulateOp other) { return other.isProduct(); });
}

Type Generator::carriedType(AccumulateOp accumulator, const Pass &pass) {
  SmallVector<tile::Axis> axes = axesOf(accumulator.getNow());
  if (staysPartial(accumulator, pass)) {
    axes.push_back({tiling.indices[pass.index].axis.name, tile::Axis::partial});
    if (pass.inner)
      axes.push_back(tiling.indices[pass.inner].axis);
  }
  return tile::tileOf(axes, accumulator.getNow().getType());
}

Value Generator::reduceAxis(Combiner combiner, Value value, Value index, bool isPartial) {
  IndexTiling tiled = tiling.indices[index];
  SmallVector<tile::Axis> axes = tile::axesOf(value);
  llvm::erase_if(axes, [&](tile::Axis axis) { return axis.name == tiled.axis.name; });
  if (isPartial)
    axes.push_back({tiled.axis.name, tile::Axis::partial});
  return tile::ReduceOp::create(b, tile::tileOf(axes, mlir::getElementTypeOrSelf(value)), combiner,
                                value, tiled.axis.name, !isPartial && tiled.blocks > 1, nullptr);
}

Value Generator::reduceWholly(Combiner combiner, Value value, const Pass &pass) {
  if (!pass.inner)
    return reduceAxis(combiner, value, pass.index, /*isPartial=*/false);
  // The inner axis is the cheaper, but a partial one can only be the first.
  auto [first, second] = tiling.indices[pass.index].isWhole ? std::pair(pass.inner, pass.index)
                                                            : std::pair(pass.index, pass.inner);
  return reduceAxis(combiner, reduceAxis(combiner, value, first, /*isPartial=*/false), second,
                    /*isPartial=*/false);
}

/// Where threads keep partial sums, the start is added at the end, or each would count it.
bool Generator::beginsAtStart(AccumulateOp accumulator) {
  return accumulator.getStart() && tiling.products.contains(accumulator);
}

Value Generator::initialOf(AccumulateOp accumulator, const Pass &pass) {
  DType type = dtypeOf(accumulator.getNow());
  return b.broadcast(beginsAtStart(accumulator)
                         ? values.lookup(accumulator.getStart())
                         : b.constant(neutralOf(accumulator.getCombiner(), type), type),
                     carriedType(accumulator, pass));
}

/// Once for each value of the indices that are `unrolled`.
void Generator::emitBody(ReduceOp loop, ValueRange unrolled) {
  if (unrolled.empty()) {
    for (Operation &op : loop.getBody()->without_terminator())
      emit(&op);
    return;
  }
  Value index = unrolled.front();
  auto emitPiece = [&](Value first, int count) {
    for (int offset : llvm::seq(count)) {
      Value position = b.add(first, b.size(offset));
      bind(index, {position, position});
      emitBody(loop, unrolled.drop_front());
    }
  };
  int length = tiling.unrolled[index];
  if (!tiling.loopsOverPieces)
    return emitPiece(b.size(0), length);
  plan::Expr pieces = floorDiv(extentOf(index), length);
  emitSteps(b.size(0), b.size(pieces), [&](Value step) { emitPiece(b.mul(step, length), length); });
  if (extentOf(index).knownDivisor() % length)
    emitSteps(b.size(pieces * length), b.size(extentOf(index)),
              [&](Value step) { emitPiece(step, 1); });
}

/// Whether a tile at a fixed place along some dimension may be of a tensor that is empty along it.
static bool mayReadEmpty(ReduceOp loop, const Tiling &tiling, Facts &facts) {
  auto extents = llvm::map_to_vector(loop.getIndices(), extentOf);
  for (ReadOp read : collect<ReadOp>(loop))
    for (auto [d, subscript] : llvm::enumerate(read.getSubscripts()))
      if (plan::Expr size = read.getTensor().getType().getSize(d);
          tiling.staged.contains(read) && sizeOf(subscript) && llvm::is_contained(extents, size) &&
          !facts.holds(less(0, size)))
        return true;
  return false;
}

/// A loop that carries the accumulators of the reduction in hand.
void Generator::emitSteps(Value begin, Value end, function_ref<void(Value)> emitStep) {
  Pass &pass = *current;
  auto carried = [&] { return llvm::to_vector(pass.carried.values()); };
  auto carry = [&](ValueRange totals) {
    for (auto [entry, total] : llvm::zip(pass.carried, totals)) {
      entry.second = total;
      values.map(entry.first->getResult(0), total);
    }
  };
  scf::ForOp steps = startLoop(b, begin, end, carried());
  carry(steps.getRegionIterArgs());
  emitStep(steps.getInductionVar());
  scf::YieldOp::create(b, carried());
  b.setInsertionPointAfter(steps);
  // What a one-step reduction inside it reads may be the same at every step. But a loop that
  // typically has no step must not wait for operands, nor may an empty one fetch an empty tensor.
  if (!isSeldomRun(pass.loop) && !mayReadEmpty(pass.loop, tiling, facts))
    mlir::moveLoopInvariantCode(steps);
  carry(steps.getResults());
}

void Generator::emitReduction(ReduceOp loop) {
  Pass pass;
  pass.loop = loop;
  for (Value index : loop.getIndices())
    if (auto tiled = tiling.indices.find(index); tiled != tiling.indices.end())
      (tiled->second.isInner ? pass.inner : pass.index) = index;
  if (pass.inner)
    bind(pass.inner, originAt(b, b.size(0), tiling.indices[pass.inner]));
  SmallVector<Value> order(llvm::reverse(loop.getIndices()));
  llvm::erase(order, pass.inner);
  llvm::SaveAndRestore enclosing(current, &pass);
  if (tiling.unrolled.contains(loop.getIndices().front())) {
    for (auto accumulator : loop.getOps<AccumulateOp>())
      pass.carried[accumulator] = initialOf(accumulator, pass);
    emitBody(loop, loop.getIndices());
    return finishReduction(pass);
  }
  if (pass.index && tiling.indices[pass.index].isWhole && order.size() == 1 && !loop.getPart()) {
    bind(pass.index, originAt(b, b.size(0), tiling.indices[pass.index]));
    emitBody(loop);
    return finishReduction(pass);
  }
  if (pass.index)
    tiling.indices[pass.index].isWhole = false;

  // All indices share one loop, the tiled one fastest, so that a pipeline runs through them. Around
  // other products it is the slowest, as beside a group of heads. Blocks of different lengths then
  // stay together in the L2, and the steps that need no mask lie in one run.
  bool isSlowest = pass.index && productsIn(loop).size() > 1 && !loop.getOps<ReduceOp>().empty();
  std::stable_partition(order.begin(), order.end(),
                        [&](Value index) { return (index == pass.index) != isSlowest; });
  auto ranges =
      llvm::map_to_vector(order, [&](Value index) { return buildStepRange(pass, index); });
  auto countOf = [&](const StepRange &range) {
    return b.max(b.sub(range.end, range.begin), b.size(0));
  };
  Value begin = ranges.front().begin, end = ranges.front().end;
  if (order.size() > 1) {
    plan::Expr most = 1;
    begin = b.size(0), end = b.size(1);
    for (auto [index, range] : llvm::zip(order, ranges)) {
      most = most * ceilDiv(extentOf(index), tiling.indices.lookup(index).span());
      end = b.mul(end, countOf(range));
    }
    facts.require(atMost(most, std::numeric_limits<int32_t>::max()),
                  "a reduction over several indices would take more than 2^31 steps");
  }
  // These two then count the steps of the one loop.
  if (StepRange &tiled = ranges.back(); isSlowest && order.size() > 1)
    for (Value *edge : {&tiled.firstClear, &tiled.endClear}) {
      *edge = b.sub(*edge, tiled.begin);
      for (const StepRange &faster : llvm::drop_end(ranges))
        *edge = b.mul(*edge, countOf(faster));
    }

  for (auto accumulator : loop.getOps<AccumulateOp>())
    pass.carried[accumulator] = initialOf(accumulator, pass);
  findLagging(pass);
  emitSteps(begin, end, [&](Value number) {
    for (Value rest = number; auto [index, range] : llvm::zip(order, ranges)) {
      Value step = number;
      if (order.size() > 1) {
        step = b.add(range.begin, index == order.back() ? rest : b.remainder(rest, countOf(range)));
        rest = b.quotient(rest, countOf(range));
      }
      bind(index, originAt(b, step, tiling.indices.lookup(index)));
      if (Value at = isSlowest ? number : step; index == pass.index)
        pass.isEdge = b.apply(Function::Or, {b.less(at, range.firstClear),
                                             b.apply(Function::LessEqual, {range.endClear, at})});
    }
    pass.total ? emitHopefulStep(b.less(begin, number)) : emitBody(loop);
  });
  finishReduction(pass);
}

/// Merges the threads' partial results. A rescaled sum is first brought to the merged maximum, by
/// the same rule that it followed from step to step.
void Generator::finishReduction(Pass &pass) {
  if (pass.lagging)
    catchUp(pass);
  for (auto accumulator : pass.loop.getOps<AccumulateOp>()) {
    Value partial = values.lookup(accumulator.getNow());
    values.map(accumulator.getBefore(), partial);
    if (!staysPartial(accumulator, pass))
      continue;
    if (Value rule = accumulator.getRescale()) {
      emitAgain(rule, [&](Value value) {
        return value.getDefiningOp<AccumulateOp>() || !isDefinedIn(value, pass.loop);
      });
      partial = b.mul(partial, values.lookup(rule));
    }
    values.map(accumulator.getNow(), reduceWholly(accumulator.getCombiner(), partial, pass));
  }
  for (auto sum : pass.loop.getOps<AccumulateOp>())
    if (sum.getStart() && !beginsAtStart(sum))
      values.map(sum.getNow(), b.apply(Function::Add, {values.lookup(sum.getStart()),
                                                       values.lookup(sum.getNow())}));
  for (auto [result, value] :
       llvm::zip(pass.loop.getResults(), pass.loop.getBody()->back().getOperands()))
    values.map(result, values.lookup(value));
}

/// The weights of a rescaled sum are 0 wherever the maximum that they follow was masked.
static bool vanishesInOverhang(MaskOp mask) {
  Value value = mask.getValue();
  while (auto rounding = value.getDefiningOp<CastOp>())
    value = rounding.getInput();
  auto isRunning = [&](Operation *op) {
    return isa<AccumulateOp>(op) && op->getBlock() == mask->getBlock();
  };
  auto isRescaled = [](Operation *user) {
    auto sum = dyn_cast<AccumulateOp>(user);
    return sum && sum.getRescale();
  };
  return matchApply(value, Function::Exp2) && llvm::all_of(mask->getUsers(), isRescaled) &&
         llvm::any_of(coneOf(value, mask->getParentOp()), isRunning);
}

void Generator::emitMask(MaskOp mask) {
  Pass &pass = *current;
  Value value = values.lookup(mask.getValue()), neutral = values.lookup(mask.getNeutral());
  SmallVector<Value> bounded;
  Value passes;
  for (Value condition : conjunctsOf(mask.getWhere()))
    if (pass.isEdge && pass.bounded.contains(condition))
      bounded.push_back(condition);
    else
      passes = b.both(passes, values.lookup(condition));
  for (Value index : pass.loop.getIndices())
    if (masksLimit(index))
      passes = b.both(passes, b.less(values.lookup(index), values.lookup(limitOf(index))));
  if (passes)
    value = b.select(passes, value, neutral);
  bool overhangs = pass.index && mayOverhang(pass.index) && !vanishesInOverhang(mask);
  auto maskEdge = [&] {
    Value inside =
        overhangs ? b.isInRange(values.lookup(pass.index), extentOf(pass.index)) : Value();
    for (Value condition : bounded)
      inside = b.both(inside, values.lookup(condition));
    return b.select(inside, value, neutral);
  };
  if (bounded.empty() && !overhangs)
    return values.map(mask.getResult(), value);
  if (!pass.isEdge)
    return values.map(mask.getResult(), maskEdge());

  // Only the steps at the edges pay for the comparisons, which are built again inside the branch.
  IRMapping outside = values;
  auto branch = scf::IfOp::create(b, value.getType(), pass.isEdge, /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.thenBlock());
  emitAgain(bounded, [&](Value input) { return !isDefinedIn(input, pass.loop); });
  Value masked = maskEdge();
  scf::YieldOp::create(b, masked);
  branch.getResult(0).setType(masked.getType());
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, b.broadcast(value, masked.getType()));
  b.setInsertionPointAfter(branch);
  values = std::move(outside);
  values.map(mask.getResult(), branch.getResult(0));
}

Value Generator::emitProduct(AccumulateOp product, Value addend) {
  const ProductTiling &tiled = tiling.products[product];
  auto [a, metadata, skipped] = sharedTiles.lookup(tiled.direct[tiled.sideA]);
  if (!a) {
    Value term = product.getTerms()[tiled.sideA];
    a = b.broadcast(values.lookup(term), tile::tileOf(axesOf(term), term.getType()));
  }
  auto rows = llvm::map_to_vector(
      tiling.rows, [&](Value i) -> Attribute { return tiling.indices[i].axis.name; });
  Value other = sharedTiles.lookup(tiled.direct[1 - tiled.sideA]).tile;
  Value result = tiled.isPromoted ? Value() : addend;
  Kept ofA = emitKept(product, tiled.sideA), ofB = emitKept(product, 1 - tiled.sideA);
  Value isEdge = (ofA.positions || ofB.positions) && ofA.isAllButAtEdges && ofB.isAllButAtEdges
                     ? current->isEdge
                     : Value();
  for (int left = tiled.pieces; left > 0; --left) {
    Value piece = tiled.pieces > 1 ? b.convert(a, dtypeOf(other)) : a;
    if (left > 1)
      a = b.sub(a, b.convert(piece, dtypeOf(a)));
    result = tile::DotOp::create(
        b, tile::tileOf(axesOf(product.getNow()), product.getNow().getType()),
        static_cast<tile::Unit>(schedule.mma), product.getCombiner(), piece, other, result,
        metadata, skipped, /*scale=*/Value(), std::exchange(ofA.positions, {}),
        std::exchange(ofB.positions, {}), std::exchange(isEdge, {}), b.getArrayAttr(rows),
        product.getPackedAttr());
  }
  return tiled.isPromoted && addend ? b.add(addend, result) : result;
}

/// A product that is only summed needs no rounding of its own.
static Value combine(Builder &b, Combiner combiner, Value total, Value term) {
  if (ApplyOp product = matchApply(term, Function::Mul);
      product && combiner == Combiner::Sum && isFloat(dtypeOf(term)))
    return b.apply(Function::Fma, {product.getInputs()[0], product.getInputs()[1], total});
  return b.apply(functionOf(combiner), {total, term});
}

/// The sum of the products of the values in two bytes, which come widened.
static Value multiplyPacked(Builder &b, AccumulateOp sum, Value x, Value y) {
  int bits = static_cast<int>(*sum.getPacked());
  auto field = [&](Value byte, Value term, int place) {
    int sign = dtypeOf(term) == DType::i8 ? 1 << (bits - 1) : 0;
    Value shifted = b.apply(Function::ShiftRight, {byte, b.like(byte, place)});
    Value biased = b.add(shifted, b.like(byte, sign));
    return b.sub(b.apply(Function::And, {biased, b.like(byte, (1 << bits) - 1)}),
                 b.like(byte, sign));
  };
  Value total = b.like(x, 0);
  for (int place = 0; place < 8; place += bits)
    total =
        b.add(total, b.mul(field(x, sum.getTerms()[0], place), field(y, sum.getTerms()[1], place)));
  return total;
}

void Generator::emitAccumulator(AccumulateOp accumulator) {
  Pass &pass = *current;
  Combiner combiner = accumulator.getCombiner();
  DType type = dtypeOf(accumulator.getNow());
  Value now = pass.carried.lookup(accumulator);
  values.map(accumulator.getBefore(), now ? now : b.constant(neutralOf(combiner, type), type));
  if (now && accumulator.getRescale())
    now = b.apply(pass.lagging && tiling.products.contains(accumulator) ? Function::Rescale
                                                                        : Function::Mul,
                  {now, values.lookup(accumulator.getRescale())});

  if (tiling.products.contains(accumulator)) {
    now = emitProduct(accumulator, now);
  } else {
    Value term = b.convert(values.lookup(accumulator.getTerms().front()), type);
    if (accumulator.isProduct()) {
      Value other = b.convert(values.lookup(accumulator.getTerms().back()), type);
      if (accumulator.getPacked() && combiner != Combiner::Sum)
        fail("a product of packed values found no schedule");
      term =
          accumulator.getPacked()
              ? multiplyPacked(b, accumulator, term, other)
              : b.apply(combiner == Combiner::Sum ? Function::Mul : Function::Add, {term, other});
      if (accumulator.getLeaks())
        term = b.select(values.lookup(accumulator.getWhere()), term, b.like(term, 0));
    }
    if (pass.index) {
      SmallVector<tile::Axis> axes = tile::axesOf(term);
      axes.push_back(tiling.indices[pass.index].axis);
      if (pass.inner)
        axes.push_back(tiling.indices[pass.inner].axis);
      term = b.broadcast(term, tile::tileOf(axes, b.typeOf(type)));
      term = staysPartial(accumulator, pass)
                 ? reduceAxis(combiner, term, pass.index, /*isPartial=*/true)
                 : reduceWholly(combiner, term, pass);
    }
    now = b.broadcast(now ? combine(b, combiner, now, term) : term, carriedType(accumulator, pass));
  }
  if (!pass.carried.empty())
    pass.carried[accumulator] = now;
  values.map(accumulator.getNow(), now);
  if (accumulator == pass.lagging && !pass.total)
    emitLagging(now);
}

} // namespace heddle::compiler
