// The form of equations with matrix products: which schedules are legal, and their tilings.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Density.h"
#include "compiler/mapping/forms/ProductShape.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;
using Mma = Schedule::Mma;
using Copy = Schedule::Copy;

namespace {

class ProductForm final : public Form {
public:
  ProductForm(LoopNest &nest, SmallVector<ProductShape, 2> shapes);

  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override {
    return std::max(visited * predictProductSeconds(*shapeFor(schedule), schedule, target,
                                                    report.bytes / std::max(visited, 1e-3)),
                    launchSeconds);
  }
  std::string bottleneck(const Schedule &schedule) const override;
  Mapping map(const Schedule &schedule) const override;

private:
  const ProductShape *shapeFor(const Schedule &schedule) const {
    const auto *found =
        llvm::find_if(shapes, [&](auto &shape) { return shape.isSwapped == schedule.swap; });
    return found == shapes.end() ? nullptr : found;
  }
  SmallVector<Mma> unitsFor(const ProductShape &shape) const;
  void proposeTiles(const ProductShape &shape, Schedule schedule,
                    std::vector<Schedule> &tiles) const;
  void proposePipelines(const ProductShape &shape, Schedule schedule,
                        std::vector<Schedule> &proposed) const;
  std::optional<std::string> rejectTile(const ProductShape &shape, const Schedule &schedule) const;
  std::optional<std::string> rejectPipeline(const ProductShape &shape,
                                            const Schedule &schedule) const;

  std::optional<std::string> rejectAcross(const ProductShape &shape,
                                          const Schedule &schedule) const;

  EquationOp equation;
  SmallVector<ProductShape, 2> shapes;
  const Target &target;
  Facts &facts;
  double visited = 1;
};

} // namespace

ProductForm::ProductForm(LoopNest &nest, SmallVector<ProductShape, 2> shapes)
    : equation(nest.equation), shapes(std::move(shapes)), target(nest.target), facts(nest.facts) {
  keys = {"tile", "warps", "stages",   "cluster",    "group", "mma",
          "copy", "swap",  "pingpong", "persistent", "chain", "evict"};
  report.form = "product";
  const ProductShape &shape = this->shapes.front();
  if (shape.orientation.isBackToBack() || llvm::is_contained(unitsFor(shape), Mma::Sync))
    keys.push_back("overlap");
  if (shape.repackedBytes > 0)
    keys.push_back("repack");
  AccumulateOp last = shape.steps.back().product.op;
  double density = estimateDensity(conjunctsOf(last.getWhere()), facts);
  // The cost model takes every bound that varies by row to be a causal one.
  if (shape.isUneven) {
    double edges = 128 / std::max(shape.length(shape.steps.back().product.depth), 128.0);
    visited = std::min((density + edges) / (0.5 + edges), 1.0);
  }
  // Pages that a table names beyond those that exist are not in use.
  for (const ProductShape::Staged &staged : shape.staged)
    if (ReadOp read = staged.read; shape.orientation.isBackToBack() && staged.isPerStep &&
                                   last.getWhere() && readsData(last.getWhere()) &&
                                   nest.isGather(read)) {
      double points = 1;
      for (Value index : nest.dependence.of(read))
        points *= shape.length(index);
      visited = std::min(visited, estimateElements(read.getTensor().getType(), facts) /
                                      std::max(points, 1.0));
      density = std::min(density, visited);
    }
  for (const ProductShape::Step &step : shape.steps) {
    AccumulateOp sum = step.product.op;
    int bits = storageBits(step.type);
    double packing = double(bits) / sum.getPacked().value_or(bits), operations = 2 * packing;
    ValueSet indices = nest.dependence.of(sum.getTerms());
    for (Operation *loop = sum->getParentOp(); loop != equation; loop = loop->getParentOp())
      indices.insert_range(nest.dependence.of(loop->getOperands()));
    for (Value index : indices)
      operations *= shape.length(index);
    // Steps that a `where` leaves out are no work, also for the products inside them.
    report.operations += (shape.across && sum == last ? 2 : 1) * operations *
                         (last->getParentOp()->isAncestor(sum) ? density : 1);
    report.peakOperations = operationsPerClock(step.type, target) * packing *
                            (step.isSparse ? 2 : 1) * target.smCount * clockFor(step.type, target);
    if (step.type == DType::f32 && sum.getCombiner() == Combiner::Sum)
      report.notes = {"an f32 product does not use tensor cores; cast its operands to tf32, f16 or "
                      "bf16 for that"};
  }
}

SmallVector<Mma> ProductForm::unitsFor(const ProductShape &shape) const {
  SmallVector<Mma> kinds;
  for (const MatrixUnit &unit : target.matrixUnits)
    if (llvm::all_of(shape.steps, [&](auto &step) { return unit.multiplies(step.type); }))
      kinds.push_back(unit.kind);
  return kinds;
}

/// The registers that a thread may have, less what addresses and the scalar work need.
static int registerBudget(const ProductShape &shape, const Schedule &s, const Target &target) {
  bool isPlain = shape.steps.size() == 1 && !shape.orientation.mainloop && !shape.stepOperations &&
                 storageBits(shape.steps.front().type) <= 16 && !shape.steps.front().isSparse;
  WarpRoles roles(s.warps * shape.consumers(s), s.copy == Copy::Tma, target);
  int all = roles.consumerRegisters - (roles.producerThreads ? 0 : 32);
  // A mainloop's scores are not all live beside the operand that they become.
  if (s.mma == Mma::Wgmma)
    return all - (shape.orientation.isBackToBack() && s.warps > 8 ? 16 : 32);
  return all - (isPlain ? 40 : 72);
}

std::optional<std::string> ProductForm::rejectTile(const ProductShape &shape,
                                                   const Schedule &s) const {
  const MatrixUnit &unit = *target.find(s.mma);
  if (s.warps % tile::warpsPerGroup || s.warps > unit.mostWarps)
    return concat("warps must be 4", unit.mostWarps > 8 ? ", 8 or 12" : " or 8");
  int groups = shape.columnGroups(s), rowUnit = s.warps / groups * unit.rowsPerWarp;
  if (groups > 1 && (s.mma != Mma::Wgmma || s.warps != 8 || s.rows() != 64 || s.columns() % 128))
    return "more than 256 columns need mma=wgmma, warps=8, 64 rows, and a multiple of 128";
  if (s.rows() % rowUnit || !llvm::isPowerOf2_32(s.rows() / rowUnit) || s.rows() > widestTile)
    return concat("the tile's rows must be ", rowUnit, " times a power of two, and at most 256");
  if (!s.depth())
    return "the tile needs three numbers: rows, columns and the step along the sum";
  for (const ProductShape::Step &step : shape.steps) {
    int columns = shape.widthOf(step.product.columns, s) /
                  (step.product.columns == shape.orientation.columns ? groups : 1),
        depth = shape.widthOf(step.product.depth, s);
    int bits = storageBits(step.type);
    int columnUnit = isFloat(step.type) ? unit.columns : unit.integerColumns;
    int depthUnit = step.isSparse ? 1024 / bits : step.type == DType::f64 ? 8 : 256 / bits;
    if (columns % columnUnit || columns > widestTile ||
        (s.mma == Mma::Fma && !llvm::isPowerOf2_32(columns)))
      return concat("a product's columns must be a multiple of ", columnUnit, ", and at most 256");
    // An instruction must fit the registers that a thread starts with: 128 among 16 warps.
    if (s.mma == Mma::Wgmma && columns > 192 &&
        (s.warps == 12 || (s.warps * shape.consumers(s) == 4 && s.copy == Copy::Async)))
      return "with 12 warps, or 4 and copy=async, a product has registers for at most 192 columns";
    if (depth % depthUnit || (depth > widestStep && !shape.isWhole(step.product.depth)))
      return concat("the step along the sum must be a multiple of ", depthUnit, ", and at most ",
                    widestStep);
    if (step.isSparse && !llvm::isPowerOf2_32(depth))
      return "the step along a sparse operand must be a power of two";
    if (AccumulateOp(step.product.op).getCombiner() != Combiner::Sum && longestSemiringStep % depth)
      return concat("the step along a minimum or maximum must divide ", longestSemiringStep);
    if (step.tiling.isPromoted && depth > 128)
      return "FP8 is added into f32 every 128 terms at most; lower the step, or use fast-accum";
    ReduceOp loop = step.product.loop();
    int64_t divisor = extentOf(step.product.depth).knownDivisor();
    auto endsWithSum = [&](ReadOp read) {
      return llvm::any_of(shape.staged, [&](auto &staged) {
        return staged.read == read && staged.isScattered && staged.indices[0] == step.product.depth;
      });
    };
    for (ReadOp read : step.tiling.direct)
      if (read && divisor % depth && !endsWithSum(read) &&
          !shape.pageSizes.contains(step.product.depth) &&
          !llvm::is_contained(read.getSubscripts(), step.product.depth))
        return "the step must divide the sum's extent, since the operands go on past it";
    for (; loop; loop = dyn_cast<ReduceOp>(loop->getParentOp()))
      if (loop.getPart() && shape.orientation.tiledIndices().contains(loop.getIndices().back()) &&
          loop.getChunk()->knownDivisor() % shape.widthOf(loop.getIndices().back(), s))
        return "the step must divide a part of the split reduction";
  }
  if (shape.needsThreads() && (s.copy != Copy::Async || !s.repack))
    return "an operand that is gathered needs copy=async and repack=1";
  // Dividing the rows is a search, so it waits until a computed subscript asks.
  auto spanOf = [&](Value index) {
    const Value *place = llvm::find(shape.rowGroup, index);
    if (place == shape.rowGroup.end())
      return shape.widthOf(index, s);
    SmallVector<int> widths = shape.divideRows(s).widths;
    return widths.empty() ? shape.widthOf(index, s) : widths[place - shape.rowGroup.begin()];
  };
  for (const ProductShape::Staged &staged : shape.staged) {
    for (Value index : shape.isGathered(staged, s) ? ArrayRef<Value>() : ArrayRef(staged.indices))
      if (int page = shape.pageSizes.lookup(index); page % shape.widthOf(index, s))
        return concat("with this copy, the step along a paged operand must divide ", page);
    if (shape.widthOf(staged.indices.back(), s) * staged.bits % 256)
      return "a tile's contiguous side must be a multiple of 32 bytes";
    if (s.copy == Copy::Tma && !shape.isInOwner(staged, s) &&
        shape.widthOf(staged.indices.front(), s) > widestTile * staged.repeat &&
        staged.indices.size() > 1)
      return "a TMA box has at most 256 rows";
    if (staged.repeat > 1 && shape.widthOf(staged.indices.front(), s) % (8 * staged.repeat))
      return concat("the step along packed words must be a multiple of ", 8 * staged.repeat);
    Dependence dependence;
    for (Value index : staged.indices)
      for (Value subscript : ReadOp(staged.read).getSubscripts())
        if (!isa<BlockArgument>(subscript) && dependence.uses(subscript, index) &&
            !shape.isGathered(staged, s) && staged.repeat == 1 &&
            dependence.slope(subscript, index).value_or(1).constant().value_or(1) * spanOf(index) >
                256)
          return "a strided tile spans more than the 256 elements of a TMA box";
  }
  int budget = registerBudget(shape, s, target);
  if (shape.registers(s) > budget)
    return concat("a thread needs ", shape.registers(s),
                  " registers for its tiles, and the limit is ", budget,
                  "; lower tile or raise warps");
  return std::nullopt;
}

std::optional<std::string> ProductForm::rejectPipeline(const ProductShape &shape,
                                                       const Schedule &s) const {
  if (s.stages > 12)
    return "stages must be at most 12";
  if (int bytes = shape.sharedUse(s, target).bytes; bytes > target.sharedBytesPerBlock)
    return concat("it needs ", bytes, " bytes of shared memory, and the limit is ",
                  target.sharedBytesPerBlock, "; lower stages or tile");
  if (shape.interleaved && !shape.sharedUse(s, target).turns)
    return "phases that interleave need more shared memory; lower stages or tile";
  if (!target.hasTma && s.copy == Copy::Tma)
    return "copy=tma needs sm_90a or later";
  if (!target.multicasts && s.blocks() > 1)
    return "a product's cluster needs sm_90a or sm_100";
  if (!s.repack && s.copy != Copy::Async)
    return "repack=0 needs copy=async";
  if (s.blocks() > 1 &&
      (s.copy != Copy::Tma || s.cluster[0] > 4 || s.cluster[1] > 4 || s.blocks() > 8 ||
       !llvm::isPowerOf2_32(s.blocks()) || (!shape.orientation.columns && s.cluster[1] > 1)))
    return "a cluster needs copy=tma, sides of 1, 2 or 4, and at most 8 blocks";
  if (s.cluster[1] > 1 && shape.isBounded && shape.orientation.mainloop)
    return "a bounded reduction cannot have a cluster along the columns";
  if (s.overlap && (s.mma != (shape.orientation.mainloop ? Mma::Wgmma : Mma::Sync) || s.stages < 2))
    return "overlap needs two stages, and mma=wgmma for back-to-back products or mma=sync for "
           "others";
  if (shape.widens() && (s.overlap || s.pingPong || !llvm::isPowerOf2_32(s.warps)))
    return "warps that widen an operand together cannot overlap or take turns, and are 4 or 8";
  if (!s.pingPong)
    return std::nullopt;
  if (shape.orientation.mainloop)
    return s.mma == Mma::Wgmma && s.warps > 4
               ? std::nullopt
               : std::optional("pingpong needs mma=wgmma and 8 or 12 warps");
  EquationOp launch = equation;
  if (s.mma != Mma::Wgmma || s.warps != 4 || !s.persistent || shape.isBounded ||
      collect<ReduceOp>(launch).size() > 1)
    return "pingpong needs mma=wgmma, warps=4, persistent=1, and one sum of a fixed length";
  return std::nullopt;
}

std::optional<std::string> ProductForm::rejectAcross(const ProductShape &shape,
                                                     const Schedule &s) const {
  if (s.mma != Mma::Wgmma || s.copy != Copy::Tma || s.persistent || s.blocks() > 1 || s.overlap ||
      s.pingPong)
    return "a sum across blocks needs mma=wgmma, copy=tma and persistent=0, and no cluster, "
           "overlap or pingpong";
  if (s.warps > 8 || s.rows() != 16 * s.warps || s.depth() % 64 || s.rows() % s.depth() ||
      s.columns() * s.depth() / s.rows() % 64)
    return "a sum across blocks must give each warpgroup 64 rows, and 64 steps by a multiple of 64 "
           "columns";
  if (shape.wholeWidths.lookup(ReadOp(shape.acrossOwner).getSubscripts().back()) != s.columns())
    return "a sum across blocks needs a tile with all the columns";
  if (!shape.sharedUse(s, target).buffers)
    return "a sum across blocks needs more shared memory; lower stages";
  return std::nullopt;
}

std::optional<std::string> ProductForm::reject(const Schedule &schedule) const {
  const ProductShape *shape = shapeFor(schedule);
  if (!shape)
    return concat("these operands allow only swap=", !schedule.swap);
  if (!llvm::is_contained(unitsFor(*shape), schedule.mma))
    return concat("mma=", schedule.get("mma"), " cannot multiply these types on ", target.arch);
  if (std::optional<std::string> reason = rejectTile(*shape, schedule))
    return reason;
  std::optional<std::string> reason = rejectPipeline(*shape, schedule);
  return reason || !shape->across ? reason : rejectAcross(*shape, schedule);
}

void ProductForm::proposePipelines(const ProductShape &shape, Schedule s,
                                   std::vector<Schedule> &proposed) const {
  // Small pages make short steps, so it takes more of them to keep memory busy.
  constexpr int mostStages = 8, pagedBytes = 48 << 10;
  const Orientation &orientation = shape.orientation;
  s.stages = 1;
  ProductShape::SharedUse use = shape.sharedUse(s, target);
  s.stages = mostStages;
  while (s.stages > 1 && shape.sharedUse(s, target).bytes > target.sharedBytesPerBlock)
    --s.stages;
  while (s.stages > 3 && use.turns && !shape.sharedUse(s, target).turns)
    --s.stages;
  int most = s.stages, fewest = std::max(most - 1, std::min(most, 2));
  if (!shape.pageSizes.empty() && s.copy == Copy::Tma)
    most = std::min(most, std::max(pagedBytes / std::max(use.perStage, 1), 3)),
    fewest = std::max(most - 2, std::min(most, 2));
  else if (orientation.mainloop && use.perStage &&
           (orientation.isBackToBack() || shape.isWhole(shape.steps.front().product.depth)))
    most = std::min(most, 3), fewest = std::min(most, 2);
  else
    fewest = std::max(fewest, std::min(most, 3));
  // Small blocks can share an SM, and hide each other's scalar work.
  auto counts = llvm::to_vector(llvm::reverse(llvm::seq(fewest, most + 1)));
  if (s.warps == tile::warpsPerGroup && !s.pingPong && shape.stepOperations && fewest > 4)
    counts.push_back(4);
  // So can those that fill their own rings, and each then starts up while another multiplies.
  bool sharesSm = !target.movesRegisters && s.warps == tile::warpsPerGroup;
  for (int few : {3, 2})
    if (sharesSm && few < fewest)
      counts.push_back(few);
  // Blocks that take turns should start some steps apart, so several batches run side by side: as
  // many as keep their operands and totals in the L2.
  if (shape.across) {
    double bytes = 8.0 * s.columns() * shape.length(orientation.mainloop) * shape.serialSteps;
    int fitting =
        llvm::bit_floor<unsigned>(std::clamp(target.l2Bytes / 2 / std::max(bytes, 1.0), 2.0, 16.0));
    s.persistent = false;
    for (int stages : counts)
      for (int group : {fitting, 2 * fitting, fitting / 2}) {
        s.stages = stages, s.group = group;
        proposed.push_back(s);
      }
    return;
  }
  double rowTiles = 1 / double(s.rows()),
         columnTiles = orientation.columns ? shape.length(orientation.columns) / s.columns() : 1;
  for (Value index : shape.rowGroup)
    rowTiles *= shape.length(index);
  bool hasManyWaves = rowTiles * columnTiles > target.smCount && columnTiles > 1;
  for (int stages : counts)
    for (std::array cluster : {std::array{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}})
      for (int group : {8, 4, 16})
        for (bool persistent : {true, false}) {
          s.stages = stages;
          s.cluster = cluster;
          s.group = hasManyWaves ? group : 1;
          s.persistent = persistent;
          if ((cluster[0] == 1 || rowTiles > cluster[0] - 1) &&
              (cluster[1] == 1 || columnTiles > cluster[1] - 1) &&
              (std::max(cluster[0], cluster[1]) < 4 || !orientation.mainloop) &&
              (group == 8 || (hasManyWaves && s.blocks() > 1)) &&
              (s.blocks() < 4 || !hasManyWaves) &&
              (persistent || sharesSm || (shape.isBounded && orientation.mainloop)))
            proposed.push_back(s);
        }
}

void ProductForm::proposeTiles(const ProductShape &shape, Schedule s,
                               std::vector<Schedule> &tiles) const {
  const Orientation &orientation = shape.orientation;
  const ProductShape::Step &last = shape.steps.back();
  double rowLength = 1;
  for (Value index : shape.rowGroup)
    rowLength *= shape.length(index);
  double columnLength =
      std::max(shape.length(orientation.columns ? orientation.columns : orientation.mainloop), 1.0);

  int allColumns = llvm::alignTo(columnLength, 128);
  if (orientation.isBackToBack())
    columnLength /= std::ceil(columnLength / widestTile);

  SmallVector<int> widths, depths;
  for (int width : {8, 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 256})
    if (s.mma == Mma::Wgmma || orientation.isBackToBack() || llvm::isPowerOf2_32(width) ||
        (last.type == DType::f64 && width % 32 == 0))
      widths.push_back(width);
  // The widths between those can fill the last wave, or fit a number of tokens. They are tried with
  // the usual step alone.
  SmallVector<int> between;
  if (s.mma == Mma::Wgmma && !orientation.mainloop)
    for (int width = 48; width < widestTile; width += shape.isSwapped ? 8 : 16)
      if (!llvm::is_contained(widths, width))
        between.push_back(width);
  widths.append(between);
  // Too narrow a tile is no use, nor is any but the first few that cover all columns.
  llvm::erase_if(widths, [&](int width) {
    double narrowest = orientation.isBackToBack()
                           ? std::min(columnLength, 256.0)
                           : std::min(columnLength, 64.0) / std::max<size_t>(shape.steps.size(), 2);
    return width < narrowest || (width >= columnLength + 32 && width > 64) ||
           (orientation.isBackToBack() && width >= columnLength + (shape.widens() ? 32 : 16));
  });
  if (orientation.isBackToBack() && allColumns > widestTile)
    widths.push_back(allColumns);
  int line = 1024 / storageBits(last.type);
  if (orientation.isBackToBack())
    depths = {128, 32, 64, 80, 96, 112, 144, 160, 176, 192, 256};
  else if (shape.isWhole(last.product.depth))
    depths = {shape.widthOf(last.product.depth, s)};
  else if (s.mma == Mma::Fma)
    depths = {16, 32, 8};
  else
    depths = {line, 2 * line, line / 2, 4 * line};
  if (s.mma != Mma::Fma && depths.size() == 4 && 4 * shape.length(last.product.depth) <= line)
    depths.push_back(line / 4);
  auto keepWithinBlocks = [&](SmallVector<int> &sizes, Value index) {
    if (int64_t block = shape.blockSizes.lookup(index);
        block >= 64 && llvm::any_of(sizes, [&](int size) { return block % size == 0; }))
      llvm::erase_if(sizes, [&](int size) {
        return block % size && (index != orientation.columns || size % block);
      });
  };
  keepWithinBlocks(widths, orientation.columns);
  keepWithinBlocks(depths, last.product.depth);
  for (auto [index, page] : shape.pageSizes)
    if (auto &sizes = !orientation.columns && orientation.isMainloop(index) ? widths : depths;
        !llvm::is_contained(sizes, page))
      sizes.push_back(page);

  bool lags =
      s.mma == Mma::Sync && !orientation.mainloop && !last.isSparse && !last.tiling.isPromoted;
  for (auto [rows, warps] : {std::pair{128, 8}, {64, 4}, {128, 4}, {192, 12}, {256, 8}, {64, 8}})
    for (int columns : widths)
      for (int depth : depths)
        for (int mode = 0; mode < (orientation.isBackToBack() || lags ? 4 : 2); ++mode) {
          s.tile = {rows, columns, depth};
          s.warps = warps;
          s.pingPong = mode & 1;
          s.overlap = mode & 2;
          if ((rows == 64 || rows < 2 * rowLength) &&
              (depth == depths.front() || !llvm::is_contained(between, columns)))
            tiles.push_back(s);
        }
}

std::vector<Schedule> ProductForm::propose() const {
  std::vector<Schedule> tiles, proposed;
  for (const ProductShape &shape : shapes)
    for (Mma unit : unitsFor(shape)) {
      Schedule schedule{
          .mma = unit, .swap = shape.isSwapped, .dependent = target.hasDependentLaunch};
      if (target.hasTma)
        proposeTiles(shape, schedule, tiles);
      schedule.copy = Copy::Async;
      if (unit != Mma::Wgmma || shape.needsThreads() || !shape.pageSizes.empty())
        proposeTiles(shape, schedule, tiles);
      schedule.repack = false;
      if (shape.repackedBytes > 0)
        proposeTiles(shape, schedule, tiles);
    }
  for (const Schedule &schedule : tiles)
    if (!rejectTile(*shapeFor(schedule), schedule))
      proposePipelines(*shapeFor(schedule), schedule, proposed);
  // The tile that comes closest to fitting gives the reason why none does.
  if (proposed.empty() && !tiles.empty())
    proposed = {std::ranges::min(tiles, {}, [&](const Schedule &schedule) {
      const ProductShape &shape = *shapeFor(schedule);
      return shape.registers(schedule) - registerBudget(shape, schedule, target);
    })};
  return proposed;
}

std::string ProductForm::bottleneck(const Schedule &schedule) const {
  const ProductShape &shape = *shapeFor(schedule);
  double filled = 1 / (shape.divideRows(schedule).clusters * schedule.cluster[0] * schedule.rows());
  for (Value index : shape.rowGroup)
    filled *= shape.length(index);
  for (Value index : shape.orientation.tiledIndices())
    if (double length = std::max(shape.length(index), 1.0); index != shape.orientation.rows)
      filled *= length / llvm::alignTo(length, shape.widthOf(index, schedule));
  if (filled < 0.7)
    return concat("its indices are short, so its tiles are only ", std::lround(100 * filled),
                  "% full");
  if (shape.stepOperations > 0)
    return concat("the tensor cores wait for ", shape.stepOperations,
                  " scalar instructions on each element of each step");
  return "its sums are too short, or its tiles too few, to hide their loads and stores";
}

Mapping ProductForm::map(const Schedule &schedule) const {
  const ProductShape &shape = *shapeFor(schedule);
  const Orientation &orientation = shape.orientation;
  ProductShape::SharedUse use = shape.sharedUse(schedule, target);
  Tiling tiling;
  tiling.equation = equation;
  tiling.consumers = shape.consumers(schedule);
  tiling.buffers = use.buffers;
  AxisNames names;

  ProductShape::RowDivision division = shape.divideRows(schedule);
  Value clustered = division.clustered;
  for (auto [index, width] : llvm::zip(shape.rowGroup, division.widths))
    if (width > 1) {
      tiling.indices[index] = {names.make(index, width)};
      tiling.rows.insert(tiling.rows.begin(), index);
    }
  tiling.indices[clustered].blocks = schedule.cluster[0];
  for (Value index : orientation.tiledIndices())
    if (index != orientation.rows)
      tiling.indices[index] = {.axis = names.make(index, shape.widthOf(index, schedule)),
                               .isWhole = shape.isWhole(index)};
  for (auto [index, owner] : shape.sharedAxes)
    tiling.indices[index].axis = tiling.indices.lookup(owner).axis;
  tiling.grid = {clustered};
  if (orientation.columns) {
    IndexTiling &columns = tiling.indices[orientation.columns];
    columns.blocks = schedule.cluster[1];
    columns.rankStride = schedule.cluster[0];
    tiling.grid.insert(tiling.grid.begin(), orientation.columns);
    if (schedule.mma != Mma::Fma && shape.columnGroups(schedule) == 1) {
      tiling.sliced = orientation.columns;
      tiling.sliceWidth = shape.sliceWidth(schedule);
    }
  }
  for (Value index : llvm::reverse(equation->getRegion(0).getArguments()))
    if (!llvm::is_contained(tiling.grid, index))
      tiling.grid.push_back(index);
  tiling.phases.assign(shape.phases.begin(), shape.phases.end());
  if (Value index = shape.interleaved)
    tiling.indices[index] = {names.make(index, static_cast<int>(shape.length(index)))};
  if (shape.isUneven && clustered == orientation.rows) {
    tiling.balanced = clustered;
    tiling.shrinks = shape.shrinks && !shape.across;
  }

  if (shape.across) {
    tiling.acrossOwner = shape.acrossOwner;
    tiling.balanced = clustered;
    // The rows, and then the longest batch, are the plane that `group` cuts into bands.
    std::rotate(tiling.grid.begin(), tiling.grid.begin() + 1, tiling.grid.end());
    std::stable_sort(tiling.grid.begin() + 1, tiling.grid.end() - 1,
                     [&](Value x, Value y) { return shape.length(x) > shape.length(y); });
  }
  for (ReadOp read : shape.stagedVectors(schedule))
    tiling.staged[read] = {
        .indices = {orientation.mainloop}, .depth = schedule.stages, .element = read.getType()};
  for (const ProductShape::Staged &staged : shape.staged) {
    Staging staging{.depth = staged.isPerStep ? schedule.stages : use.onceDepth,
                    .peers = 0,
                    .repeat = staged.repeat,
                    .element = staged.widened ? staged.widened : ReadOp(staged.read).getType()};
    if (shape.isInOwner(staged, schedule))
      staging.owner = staged.owner;
    else if (shape.isGathered(staged, schedule))
      staging.gathered = gatheredRows(shape.widthOf(staged.indices[1], schedule) * staged.bits / 8,
                                      schedule.warps, target)
                             .radix;
    for (Value index : staged.indices)
      llvm::append_range(staging.indices,
                         index == orientation.rows ? ArrayRef(tiling.rows) : ArrayRef(index));
    bool isShared = shape.sharers(staged, schedule) > 1;
    for (int rank : llvm::seq(schedule.blocks()))
      if (rank == 0 || (isShared && !(staged.usesRows && rank % schedule.cluster[0]) &&
                        !(staged.usesColumns && rank / schedule.cluster[0])))
        staging.peers |= 1 << rank;
    tiling.staged[staged.read] = staging;
  }
  for (const ProductShape::Step &step : shape.steps) {
    tiling.products[step.product.op] = step.tiling;
    tiling.products[step.product.op].isPromoted &= !shape.isWhole(step.product.depth);
  }
  for (const ProductShape::Write &write : shape.writes)
    if (write.isBoxed && use.buffers && fillsBox(shape.isSwapped, tiling.sliceWidth, write.bits))
      tiling.buffered.insert(write.op);
    else if (write.isTurned && use.turns)
      tiling.turned.insert(write.op);
  return tiling;
}

std::unique_ptr<Form> findProductForm(LoopNest &nest) {
  SmallVector<ProductShape, 2> shapes;
  for (const Orientation &orientation : nest.orientations())
    if (std::optional<ProductShape> shape = ProductShape::find(nest, orientation))
      shapes.push_back(std::move(*shape));
  return shapes.empty() ? nullptr : std::make_unique<ProductForm>(nest, std::move(shapes));
}

} // namespace heddle::compiler
