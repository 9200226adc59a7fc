#include "compiler/mapping/forms/ProductShape.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Density.h"
#include "compiler/analysis/Instructions.h"

namespace heddle::compiler {

using namespace expr;

/// Room for the barriers of all channels.
constexpr int barrierBytes = 512;

static void findRowGroup(ProductShape &shape, LoopNest &nest) {
  Dependence &dependence = nest.dependence;
  const Orientation &orientation = shape.orientation;
  ValueSet tiled = orientation.tiledIndices();
  for (Value index : llvm::reverse(nest.equation.getIndices())) {
    if (index == orientation.rows)
      shape.rowGroup.push_back(index);
    if (numbersParts(index) || shape.phases.contains(index) || !tiled.insert(index))
      continue;
    bool joins = llvm::all_of(shape.steps,
                              [&](const ProductShape::Step &step) {
                                return dependence.uses(step.product.a(), index) &&
                                       !dependence.uses(step.product.b(), index) &&
                                       !step.isTransposedA && !step.isSparse &&
                                       usesTensorCores(step.type);
                              }) &&
                 llvm::all_of(shape.staged, [&](const ProductShape::Staged &staged) {
                   return !staged.usesRows || (dependence.uses(expr::ReadOp(staged.read), index) &&
                                               staged.indices.back() != orientation.rows &&
                                               nest.findBox(staged.read, tiled));
                 });
    if (joins && !shape.isSwapped)
      shape.rowGroup.push_back(index);
    else
      tiled.remove(index);
  }
}

static void findWrites(ProductShape &shape, LoopNest &nest) {
  EquationOp equation = nest.equation;
  const Orientation &orientation = shape.orientation;
  for (auto write : equation.getOps<WriteOp>()) {
    ValueSet used = nest.dependence.of(write.getSubscripts());
    if (!used.contains(orientation.rows) || !used.contains(orientation.columns))
      continue;
    TensorType type = write.getTensor().getType();
    auto uses = [&](int d, Value index) {
      return nest.dependence.uses(write.getSubscripts()[d], index);
    };
    int d = *densestDimension(type, nest.facts, [&](int d) {
      return uses(d, orientation.rows) || uses(d, orientation.columns);
    });
    bool isAlongRows = uses(d, orientation.rows);
    bool isComputed = llvm::any_of(write.getSubscripts(), [&](Value subscript) {
      return !isa<BlockArgument>(subscript) && !nest.dependence.of(subscript).empty();
    });
    if (shape.writes.empty())
      shape.isSwapped = isAlongRows;
    int bits = storageBits(dtypeOf(write.getValue()));
    // TMA writes whole pieces of 16 bytes, also where a row ends within one.
    bool isBoxed = nest.target.hasTma && !isComputed &&
                   used.size() == equation.getIndices().size() && isAlongRows == shape.isSwapped &&
                   (!isAlongRows || bits >= 16) &&
                   suitsTensorMap(write.getTensor(), d, nest.facts) &&
                   nest.facts.divides(128 / bits, type.getSize(d));
    bool isTurned = !isBoxed && (nest.target.hasTma || isComputed || isAlongRows) &&
                    type.getStride(d) == 1 && usesTensorCores(shape.steps.front().type);
    ProductShape::Write made{write, bits, isAlongRows, isBoxed, isTurned};
    made.alignment =
        std::gcd(static_cast<int64_t>(nest.facts.estimate(type.getSize(d) * bits)) / 8, 32);
    for (Value index : nest.dependence.of(write.getSubscripts()[d]))
      if (index != orientation.rows && index != orientation.columns && index != shape.interleaved) {
        made.spacing *= static_cast<int>(nest.pointsOf(index));
        shape.phases.insert(index);
      }
    shape.writes.push_back(made);
  }
}

static void countWork(ProductShape &shape, LoopNest &nest) {
  EquationOp equation = nest.equation;
  Dependence &dependence = nest.dependence;
  const Orientation &orientation = shape.orientation;
  ValueSet tiled = orientation.tiledIndices();
  equation.walk([&](Operation *op) {
    if (!isa<ApplyOp, CastOp, ReadOp>(op) ||
        (!isa<ReadOp>(op) && dtypeOf(op->getResult(0)) == DType::boolean) ||
        llvm::all_of(op->getUsers(), llvm::IsaPred<AcrossOp>))
      return;
    bool isFull = llvm::count_if(dependence.of(op->getResult(0)),
                                 [&](Value i) { return tiled.contains(i); }) > 1;
    auto apply = dyn_cast<ApplyOp>(op);
    int cost = std::max(instructionsOf(op), 1);
    if (apply && (apply.getFunction() == Function::Div || apply.getFunction() == Function::Sqrt))
      cost = 1;
    if (apply && apply.getFunction() == Function::Quotient && tiled.contains(apply.getInputs()[0]))
      shape.blockSizes[apply.getInputs()[0]] =
          sizeOf(apply.getInputs()[1]).value_or(0).constant().value_or(0);
    if (isFull && isa<ReadOp>(op) && op->getParentOp() == equation)
      shape.finalLoadRegisters += 1 + storageBits(dtypeOf(op->getResult(0))) / 32.0;
    shape.loadsEachStep |=
        isFull && isa<ReadOp>(op) && op->getParentOp() != equation &&
        llvm::none_of(shape.staged, [&](auto &staged) { return staged.read == op; });
    if (auto read = dyn_cast<ReadOp>(op); read && !isFull && op->getParentOp() != equation) {
      shape.columnLoads += llvm::is_contained(read.getSubscripts(), orientation.columns);
      shape.mainloopLoads += llvm::is_contained(read.getSubscripts(), orientation.mainloop);
      shape.loadsWideColumns |=
          storageBits(dtypeOf(read)) == 64 && dependence.uses(read, orientation.mainloop);
      if (shape.isCrowded() && dtypeOf(read) == DType::f32 && !nest.isGather(read) &&
          nest.findBox(read, tiled) == SmallVector{orientation.mainloop})
        shape.vectors.push_back(read);
    }
    if (isFull && op->getParentOp() == equation)
      shape.finalOperations += isa<ReadOp>(op) ? 8 : cost;
    else if (isFull && !isa<ReadOp>(op))
      shape.stepOperations += cost == 16 ? 4 : cost;
    else if (op->getParentOp() == equation && orientation.columns &&
             dependence.uses(op->getResult(0), orientation.columns))
      shape.columnOperations += isa<ReadOp>(op) ? 4 : cost;
  });
  for (Value index : equation.getIndices()) {
    shape.lengths[index] = nest.pointsOf(index);
    if (!tiled.contains(index) && !llvm::is_contained(shape.rowGroup, index) &&
        index != shape.interleaved)
      shape.batches *= shape.length(index);
  }
  for (ReduceOp loop : collect<ReduceOp>(equation)) {
    ValueSet bounds = conjunctsOf(collect<AccumulateOp>(loop).back().getWhere());
    for (Value index : loop.getIndices())
      shape.lengths[index] =
          (limitOf(index) ? estimateLimit(index, nest.facts) : estimateSteps(index, nest.facts)) /
          estimateSegments(bounds, index, nest.facts);
    shape.isBounded |= loop.getPart() != nullptr;
    if (loop->getParentOp() == equation && productsIn(loop).empty() &&
        llvm::none_of(loop.getIndices(), [&](Value index) { return tiled.contains(index); }))
      shape.loneTerms += nest.pointsOf(loop.getIndices());
  }
  for (Operation *op = shape.steps.back().product.op->getParentOp(); op != equation;
       op = op->getParentOp())
    for (Value index : cast<ReduceOp>(op).getIndices())
      shape.serialSteps *= tiled.contains(index) ? 1 : shape.length(index);
  for (ProductShape::Step &step : shape.steps)
    for (Value index : step.product.loop().getIndices())
      if (!tiled.contains(index) && orientation.isBackToBack() &&
          step.product.depth != orientation.mainloop)
        step.serialSteps *= shape.length(index);
  for (AccumulateOp sum : collect<AccumulateOp>(equation))
    for (Value condition : conjunctsOf(sum.getWhere())) {
      shape.isBounded = true;
      if (!dependence.uses(condition, orientation.rows) ||
          !(matchApply(condition, Function::Less) || matchApply(condition, Function::LessEqual)))
        continue;
      auto slopeOf = [&](int side) {
        Value term = condition.getDefiningOp()->getOperand(side);
        return dependence.slope(term, orientation.rows).value_or(0).constant().value_or(0);
      };
      shape.isUneven = true;
      shape.shrinks &= slopeOf(0) > slopeOf(1);
    }
}

/// Products that run one after another can use one ring, if their operands are alike.
static void shareRings(ProductShape &shape, EquationOp equation) {
  using Step = ProductShape::Step;
  auto isSimple = [&](const Step &step) {
    return step.product.loop()->getParentOp() == equation &&
           productsIn(step.product.loop()).size() == 1 && !step.isAInRegisters && !step.isSparse;
  };
  auto operandOf = [&](const Step &step, bool isA) {
    ReadOp read = step.tiling.direct[isA ? step.product.sideA : 1 - step.product.sideA];
    return llvm::find_if(shape.staged, [&](auto &staged) { return staged.read == read; });
  };
  const Step &first = shape.steps.front();
  for (const Step &step : llvm::drop_begin(shape.steps)) {
    auto isAlike = [&](bool isA) {
      ProductShape::Staged *own = operandOf(step, isA), *other = operandOf(first, isA);
      SmallVector<Value> indices = own->indices;
      llvm::replace(indices, step.product.depth, first.product.depth);
      return indices == other->indices && own->isScattered == other->isScattered &&
             dtypeOf(own->read) == dtypeOf(other->read);
    };
    if (!shape.orientation.mainloop && isSimple(first) && isSimple(step) && isAlike(true) &&
        isAlike(false)) {
      shape.sharedAxes[step.product.depth] = first.product.depth;
      operandOf(step, true)->reusesRing = operandOf(step, false)->reusesRing = true;
    }
  }
}

/// Keys may be the values too, and a gradient multiplies its operands both ways round.
static void findOwners(ProductShape &shape, Facts &facts) {
  auto rowOf = [](ReadOp read) { return read.getSubscripts().drop_back(); };
  auto isRow = [](const ProductShape::Staged &staged) {
    return staged.isPerStep && !staged.usesRows && !staged.widened && staged.indices.size() == 2 &&
           ReadOp(staged.read).getSubscripts().back() == staged.indices.back();
  };
  for (ProductShape::Staged &staged : shape.staged)
    for (ProductShape::Staged &owner : shape.staged) {
      Value columns = staged.indices.back();
      int covering = llvm::alignTo(std::max(estimatePoints(columns, facts), 1.0), 16);
      if (isRow(staged) && isRow(owner) && columns == shape.orientation.columns &&
          shape.isWhole(owner.indices.back()) &&
          staged.read.getTensor() == owner.read.getTensor() &&
          llvm::equal(rowOf(staged.read), rowOf(owner.read)) &&
          owner.read->getParentOp()->getBlock() == staged.read->getBlock() &&
          owner.read->getParentOp()->isBeforeInBlock(staged.read) &&
          facts.holds(atMost(extentOf(columns), covering))) {
        staged.owner = owner.read;
        staged.covering = covering;
      }
    }
}

/// False if there is a sum along the rows that this shape cannot do.
static bool findAcross(ProductShape &shape, LoopNest &nest) {
  auto all = collect<AcrossOp>(nest.equation);
  if (all.empty())
    return true;
  shape.across = all.front();
  auto factor = shape.across.getB().getDefiningOp<ReadOp>();
  for (ProductShape::Staged &staged : shape.staged)
    if (staged.read.getTensor() == factor.getTensor() && !staged.isPerStep &&
        llvm::equal(staged.read.getSubscripts().drop_back(), factor.getSubscripts().drop_back()) &&
        staged.read.getSubscripts().back() == staged.indices.back())
      shape.acrossOwner = staged.read;
  return shape.acrossOwner && !shape.isSwapped && shape.rowGroup.size() == 1 &&
         shape.phases.empty() && shape.across.getAlong() == shape.orientation.rows &&
         factor.getSubscripts().back() == shape.orientation.columns;
}

std::optional<ProductShape> ProductShape::find(LoopNest &nest, const Orientation &orientation) {
  // Wide heads get tiles of few rows, which leaves room for all of a long sum.
  bool isWide = orientation.isBackToBack() && nest.pointsOf(orientation.columns) > widestTile &&
                nest.target.find(Schedule::Mma::Wgmma);
  int longestWhole = isWide ? 640 : 256;
  ProductShape shape;
  shape.orientation = orientation;
  EquationOp equation = nest.equation;
  ValueSet tiled = orientation.tiledIndices();
  Facts &facts = nest.facts;
  for (const Product &product : orientation.products) {
    Step step{product, {product.sideA, product.pieces()}, product.type()};
    for (bool isA : {true, false}) {
      std::optional<Operand> operand = nest.findOperand(product, isA, tiled);
      if (!operand)
        return nest.refuse({product.op, "the copy engine cannot fetch an operand, which has more "
                                        "than 5 dimensions or subscripts that make no box"});
      step.tiling.direct[isA ? product.sideA : 1 - product.sideA] = operand->direct;
      if (isA) {
        step.isAInRegisters = !operand->direct;
        step.isSparse = operand->direct && operand->direct.getTensor().getType().getSparse();
        step.isTransposedA =
            operand->direct && operand->staged.front().second.back() != product.depth;
      }
      for (auto &[read, indices] : operand->staged)
        if (llvm::none_of(shape.staged, [&](const Staged &seen) { return seen.read == read; }))
          shape.staged.push_back({read, indices, storageBits(dtypeOf(read)),
                                  estimateBytes(read.getTensor().getType(), nest.facts),
                                  read.getTensor().getType().getSparse(),
                                  operand->isWidened ? product.b().getType() : Type(),
                                  operand->isGathered,
                                  indices.size() == 2 && nest.findPageStep(read, indices[0]) &&
                                      nest.findRows(read, tiled)});
    }
    for (const Staged &staged : shape.staged)
      for (Value index : staged.indices)
        if (int page = staged.isScattered ? 0 : nest.findPageStep(staged.read, index))
          shape.pageSizes[index] = std::gcd(shape.pageSizes.lookup(index), page);
    bool isFp8 = step.type == DType::e4m3 || step.type == DType::e5m2;
    step.tiling.isPromoted = isFp8 && !nest.options.fastAccum;

    // A short sum inside another reduction is done in one step, so that its A can stay in place.
    int bits = shape.widens() ? 8 : storageBits(step.type);
    double length = estimatePoints(product.depth, facts);
    int width = llvm::alignTo(std::max<int64_t>(length, 1), 256 / bits);
    if (isa<ReduceOp>(product.loop()->getParentOp()) && product.loop().getIndices().size() == 1 &&
        length <= (isFp8 ? 128 : longestWhole) && !step.isSparse &&
        !shape.pageSizes.contains(product.depth) && facts.holds(less(0, extentOf(product.depth))) &&
        facts.holds(atMost(extentOf(product.depth), width)))
      shape.wholeWidths[product.depth] = width;
    shape.steps.push_back(step);
  }
  for (Staged &staged : shape.staged) {
    const ValueSet &used = nest.dependence.of(staged.read);
    staged.isPerStep = llvm::any_of(used, [&](Value index) {
      return index.getParentBlock() != equation.getBody() && !shape.isWhole(index);
    });
    if (Value original = findOriginal(staged.read)) {
      staged.originalPieceBytes =
          asyncPieceBytes(original, tensorTypeOf(original).getRank() - 1, facts);
      shape.repackedBytes += estimateBytes(tensorTypeOf(original), facts);
    }
    staged.repeat = nest.findRepeat(staged.read, staged.indices.front(), staged.indices.back());
    staged.usesRows = used.contains(orientation.rows);
    staged.usesColumns = used.contains(orientation.columns);
  }
  shape.interleaved = nest.findInterleaved();
  for (ReduceOp loop : collect<ReduceOp>(equation)) {
    for (Value index : nest.dependence.of(loop.getLimits()))
      if (index.getParentBlock() == equation.getBody())
        shape.phases.insert(index);
    if (nest.dependence.of(loop.getResults()).contains(shape.interleaved))
      shape.interleaved = nullptr;
  }
  shareRings(shape, equation);
  findOwners(shape, facts);
  findWrites(shape, nest);
  findRowGroup(shape, nest);
  countWork(shape, nest);
  return findAcross(shape, nest) ? std::optional(shape) : std::nullopt;
}

int ProductShape::widthOf(Value index, const Schedule &schedule) const {
  if (index == orientation.rows)
    return schedule.rows();
  if (index == orientation.columns || (!orientation.columns && orientation.isMainloop(index)))
    return schedule.columns();
  if (isWhole(index))
    return wholeWidths.at(index);
  if (orientation.isBackToBack() && !orientation.isMainloop(index))
    for (const Step &step : steps)
      if (step.product.depth == index)
        return 1024 / storageBits(step.type);
  return schedule.depth();
}

/// Leaves as few rows as can be overhanging.
ProductShape::RowDivision ProductShape::divideRows(const Schedule &schedule) const {
  RowDivision best;
  SmallVector<int> widths(rowGroup.size());
  auto consider = [&] {
    for (auto [clustered, own] : llvm::zip(rowGroup, widths)) {
      double clusters = 1;
      for (auto [index, width] : llvm::zip(rowGroup, widths))
        clusters *= std::ceil(std::max(length(index), 1.0) /
                              (width * (index == clustered ? schedule.cluster[0] : 1)));
      if (own > 1 && clusters < best.clusters)
        best = {widths, clustered, clusters};
    }
  };
  auto search = [&](auto &self, size_t position, int left) -> void {
    if (position == widths.size())
      return left == 1 ? consider() : void();
    // Only the outermost may take a factor of 3, since that is the digit of the warpgroups.
    for (int width = left; width >= 1; width = llvm::bit_floor<unsigned>(width - 1))
      if (left % width == 0 && (width <= 32 || width == schedule.rows())) {
        widths[position] = width;
        self(self, position + 1, left / width);
      }
  };
  search(search, 0, schedule.rows());
  return best;
}

bool ProductShape::isGathered(const Staged &staged, const Schedule &schedule) const {
  return staged.isScattered ||
         (staged.isPaged && schedule.copy == Schedule::Copy::Async &&
          pageSizes.at(staged.indices[0]) % widthOf(staged.indices[0], schedule));
}

bool ProductShape::isInOwner(const Staged &staged, const Schedule &schedule) const {
  if (!staged.owner || schedule.cluster[1] > 1 || schedule.overlap)
    return false;
  const Staged *owner =
      llvm::find_if(this->staged, [&](auto &x) { return x.read == staged.owner; });
  int own = schedule.columns(), whole = wholeWidths.at(owner->indices.back());
  return staged.covering <= own && own <= whole && std::gcd(own, 64) == std::gcd(whole, 64);
}

int ProductShape::bytesOf(const Staged &staged, const Schedule &schedule) const {
  if (isInOwner(staged, schedule))
    return 0;
  int64_t elements = 1;
  for (Value index : staged.indices)
    elements *= widthOf(index, schedule);
  elements /= staged.repeat;
  auto padded = [](int64_t bits) {
    return std::min<int64_t>(llvm::alignTo(bits / 8, 1024), 1 << 24);
  };
  if (!staged.isSparse)
    return padded(elements * staged.bits);
  return padded(elements * staged.bits / 2) +
         padded(int64_t(schedule.rows()) * std::max(schedule.depth(), metadataColumns));
}

int ProductShape::sharers(const Staged &staged, const Schedule &schedule) const {
  int blocks =
      (staged.usesRows ? 1 : schedule.cluster[0]) * (staged.usesColumns ? 1 : schedule.cluster[1]);
  // Each copies a share of the rows, which must start on 128 bytes. The swizzle goes by address.
  bool isGrouped = staged.usesRows && rowGroup.size() > 1;
  int unit = !staged.isSparse && widthOf(staged.indices.back(), schedule) * staged.bits % 1024 == 0
                 ? 1
                 : 8;
  return isGrouped || widthOf(staged.indices.front(), schedule) % (unit * blocks * staged.repeat)
             ? 1
             : blocks;
}

bool ProductShape::spillsLoads(const Schedule &schedule, int slice) const {
  int mostRegisters = schedule.warps > 8 ? 152 : 232;
  double rowsPerLane = double(schedule.rows()) / (schedule.warps * tile::lanesPerWarp);
  auto hasOwnSums = [&](const Step &step) {
    return step.product.columns == orientation.columns && !AccumulateOp(step.product.op).getStart();
  };
  auto sums = static_cast<double>(orientation.mainloop ? 1 : llvm::count_if(steps, hasOwnSums));
  // The values of all writes are computed before the first is stored.
  double held =
      finalLoadRegisters + (finalOperations >= 16 ? static_cast<double>(writes.size()) - 1 : 0);
  return held > 0 && rowsPerLane * (sums * schedule.columns() + held * slice) > mostRegisters;
}

int ProductShape::sliceWidth(const Schedule &schedule) const {
  int bits = 8;
  for (const Write &write : writes)
    bits = std::max(bits, write.bits * (isSwapped ? 1 : static_cast<int>(length(interleaved))));
  bool isWgmma = schedule.mma == Schedule::Mma::Wgmma;
  int widest = std::max(1024 / bits, isWgmma ? 8 : 32),
      width = std::gcd(schedule.columns(), widest);
  // Each slice waits for its buffer, so a few uneven ones are faster. But turned ones would each
  // need room of their own, and wide ones leave a long epilogue no registers.
  if (isWgmma && !across && finalOperations < 8 &&
      llvm::all_of(writes, [](const Write &write) { return write.isBoxed; }))
    width = llvm::bit_floor<unsigned>(std::min(schedule.columns(), widest));
  while (isWgmma && width > 16 && spillsLoads(schedule, width))
    width /= 2;
  return width;
}

ProductShape::SharedUse ProductShape::sharedUse(const Schedule &schedule,
                                                const Target &target) const {
  SharedUse use;
  int once = 0, buffer = 0, widened = 0;
  for (const Staged &tile : staged) {
    (tile.isPerStep ? use.perStage : once) += tile.reusesRing ? 0 : bytesOf(tile, schedule);
    widened += tile.widened ? 2 * bytesOf(tile, schedule) : 0;
  }
  use.perStage += static_cast<int>(stagedVectors(schedule).size()) * 1024;
  // An epilogue that warpgroups share is not cut into slices, and stores from registers.
  ArrayRef<Write> sliced = columnGroups(schedule) > 1 ? ArrayRef<Write>() : writes;
  for (const Write &write : sliced)
    if (write.isBoxed && schedule.mma == Schedule::Mma::Wgmma &&
        fillsBox(isSwapped, sliceWidth(schedule), write.bits))
      buffer =
          std::max<int>(buffer, llvm::alignTo(16 * sliceWidth(schedule) * write.bits / 8, 1024));
  if (across) {
    // The tile of its first factor, and the mailboxes.
    widened += 2 * schedule.rows() * schedule.depth() + barrierBytes;
    buffer = std::max(buffer, 16 * 4 * schedule.columns() * schedule.depth() / schedule.rows());
  }
  buffer *= schedule.warps * consumers(schedule);
  // Each row has some padding.
  int turning = 0;
  for (const Write &write : sliced)
    if (write.isTurned)
      turning += consumers(schedule) * static_cast<int>(length(interleaved)) *
                 (write.isAlongRows ? sliceWidth(schedule) * (schedule.rows() * write.bits / 8 + 32)
                                    : schedule.rows() * (sliceWidth(schedule) * write.bits / 8 +
                                                         std::max(write.bits, 24)));
  use.bytes = std::min<int64_t>(
      int64_t(use.perStage) * schedule.stages + once + widened + barrierBytes, 1 << 30);
  auto spend = [&](int bytes) {
    bool fits = bytes && use.bytes + bytes <= target.sharedBytesPerBlock;
    use.bytes += fits ? bytes : 0;
    return fits;
  };
  use.turns = spend(turning);
  use.buffers = spend(buffer);
  use.onceDepth += schedule.persistent && spend(once);
  use.buffers += use.buffers && spend(buffer);
  return use;
}

/// Whether all that happens to a product's result is a multiplication, and then a sum.
static bool isOnlyScaled(ReduceOp loop) {
  Operation *user = loop->hasOneUse() ? *loop->user_begin() : nullptr;
  return user && matchApply(user->getResult(0), Function::Mul) && user->hasOneUse() &&
         isa<MaskOp>(*user->user_begin());
}

int ProductShape::registers(const Schedule &schedule) const {
  int groups = columnGroups(schedule);
  int64_t rowsPerThread = schedule.rows() * 4 * groups / (schedule.warps * 8), words = 0, part = 0;
  for (const Step &step : steps) {
    int64_t accumulator = rowsPerThread * widthOf(step.product.columns, schedule) / 16 *
                          (step.type == DType::f64 ? 2 : 1) /
                          (step.product.columns == orientation.columns ? groups : 1);
    words += AccumulateOp(step.product.op).getStart() ? 0 : accumulator;
    // A product inside a reduction that tiles nothing is added to a second accumulator.
    bool isPromoted = step.tiling.isPromoted && !isWhole(step.product.depth);
    bool isNested = !orientation.mainloop && isa<ReduceOp>(step.product.loop()->getParentOp());
    bool goesInParts = schedule.mma == Schedule::Mma::Wgmma && isFloat(step.type) &&
                       !step.isSparse && !step.isAInRegisters &&
                       (isNested ? isWhole(step.product.depth) && isOnlyScaled(step.product.loop())
                                 : !orientation.mainloop);
    if ((isPromoted || isNested) && goesInParts)
      part = tile::DotOp::partColumns(widthOf(step.product.columns, schedule)) / 2;
    else
      words += accumulator * (isPromoted + isNested);
    // Several operands take the places of the scores that they are made from.
    if (step.isAInRegisters && !isCrowded())
      words += rowsPerThread * widthOf(step.product.depth, schedule) * storageBits(step.type) /
               512 * step.tiling.pieces;
  }
  // A mainloop keeps a maximum, a sum and their shifts for each row, and may load beside its
  // scores.
  if (isCrowded())
    words += std::min(mainloopLoads, 1) * schedule.depth() / 4 +
             (loadsEachStep ? rowsPerThread * schedule.depth() / 20 : 0);
  else if (orientation.mainloop)
    words += rowsPerThread + 8 +
             std::min(mainloopLoads, 2) * widthOf(orientation.mainloop, schedule) / 8 +
             (loadsEachStep ? rowsPerThread * widthOf(orientation.mainloop, schedule) / 20 : 0);
  else if (llvm::any_of(steps, [](const Step &step) { return step.isAInRegisters; }))
    words += 24;
  // An epilogue that loads holds two slices of that, and their addresses. Along the rows they come
  // one element to a register.
  if (!orientation.mainloop && isSwapped && finalOperations >= 8)
    words += rowsPerThread * sliceWidth(schedule) / 8;
  else if (!orientation.mainloop && finalOperations >= 16)
    words += 16;
  words += columnLoads * schedule.columns() / 4;
  return std::min<int64_t>(words + part, 1 << 20);
}

int ProductShape::residents(const Schedule &schedule, const Target &target) const {
  constexpr int mostBlocks = 4, otherRegisters = 56;
  WarpRoles roles(schedule.warps * consumers(schedule), schedule.copy == Schedule::Copy::Tma,
                  target);
  if (roles.producerRegisters)
    return Resources{1, 1, 1.0 * sharedUse(schedule, target).bytes}.residentBlocks(target) > 1
               ? roles.blocks
               : 1;
  if (schedule.warps * consumers(schedule) > tile::warpsPerGroup)
    return 1;
  // An SM's registers are in four parts, each of which holds whole warps.
  int perLane = target.registersPerSm / tile::threadsPerGroup;
  int warpsPerPart = std::max(perLane / (registers(schedule) + otherRegisters), 1);
  Resources block{1.0 * schedule.warps * tile::lanesPerWarp + roles.producerThreads,
                  1.0 * perLane / warpsPerPart, 1.0 * sharedUse(schedule, target).bytes};
  return std::min(block.residentBlocks(target), mostBlocks);
}

} // namespace heddle::compiler
