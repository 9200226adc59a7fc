#include "compiler/tiles/Generator.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/equations/Rewriting.h"
#include "dialects/lane/Lane.h"

namespace heddle::compiler {

using namespace expr;

Generator::Generator(EquationOp equation, Tiling tiling, const Schedule &schedule, Facts &facts)
    : equation(equation), tiling(std::move(tiling)), schedule(schedule), facts(facts),
      b(equation->getParentOfType<LaunchOp>()) {}

void Generator::bind(Value index, Origin origin) {
  origins[index] = origin;
  tile::Axis axis = tiling.indices.lookup(index).axis;
  values.map(index, axis ? tile::IotaOp::create(b, tile::tileOf(axis, b.getI32Type()), origin.block)
                         : origin.block);
}

bool Generator::mayOverhang(Value index) {
  IndexTiling tiled = tiling.indices.lookup(index);
  if (tiled.isInner || index == padded)
    return index == padded;
  plan::Expr extent = extentOf(index);
  // Masks cost enough to be worth a variant without them. So does testing each piece of a
  // `cp.async`. Zeros from TMA cost nothing, and the edges of the grid little.
  auto isMasked = [&](MaskOp mask) {
    return llvm::any_of(mask->getUsers(), [&](Operation *user) {
      auto product = tiling.products.find(user);
      return product == tiling.products.end() ||
             !product->second.direct[user->getOperand(1) == mask];
    });
  };
  bool checksEachPiece = !tiling.staged.empty() && schedule.copy == Schedule::Copy::Async;
  bool isWorthAsking =
      checksEachPiece || (!llvm::is_contained(tiling.grid, index) &&
                          (llvm::is_contained(tiling.swept, index) || index == tiling.scanned ||
                           llvm::any_of(index.getParentBlock()->getOps<MaskOp>(), isMasked)));
  bool divides = isWorthAsking ? facts.happensToDivide(tiled.span(), extent)
                               : extent.knownDivisor() % tiled.span() == 0;
  // The one step of a whole index is taken also if it is empty.
  return !divides || (tiled.isWhole && !facts.holds(less(0, extent)));
}

/// The index that `value` divides, or takes the remainder of, if each of its tiles lies within one
/// multiple of the divisor.
Value Generator::indexWithinPage(Value value, Function function) {
  std::optional<PageSplit> split = matchPageSplit(value, function);
  IndexTiling tiled = split ? tiling.indices.lookup(split->index) : IndexTiling();
  if (!tiled.axis || split->index == padded)
    return nullptr;
  // A slice that does not divide its tile may start anywhere.
  int size = tiled.unsliced % tiled.axis.size ? tiled.unsliced : tiled.axis.size;
  return facts.happensToDivide(size, split->size) && facts.holds(less(0, split->size))
             ? split->index
             : nullptr;
}

Value Generator::emitApply(Operation *op) {
  auto inputs = llvm::map_to_vector(op->getOperands(), [&](Value v) { return values.lookup(v); });
  // Such a tile has one quotient, as with a scale for each block.
  if (Value index = indexWithinPage(op->getResult(0), Function::Quotient))
    inputs.front() = origins[index].block;
  return b.reapply(op, inputs);
}

SmallVector<tile::Axis> Generator::axesOf(Value value) {
  SmallVector<tile::Axis> axes;
  for (Value index : dependence.of(value))
    if (tile::Axis axis = tiling.indices.lookup(index).axis)
      axes.push_back(axis);
  return axes;
}

void Generator::emit(Operation *op) {
  b.setLoc(op->getLoc());
  TypeSwitch<Operation *>(op)
      .Case<ApplyOp, CastOp>([&](Operation *) { values.map(op->getResult(0), emitApply(op)); })
      .Case([&](ReadOp read) { emitRead(read); })
      .Case([&](WriteOp write) { emitWrite(write); })
      .Case([&](ReduceOp loop) {
        emitReduction(loop);
        for (auto across : loop.getOps<AcrossOp>())
          emitOrder(across, /*position=*/nullptr);
        repeatIfNotFinite(loop);
      })
      .Case([&](AcrossOp across) { emitAcross(across); })
      .Case([&](ScanOp scan) { emitScan(scan); })
      .Case([&](StepOp step) {
        Value number = lane::LaunchIdOp::create(b, b.getI64Type(), step.getCountAttr());
        values.map(step.getResult(), b.convert(number, DType::i32, /*isExact=*/true));
      })
      .Case([&](MaskOp mask) { emitMask(mask); })
      .Case([&](AccumulateOp accumulator) { emitAccumulator(accumulator); })
      .Default([&](Operation *) { b.clone(*op, values); });
}

/// Computes values anew, after an index has been bound again, or to have them in a branch. A staged
/// read stays as it is, since the producer knows nothing of branches.
void Generator::emitAgain(ValueRange roots, function_ref<bool(Value)> isKept) {
  auto stays = [&](Value value) {
    return isKept(value) ||
           (tiling.staged.contains(value.getDefiningOp()) && values.contains(value));
  };
  for (Operation *op : coneOf(roots, equation, stays))
    emit(op);
}

static SmallVector<Value> valuesOf(ArrayRef<WriteOp> writes) {
  SmallVector<Value> needed;
  for (WriteOp write : writes) {
    needed.push_back(write.getValue());
    llvm::append_range(needed, write.getSubscripts());
  }
  return needed;
}

void Generator::emitSweep(ArrayRef<WriteOp> writes) {
  for (Value index : tiling.swept) {
    IndexTiling tiled = tiling.indices.lookup(index);
    Value step = b.size(0);
    if (!tiled.isWhole)
      step = startLoop(b, step, b.size(ceilDiv(extentOf(index), tiled.span()))).getInductionVar();
    bind(index, originAt(b, step, tiled));
  }
  emitAgain(valuesOf(writes), [&](Value value) { return values.contains(value); });
  for (WriteOp write : writes)
    emitWrite(write);
}

void Generator::emitSlices(ArrayRef<WriteOp> writes) {
  Value index = tiling.sliced;
  tile::Axis whole = tiling.indices[index].axis;
  tile::Axis part{b.getStringAttr(whole.name.getValue() + ".part"), tiling.sliceWidth};
  tiling.indices[index].unsliced = whole.size;
  Origin origin = origins[index];
  IRMapping unsliced = values;
  Operation *previousSlice = nullptr;
  for (int offset = 0; offset < whole.size; offset += part.size) {
    if (int rest = llvm::bit_floor<unsigned>(whole.size - offset); rest < part.size)
      part = {b.getStringAttr(whole.name.getValue() + ".part" + llvm::Twine(rest)), rest};
    tiling.indices[index].axis = part;
    Operation *before = &*std::prev(b.getInsertionPoint());
    bind(index, {b.add(origin.block, b.size(offset)), origin.cluster});
    for (auto loop : equation.getOps<ReduceOp>())
      for (Value result : loop.getResults())
        if (dependence.uses(result, index))
          values.map(result,
                     tile::SliceOp::create(b, tile::tileOf(axesOf(result), result.getType()),
                                           unsliced.lookup(result), whole.name, part.name,
                                           b.getI32IntegerAttr(offset)));
    emitAgain(valuesOf(writes), [&](Value value) {
      return value.getDefiningOp<ReduceOp>() || !dependence.uses(value, index);
    });

    // Loads start one slice early, so that they land while that slice is stored.
    SmallVector<Value> loaded;
    for (Operation &op : llvm::make_range(std::next(before->getIterator()), b.getInsertionPoint()))
      if (isa<tile::LoadOp>(op))
        loaded.push_back(op.getResult(0));
    auto isEarly = [&](Value value) {
      Operation *op = value.getDefiningOp();
      return !previousSlice || op->getBlock() != b.getBlock() || op->isBeforeInBlock(previousSlice);
    };
    for (Operation *op : coneOf(loaded, b.getBlock()->getParentOp(), isEarly))
      op->moveBefore(previousSlice);
    emitWrite(writes.front());
    previousSlice = &*std::prev(b.getInsertionPoint());
    for (WriteOp write : writes.drop_front())
      emitWrite(write);
  }
}

/// Passes on what the form and the schedule have decided for later passes.
void Generator::describe(tile::LaunchOp launch) {
  mlir::NamedAttrList layouts;
  for (auto &[index, tiled] : tiling.indices)
    if (!tiled.digits.empty() || tiling.scanned)
      layouts.append(tiled.axis.name, tile::LayoutAttr::get(b.getContext(), tiled.digits));
  if (!layouts.empty())
    launch.setLayoutsAttr(layouts.getDictionary(b.getContext()));

  auto reads = collect<ReadOp>(equation);
  if (schedule.evict == Schedule::Evict::Normal || reads.empty())
    return;
  auto bytesOf = [&](ReadOp read) { return estimateBytes(read.getTensor().getType(), facts); };
  ReadOp largest =
      *llvm::max_element(reads, [&](ReadOp x, ReadOp y) { return bytesOf(x) < bytesOf(y); });
  launch.setHinted(declarationOf(largest.getTensor()).getName());
  launch.setEviction(static_cast<tile::Eviction>(schedule.evict));
}

void Generator::emitEquation() {
  auto usesSwept = [&](Value value) {
    return llvm::any_of(tiling.swept, [&](Value index) { return dependence.uses(value, index); });
  };
  // All results of a reduction wait for the sweep if one of them must.
  DenseSet<Operation *> late;
  auto isLate = [&](Value value) {
    return usesSwept(value) || late.contains(value.getDefiningOp());
  };
  SmallVector<WriteOp> lateWrites;
  for (Operation &op : *equation.getBody()) {
    auto write = dyn_cast<WriteOp>(op);
    bool waits = !tiling.swept.empty() && llvm::any_of(inputsOf(&op), isLate);
    if (write && (waits || dependence.of(write.getSubscripts()).contains(tiling.sliced)))
      lateWrites.push_back(write);
    else if (waits)
      late.insert(&op);
    else if (!write)
      emit(&op);
  }
  // Stores come last, so that all loads are in flight before them.
  for (auto write : equation.getOps<WriteOp>())
    if (!llvm::is_contained(lateWrites, write))
      emitWrite(write);
  if (!lateWrites.empty())
    tiling.sliced ? emitSlices(lateWrites) : emitSweep(lateWrites);
}

/// Has the program's inputs on their way while the launch before this one ends.
static void loadInputsFirst(tile::LaunchOp launch) {
  Builder b = Builder::atStart(launch.getBody());
  auto follow = tile::FollowOp::create(b);
  auto canLead = [](Operation *op) {
    auto load = dyn_cast<tile::LoadOp>(op);
    return load ? declarationOf(load.getTensor()).getRole() == Role::Input
                : isa<ApplyOp, CastOp, tile::IotaOp>(op) ||
                      (!op->getNumOperands() && !op->getNumRegions());
  };
  auto leads = [&](Value value) {
    return !isDefinedIn(value, launch) || value.getDefiningOp()->isBeforeInBlock(follow);
  };
  for (tile::LoadOp load : llvm::to_vector(launch.getOps<tile::LoadOp>()))
    if (auto cone = coneOf(load.getResult(), launch, leads); llvm::all_of(cone, canLead))
      for (Operation *op : cone)
        op->moveBefore(follow);
}

tile::LaunchOp Generator::run(StringRef name) {
  plan::Expr work = countWork(tiling, schedule);
  facts.require(atMost(work * schedule.blocks(), std::numeric_limits<int32_t>::max() - (1 << 16)),
                "a launch would need more than 2^31 blocks");
  auto launch = tile::LaunchOp::create(b, name, work, schedule.warps, tiling.consumers,
                                       schedule.blocks(), schedule.persistent, schedule.dependent,
                                       schedule.overlap, schedule.pingPong && tiling.consumers == 1,
                                       nullptr, 0, nullptr, nullptr);
  describe(launch);
  b.createBlock(&launch.getRegion());
  DenseMap<Value, Origin> grid = buildGrid(b, tiling, schedule);
  for (Value index : tiling.grid)
    bind(index, grid[index]);
  tiling.scanned ? emitScanLoop() : emitEquation();
  simplify(launch);
  if (schedule.dependent && equation->getParentOfType<LaunchOp>().getPreceded())
    loadInputsFirst(launch);
  return launch;
}

} // namespace heddle::compiler
