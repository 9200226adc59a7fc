// The form of work that memory bounds. A tile has up to two axes:
//
//                              rows                    columns
//   elementwise, transposes    another output index    the output's contiguous index
//   reductions                 an output index         the reduced index, and the swept one
//
// A reduction whose contiguous index is short has that as a third axis, and another as its columns.
// Reductions that are short, or inside another, run in each thread by itself.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Instructions.h"
#include "compiler/mapping/Form.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;

namespace {

class MemoryForm final : public Form {
public:
  explicit MemoryForm(LoopNest &nest);

  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  std::string bottleneck(const Schedule &schedule) const override;
  Mapping map(const Schedule &schedule) const override;

private:
  template <typename Access>
  Value densestIndex(Access access, function_ref<bool(Value)> isAllowed);
  Value chooseSpread(ReduceOp loop, Value densest);
  void findReductionAxes();
  void findElementwiseAxes();
  void findVectorWidth();
  std::optional<std::string> whyPlain(const LoopNest &nest);
  double predictUntiledSeconds(LoopNest &nest) const;
  double length(Value index) const { return index ? estimatePoints(index, facts) : 1; }
  /// The most that the index may count in a call that this code is to serve well.
  int64_t ceiling(Value index) const;
  int widthOf(Value index, const Schedule &schedule) const;
  bool reduces() const { return !spread.empty(); }
  /// Whether a row is needed more than once, so that it pays to hold it in registers.
  bool revisits() const { return passCount > 1; }

  EquationOp equation;
  const Target &target;
  Facts &facts;
  Dependence &dependence;
  Value rows, columns;
  /// For each reduction that threads share, the index that they divide.
  SmallVector<Value> spread;
  /// The short contiguous indices beside those, which all have this extent.
  SmallVector<Value> inner;
  int innerWidth = 1;
  /// The points of the longest reduction's other indices, which go one at a time.
  double serialSteps = 1;
  SmallVector<Value> swept;
  DenseSet<Operation *> transposed;
  bool areRowsContiguous = false;
  /// The elements in 16 bytes of the narrowest tensor, and the bytes that a point reads.
  int vectorWidth = 1;
  double bytesPerPoint = 0;
  /// The reductions that read memory, and the sweep.
  size_t passCount = 0;
  /// For each point, and for each column of a reduction whatever its rows.
  double operationCount = 0, columnOperations = 0;
  /// The words of its accumulators, and of what it loads once for each row.
  double rowWords = 0;
  /// What a reduction holds of each point.
  double pointWords = 1;
  /// The reads of packed tensors, each of whose elements has an address of its own.
  int packedReads = 0;
  /// Behind another launch, it reads a large input once, against a vector.
  bool streamsWeights = false;
  double untiledSeconds = 0;
  std::optional<std::string> reason;
};

} // namespace

template <typename Access>
Value MemoryForm::densestIndex(Access access, function_ref<bool(Value)> isAllowed) {
  auto indexOf = [&](int d) -> Value {
    Value best;
    for (Value index : dependence.of(access.getSubscripts()[d]))
      if (isAllowed(index) &&
          (!best || dependence.slope(access.getSubscripts()[d], index) == plan::Expr(1)))
        best = index;
    return best;
  };
  std::optional<int> d = densestDimension(access.getTensor().getType(), facts,
                                          [&](int d) { return bool(indexOf(d)); });
  return d ? indexOf(*d) : nullptr;
}

template <typename Access>
static Access largestOf(ArrayRef<Access> accesses, Dependence &dependence, const Facts &facts) {
  auto weight = [&](Access access) {
    TensorType type = access.getTensor().getType();
    return std::pair(dependence.of(access.getSubscripts()).size(), estimateBytes(type, facts));
  };
  return accesses.empty() ? nullptr : *llvm::max_element(accesses, [&](Access a, Access b) {
    return weight(a) < weight(b);
  });
}

Value MemoryForm::chooseSpread(ReduceOp loop, Value densest) {
  constexpr double shortRun = 8, longestInner = 128;
  bool isOwn = llvm::is_contained(loop.getIndices(), densest) && canBeTiled(densest);
  if (isOwn && length(densest) >= longRun)
    return densest;
  Value longest = *llvm::max_element(llvm::reverse(loop.getIndices()), [&](Value a, Value b) {
    return std::pair(canBeTiled(a), length(a)) < std::pair(canBeTiled(b), length(b));
  });
  if (!isOwn || densest == longest)
    return longest;
  auto width = static_cast<int>(length(densest));
  if (width > 1 && width <= longestInner && (inner.empty() || width == innerWidth) &&
      !(loop.getPart() && densest == loop.getIndices().back()) && canBeTiled(longest) &&
      facts.holds(equal(extentOf(densest), width))) {
    inner.push_back(densest);
    innerWidth = width;
    return longest;
  }
  return width < shortRun ? longest : densest;
}

void MemoryForm::findReductionAxes() {
  auto any = [](Value) { return true; };
  auto isSwept = [&](Value index) { return llvm::is_contained(swept, index); };
  ReadOp main;
  for (auto loop : equation.getOps<ReduceOp>()) {
    // What runs within the sweep is left to each thread.
    if (llvm::any_of(coneOf(loop.getResults(), equation), [&](Operation *op) {
          return llvm::any_of(dependence.of(op->getResults()), isSwept);
        }))
      continue;
    auto read = largestOf<ReadOp>(collect<ReadOp>(loop), dependence, facts);
    size_t earlier = inner.size();
    Value index = chooseSpread(loop, read ? densestIndex(read, any) : nullptr);
    serialSteps = std::max(
        serialSteps,
        estimateSteps(loop.getIndices(), facts) /
            std::max(estimateSteps(index, facts) * (inner.size() > earlier ? innerWidth : 1), 1.0));
    spread.push_back(index);
    if (!columns || length(index) > length(columns)) {
      columns = index;
      main = read;
    }
  }
  auto isRow = [&](Value index) {
    return llvm::is_contained(equation.getIndices(), index) && !isSwept(index) &&
           !numbersParts(index);
  };
  rows = main ? densestIndex(main, isRow) : nullptr;
  areRowsContiguous = rows && rows == densestIndex(main, any);
  for (Value index : equation.getIndices())
    if (isRow(index) && !areRowsContiguous && length(rows) < 8 && length(index) >= length(rows))
      rows = index;
  if (!swept.empty()) {
    Value last =
        densestIndex(largestOf<WriteOp>(collect<WriteOp>(equation), dependence, facts), isSwept);
    if (last && !inner.empty() && swept.size() > 1 && extentOf(last) == extentOf(inner.front())) {
      inner.push_back(last);
      last = *llvm::max_element(swept, [&](Value a, Value b) {
        return std::pair(a != last, length(a)) < std::pair(b != last, length(b));
      });
    }
    std::stable_partition(swept.begin(), swept.end(), [&](Value index) { return index != last; });
    if (length(swept.back()) > length(columns))
      columns = swept.back();
  }
}

void MemoryForm::findElementwiseAxes() {
  auto write = largestOf<WriteOp>(collect<WriteOp>(equation), dependence, facts);
  auto isOwn = [&](Value index) { return llvm::is_contained(equation.getIndices(), index); };
  columns = densestIndex(write, isOwn);
  for (auto read : equation.getOps<ReadOp>()) {
    Value index = densestIndex(read, isOwn);
    auto isSimple = [&](Value subscript) {
      const ValueSet &used = dependence.of(subscript);
      return (!used.contains(index) && !used.contains(columns)) ||
             (used.size() == 1 && dependence.slope(subscript, used.front()) == plan::Expr(1));
    };
    if (index && index != columns && (!rows || rows == index) && dependence.uses(read, columns) &&
        std::min(length(index), length(columns)) >= 16 &&
        llvm::all_of(read.getSubscripts(), isSimple)) {
      rows = index;
      transposed.insert(read);
    }
  }
  if (rows)
    return;
  // Too few columns to turn: lanes must still go along what is read.
  if (auto read = largestOf<ReadOp>(llvm::to_vector(equation.getOps<ReadOp>()), dependence, facts);
      read && dependence.uses(read, columns))
    if (Value index = densestIndex(read, isOwn); index && index != columns && length(index) >= 8) {
      rows = index;
      return;
    }
  rows = densestIndex(write, [&](Value index) { return index != columns; });
  for (Value index : equation.getIndices())
    if (index != columns && length(rows) * length(columns) < 1024 && length(index) > length(rows))
      rows = index;
}

void MemoryForm::findVectorWidth() {
  double sweptBytes = 0;
  DenseSet<Operation *> reading;
  auto visit = [&](auto access) {
    ValueSet used = dependence.of(access.getSubscripts());
    auto usesAny = [&](ArrayRef<Value> indices) {
      return llvm::any_of(indices, [&](Value index) { return used.contains(index); });
    };
    bool isSwept = reduces() && !usesAny(spread);
    if (isSwept ? !usesAny(swept) : !reduces() && !used.contains(columns))
      return;
    TensorType type = access.getTensor().getType();
    int bits = std::max(storageBits(dtypeOf(type.getElementType())), 8);
    if (!isSwept || reading.empty())
      vectorWidth = std::max(vectorWidth, 128 / bits);
    packedReads += type.isEncoded() && !isSwept;
    if (isa<ReadOp>(access) && (!rows || used.contains(rows)))
      (isSwept ? sweptBytes : bytesPerPoint) += bits / 8.0;
    if (reduces() && !isSwept)
      reading.insert(access->getParentOp());
  };
  auto reads = collect<ReadOp>(equation);
  std::stable_partition(reads.begin(), reads.end(),
                        [&](ReadOp read) { return read->getParentOp() != equation; });
  llvm::for_each(reads, visit);
  llvm::for_each(collect<WriteOp>(equation), visit);
  bytesPerPoint = std::max({bytesPerPoint / std::max<size_t>(spread.size(), 1), sweptBytes, 1.0});
  passCount = std::min<size_t>(reading.size(), spread.size()) + !swept.empty();
}

std::optional<std::string> MemoryForm::whyPlain(const LoopNest &nest) {
  constexpr int64_t shortLoop = 64;
  for (ReduceOp loop : collect<ReduceOp>(equation)) {
    plan::Expr points = 1;
    for (Value index : loop.getIndices())
      points = points * extentOf(index);
    if (points.constant() == 0 || estimatePoints(equation.getIndices(), facts) == 0)
      continue;
    if (!productsIn(loop).empty())
      return nest.refusal ? nest.refusal->reason : "its products have no rows and columns";
    // The planner's own tables are small.
    if (equation.getNote() && !equation.getCovers())
      continue;
    ValueSet needed = dependence.of(loop.getResults());
    if (loop.getPart())
      needed.set_subtract(dependence.of(loop.getPart()));
    auto reads = collect<ReadOp>(loop);
    auto coversAll = [&](ReadOp read) {
      return llvm::all_of(
          needed, [&](Value index) { return dependence.uses(read, index) || length(index) == 1; });
    };
    if (points.constant().value_or(shortLoop + 1) > shortLoop && !reads.empty() &&
        llvm::none_of(reads, coversAll))
      return concat("the reduction over '", nameOfIndex(loop.getIndices().back()).str(),
                    "' reads its inputs again for many results, and is not a sum of products");
  }
  return std::nullopt;
}

/// The model of a tile knows nothing of the loops that each thread runs by itself, nor of gathers,
/// which fetch from L2 what no other thread has brought. No schedule changes either.
double MemoryForm::predictUntiledSeconds(LoopNest &nest) const {
  constexpr double slotsPerRead = 4, clocksPerSlot = 2, l1Bytes = 1 << 17;
  auto isSpread = [&](ReduceOp loop) {
    return llvm::any_of(loop.getIndices(), [&](Value i) { return llvm::is_contained(spread, i); });
  };
  double slots = 0, slotsOfOne = 0, gathered = 0;
  equation->walk([&](Operation *op) {
    if (!isa<ApplyOp, ReadOp, AccumulateOp>(op))
      return;
    auto read = dyn_cast<ReadOp>(op);
    double points = nest.pointsOf(dependence.of(op->getOperands()).getArrayRef()), serial = 1;
    if (read && nest.isGather(read)) {
      double bytes = estimateBytes(read.getTensor().getType(), facts);
      gathered +=
          bytes > l1Bytes ? std::max(points * storageBits(dtypeOf(read)) / 8 - bytes, 0.0) : 0;
    }
    for (auto loop = op->getParentOfType<ReduceOp>(); loop && !isSpread(loop);
         loop = loop->getParentOfType<ReduceOp>())
      serial *= estimateSteps(loop.getIndices(), facts);
    slots += serial > 1 ? points * (read ? slotsPerRead : 1) : 0;
    slotsOfOne += serial > 1 ? serial : 0;
  });
  return (std::max(slots / (128 * target.smCount), slotsOfOne * clocksPerSlot) +
          gathered / target.l2BytesPerClock) /
         target.scalarClockHertz;
}

MemoryForm::MemoryForm(LoopNest &nest)
    : equation(nest.equation), target(nest.target), facts(nest.facts), dependence(nest.dependence) {
  constexpr double shortLoop = 32, manyOutputs = 1 << 17;
  double longestLoop = 0;
  for (auto loop : equation.getOps<ReduceOp>()) {
    longestLoop = std::max(longestLoop, estimateSteps(loop.getIndices(), facts));
    for (Value index : equation.getIndices())
      if (!dependence.of(loop.getResults()).contains(index) && !llvm::is_contained(swept, index))
        swept.push_back(index);
  }
  reason = whyPlain(nest);
  double outputs = estimatePoints(equation.getIndices(), facts);
  // A loop that is typically short may still be long.
  bool isSplit = llvm::any_of(equation.getOps<ReduceOp>(), [&](ReduceOp loop) {
    return loop.getPart() || (loop.getChunk() && outputs <= 2 * manyOutputs);
  });
  // Threads that each walked a long run of memory would not share its lines.
  auto walksRun = [&](ReadOp read) {
    Value index = densestIndex(read, [](Value) { return true; });
    return !reason && index && read->getParentOp() != equation &&
           index.getParentBlock() == read->getBlock() &&
           read->getParentOp()->getParentOp() == equation &&
           length(index) * storageBits(dtypeOf(read)) >= 512 &&
           dependence.of(read).size() > equation.getIndices().size();
  };
  // A few blocks would sweep it all, to save each thread a short loop.
  bool isWorthRepeating = swept.size() > 1 && !isSplit && longestLoop <= shortLoop / 2 &&
                          outputs < target.smCount * estimatePoints(swept, facts);
  if (!isWorthRepeating &&
      (isSplit || !swept.empty() || llvm::any_of(collect<ReadOp>(equation), walksRun) ||
       (longestLoop > (outputs > 2 * manyOutputs || reason ? shortLoop : shortLoop / 4) &&
        !(reason && outputs >= manyOutputs))))
    findReductionAxes();
  if (!reduces()) {
    swept.clear();
    findElementwiseAxes();
  }
  findVectorWidth();
  equation.walk([&](Operation *op) {
    if (op->getNumResults() == 0)
      return;
    // What varies along only one axis of a tile is done for a whole run.
    const ValueSet &used = dependence.of(op->getResult(0));
    bool isFull = (!rows || used.contains(rows)) && llvm::any_of(used, [&](Value index) {
                    return index == columns || llvm::is_contained(spread, index) ||
                           llvm::is_contained(swept, index);
                  });
    operationCount += instructionsOf(op) * (isFull ? 1 : 0.125);
    // As the widening of a vector, which all rows of a matrix share.
    columnOperations += !isFull && swept.empty() && !areRowsContiguous && isa<ReadOp>(op) &&
                        llvm::any_of(spread, [&](Value index) { return used.contains(index); });
    if (isFull && isa<CastOp>(op) && dtypeOf(op->getResult(0)) == DType::f64)
      operationCount += 8, pointWords = 4;
    if (isa<AccumulateOp, ReadOp>(op) && rows && dependence.uses(op->getResult(0), rows) &&
        dependence.of(op->getResult(0)).size() <
            equation.getIndices().size() + isa<AccumulateOp>(op))
      rowWords += std::max(storageBits(dtypeOf(op->getResult(0))) / 32, 1);
  });

  auto launch = equation->getParentOfType<LaunchOp>();
  auto largest = largestOf<ReadOp>(collect<ReadOp>(equation), dependence, facts);
  streamsWeights = launch && launch.getPreceded() && columnOperations > 0 && !revisits() &&
                   declarationOf(largest.getTensor()).getRole() == Role::Input;

  keys = {"tile", "warps", "cluster", "chain", "evict"};
  report.form = reason               ? "plain"
                : reduces()          ? "rows"
                : transposed.empty() ? "elementwise"
                                     : "transpose";
  untiledSeconds = predictUntiledSeconds(nest);
  report.operations = outputs * operationCount * (swept.empty() ? std::max(longestLoop, 1.0) : 1);
  report.peakOperations = 2.0 * 128 * target.smCount * target.scalarClockHertz;
}

int64_t MemoryForm::ceiling(Value index) const {
  auto count = static_cast<int64_t>(std::max(length(index), 1.0));
  return !index || extentOf(index).constant() ? count : llvm::PowerOf2Ceil(count);
}

std::vector<Schedule> MemoryForm::propose() const {
  std::vector<Schedule> proposed;
  auto add = [&](int64_t tileRows, int64_t tileColumns, int threads, int blocks = 1) {
    Schedule schedule{.warps = threads / tile::lanesPerWarp,
                      .cluster = {1, blocks},
                      .dependent = target.hasDependentLaunch};
    // They would push out the code and the vectors of the small launches in between.
    schedule.evict = streamsWeights ? Schedule::Evict::First : schedule.evict;
    schedule.tile = {
        static_cast<int>(std::clamp<int64_t>(tileRows, 1, llvm::PowerOf2Ceil(ceiling(rows)))),
        static_cast<int>(std::max<int64_t>(tileColumns, 1)), 0};
    if (!llvm::is_contained(proposed, schedule))
      proposed.push_back(schedule);
  };
  // A green context refuses a cluster of 16, and fewer SMs than a whole card's may be one.
  bool isWholeCard = target.smCount >= Target::forArch(target.arch).smCount;
  int largestCluster = std::min(target.largestCluster, isWholeCard ? 16 : 8);
  int64_t widest = llvm::PowerOf2Ceil(ceiling(columns));
  for (int threads : {256, 128, 512, 1024}) {
    for (int64_t perThread = 1; perThread <= 64; perThread *= 2) {
      int64_t points = std::max<int64_t>(threads * perThread / llvm::PowerOf2Ceil(innerWidth), 1);
      if (!transposed.empty()) {
        for (int side : {32, 64, 128})
          if (points / side >= 32 && points / side <= 128)
            add(points / side, side, threads);
        continue;
      }
      for (int64_t run : {8, 32, 4}) {
        int64_t across = std::min<int64_t>(run * vectorWidth, llvm::PowerOf2Ceil(ceiling(rows)));
        if (areRowsContiguous && points >= across)
          add(across, std::min(points / across, widest), threads);
      }
      for (int64_t width = std::min(points, widest), narrowest = width / 4;
           !areRowsContiguous && width > std::max<int64_t>(narrowest - 1, 0); width /= 2)
        add(points / width, width, threads);
    }
    // Whole rows, in as few registers as will hold them.
    for (int blocks = 1; blocks <= largestCluster && reduces() && !areRowsContiguous; blocks *= 2)
      for (int sharing = 8; sharing <= threads; sharing *= 2) {
        int64_t unit = std::max<int64_t>(sharing * vectorWidth / llvm::PowerOf2Ceil(innerWidth), 1);
        int64_t width = llvm::alignTo(llvm::divideCeil(ceiling(columns), blocks), unit);
        // Short runs are better read beside those of their neighbours.
        bool isShared = sharing == threads || (innerWidth > 1 && 4 * sharing >= threads);
        if (width * innerWidth <= 128 * sharing && width <= widest && (blocks == 1 || isShared))
          add(threads / sharing, width, threads, blocks);
        else if (blocks > 1 && isShared && width * innerWidth > 128 * sharing)
          add(threads / sharing, 4 * unit, threads, blocks);
      }
  }
  // A few terms for each result are not worth a second warp's barrier.
  if (areRowsContiguous && estimateSteps(columns, facts) <= 32)
    for (int steps : {4, 8})
      add(int64_t(tile::lanesPerWarp) * vectorWidth, std::min<int64_t>(steps, widest),
          tile::lanesPerWarp);
  return proposed;
}

int MemoryForm::widthOf(Value index, const Schedule &schedule) const {
  if (index == columns || extentOf(index) == extentOf(columns))
    return schedule.columns();
  return std::min<int64_t>(llvm::PowerOf2Ceil(ceiling(index)),
                           llvm::bit_floor<unsigned>(schedule.columns()));
}

std::optional<std::string> MemoryForm::reject(const Schedule &schedule) const {
  int threads = schedule.warps * tile::lanesPerWarp;
  if (!llvm::isPowerOf2_32(schedule.warps) || schedule.warps > 32)
    return "warps must be 1, 2, 4, 8, 16 or 32";
  if (schedule.depth() || !llvm::isPowerOf2_32(schedule.rows()) || (!rows && schedule.rows() > 1) ||
      (!columns && schedule.columns() > 1))
    return concat("the tile must be ", rows ? "a power of two" : "1", " by ",
                  columns ? "a number" : "1");
  int64_t points = int64_t(schedule.rows()) * schedule.columns() * innerWidth;
  int64_t sharing = std::gcd(points, threads), mostPerThread = threads > 512   ? 32
                                                               : threads > 256 ? 64
                                                                               : 128;
  if (points / sharing > mostPerThread)
    return concat("a thread would hold ", points / sharing, " elements, and the limit is ",
                  mostPerThread, "; lower tile or raise warps");
  if (schedule.cluster[0] != 1 || schedule.blocks() > (reduces() ? target.largestCluster : 1))
    return concat("only a reduction on sm_90a or later can have a cluster, of at most 1x",
                  target.largestCluster);
  if (transposed.size() * (points + schedule.rows() + schedule.columns()) * 8 >
      2.0 * target.sharedBytesPerBlock)
    return "the transposed tiles do not fit shared memory; lower tile";
  for (Value index : spread)
    if (auto loop = cast<ReduceOp>(index.getParentBlock()->getParentOp());
        loop.getPart() && index == loop.getIndices().back() &&
        loop.getChunk()->knownDivisor() % (widthOf(index, schedule) * schedule.blocks()))
      return "the tile's columns must divide a part of the split reduction";
  return std::nullopt;
}

/// Memory runs at full speed once enough bytes are in flight, which takes blocks on every SM and
/// several wide loads in each thread. Against that stand registers, idle lanes and barriers.
double MemoryForm::predictSeconds(const Schedule &schedule) const {
  constexpr double latency = 0.8e-6;
  double threads = schedule.warps * tile::lanesPerWarp;
  double span = schedule.columns() * schedule.blocks();
  double across = columns ? estimateSteps(columns, facts) : 1;
  double columnSteps = std::ceil(std::max(across, 1.0) / span);
  double rowTiles = std::ceil(std::max(length(rows), 1.0) / schedule.rows());
  double others = estimatePoints(equation->getRegion(0).getArguments(), facts) /
                  std::max(length(rows), 1.0) /
                  std::max(reduces() ? estimatePoints(swept, facts) : length(columns), 1.0);
  double blocks = std::max(others, 1.0) * rowTiles * (reduces() ? schedule.blocks() : columnSteps);
  double steps = reduces() ? columnSteps * serialSteps : 1;
  bool rereads = revisits() && steps > 1;

  double points = double(schedule.rows()) * schedule.columns() * innerWidth,
         perThread = std::max(points / threads, 1.0);
  double filled = length(rows) * across / (rowTiles * schedule.rows() * columnSteps * span);
  Resources block{threads,
                  18 + perThread * (2 * packedReads +
                                    std::max(bytesPerPoint / 4, reduces() ? pointWords : 0.5))};
  if (areRowsContiguous)
    block.registers +=
        rowWords * std::min<double>({1.0 * schedule.rows(), 1.0 * vectorWidth, perThread});
  double resident = block.residentBlocks(target);
  double waves = std::max(blocks / (resident * target.smCount), 1.0);

  // What does not fit a thread's registers goes through memory again.
  double spilling = block.registers > block.registerLimit(target) + 24 ? 2 : 1;
  double passes = rereads ? passCount : 1;
  double rowThreads =
      areRowsContiguous ? threads : threads / std::min<double>(schedule.rows(), threads);
  double synchronising = !reduces() ? 0
                                    : 0.1e-6 + 0.2e-6 * (rowThreads > 32) +
                                          1.0e-6 * (schedule.blocks() > 1) +
                                          1.0e-6 * (schedule.blocks() > 8);
  // Every warp reads what all the others have for its results.
  if (areRowsContiguous)
    synchronising += std::max(rowWords / 2, 1.0) * schedule.warps * schedule.warps *
                     std::min(schedule.rows(), vectorWidth) / target.clockHertz;
  double lifetime = latency * steps * passes + synchronising * spread.size() + 0.2e-6 +
                    steps * perThread * std::max(operationCount, 4.0) * 4 / target.clockHertz;
  double issuing =
      blocks * threads *
      (40 + steps * perThread * (operationCount + 2 * columnOperations / schedule.rows() + 2) +
       60 * reduces()) /
      (128 * target.smCount * target.clockHertz);

  double run =
      std::min(areRowsContiguous ? schedule.rows() : schedule.columns(), 1024) * bytesPerPoint;
  if (innerWidth > 1)
    run = schedule.rows() * innerWidth * bytesPerPoint;
  if (!transposed.empty())
    run = std::min(schedule.rows(), schedule.columns()) * bytesPerPoint;
  double moving = report.bytes * (1 + (passes - 1) / 2) / target.memoryBytesPerSecond *
                  (1 + 8 / run) *
                  (perThread < vectorWidth                                       ? 1.1
                   : std::fmod(points, threads * vectorWidth) && innerWidth == 1 ? 2
                                                                                 : 1) *
                  (1 + (revisits() ? 0.3 : 0.05) / resident) * (1 + 0.02 * (1 - filled));
  // Only a row that is held whole is on its way while the launch before ends, and small blocks
  // take the places that it frees sooner.
  if (streamsWeights)
    moving *= (steps > 1 ? 1.1 : 1) * (schedule.warps > 4 ? 1.1 : 1);
  return launchSeconds + untiledSeconds +
         spilling * std::hypot(moving, 0.6 * waves * lifetime, 0.6 * issuing) + 0.5 * lifetime;
}

std::string MemoryForm::bottleneck(const Schedule &schedule) const {
  if (reason)
    return *reason;
  if (untiledSeconds > predictSeconds(schedule) / 2)
    return "each thread runs a loop by itself, or gathers what no neighbour shares";
  if (revisits() && length(columns) * serialSteps > schedule.columns() * schedule.blocks())
    return "its rows are too long to hold in registers, so each pass reads them again";
  return "it takes more instructions, or shorter runs of memory, than its bytes can hide";
}

Mapping MemoryForm::map(const Schedule &schedule) const {
  Tiling tiling;
  tiling.equation = equation;
  tiling.swept = swept;
  tiling.transposed = transposed;
  AxisNames names;
  if (rows)
    tiling.indices[rows] = {names.make(rows, schedule.rows())};
  if (columns && !reduces())
    tiling.indices[columns] = {names.make(columns, schedule.columns())};

  for (Value index : inner)
    tiling.indices[index] =
        index == inner.front()
            ? IndexTiling{.axis = names.make(index, innerWidth), .isWhole = true, .isInner = true}
            : tiling.indices.lookup(inner.front());

  // Passes over the same extent share an axis, so that a row in registers serves them all.
  std::map<plan::Expr, IndexTiling> byExtent;
  SmallVector<Value> along(spread);
  if (!swept.empty())
    along.push_back(swept.back());
  for (Value index : along) {
    auto [entry, isNew] = byExtent.try_emplace(extentOf(index));
    if (IndexTiling &made = entry->second; isNew) {
      made = {names.make(index, widthOf(index, schedule)), schedule.blocks()};
      made.isWhole = facts.holds(atMost(extentOf(index), made.span()));
    }
    tiling.indices[index] = entry->second;
  }

  for (Value index : llvm::reverse(equation->getRegion(0).getArguments()))
    if (!llvm::is_contained(swept, index))
      tiling.grid.push_back(index);
  for (Value index : {rows, columns})
    std::stable_partition(tiling.grid.begin(), tiling.grid.end(),
                          [&](Value other) { return other == index; });
  return tiling;
}

std::unique_ptr<Form> findMemoryForm(LoopNest &nest) { return std::make_unique<MemoryForm>(nest); }

} // namespace heddle::compiler
