// The form of work that memory bounds. A tile has up to two axes:
//
//                              rows                    columns
//   elementwise, transposes    another output index    the output's contiguous index
//   reductions                 an output index         the reduced index, and the swept one
//
// A reduction whose contiguous index is short has that as a third axis, and another as its columns.
// Reductions that are short, or inside another, run in each thread by itself.

#include "compiler/analysis/Alignment.h"
#include "compiler/forms/Form.h"
#include "compiler/forms/Orientation.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;

namespace {

class MemoryForm final : public Form {
public:
  MemoryForm(EquationOp equation, Context &context);

  std::span<const std::string_view> keys() const override {
    static constexpr std::string_view all[] = {"tile", "warps", "cluster", "chain", "evict"};
    return all;
  }
  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  Tiling tile(const Schedule &schedule) const override;

private:
  template <typename Access>
  Value densestIndex(Access access, function_ref<bool(Value)> isAllowed);
  Value chooseSpread(ReduceOp loop, Value densest);
  void findReductionAxes();
  void findElementwiseAxes();
  void findVectorWidth();
  std::optional<std::string> whyPlain();
  double length(Value index) const { return index ? estimatePoints(index, facts) : 1; }
  /// The most that the index may count in a call that this code is to serve well.
  int64_t ceiling(Value index) const;
  int widthOf(Value index, const Schedule &schedule) const;
  bool reduces() const { return !spread.empty(); }
  /// Whether a row is needed more than once, so that it pays to hold it in registers.
  bool revisits() const { return spread.size() > 1 || !swept.empty(); }

  EquationOp equation;
  const Target &target;
  Facts &facts;
  Dependence dependence;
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
  size_t operationCount = 0;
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
        serialSteps, estimatePoints(loop.getIndices(), facts) /
                         std::max(length(index) * (inner.size() > earlier ? innerWidth : 1), 1.0));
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
  rows = densestIndex(write, [&](Value index) { return index != columns; });
  for (Value index : equation.getIndices())
    if (index != columns && length(rows) * length(columns) < 1024 && length(index) > length(rows))
      rows = index;
}

void MemoryForm::findVectorWidth() {
  auto visit = [&](auto access) {
    if (!dependence.of(access.getSubscripts()).contains(areRowsContiguous ? rows : columns) &&
        !reduces())
      return;
    TensorType type = access.getTensor().getType();
    if (reduces() && llvm::none_of(spread, [&](Value i) {
          return dependence.of(access.getSubscripts()).contains(i);
        }))
      return;
    int bits = std::max(storageBits(dtypeOf(type.getElementType())), 8);
    vectorWidth = std::max(vectorWidth, 128 / bits);
    if (isa<ReadOp>(access) && (!rows || dependence.of(access.getSubscripts()).contains(rows)))
      bytesPerPoint += bits / 8.0;
  };
  llvm::for_each(collect<ReadOp>(equation), visit);
  llvm::for_each(collect<WriteOp>(equation), visit);
  bytesPerPoint = std::max(bytesPerPoint / std::max<size_t>(spread.size(), 1), 1.0);
}

std::optional<std::string> MemoryForm::whyPlain() {
  constexpr int64_t shortLoop = 64;
  for (ReduceOp loop : collect<ReduceOp>(equation)) {
    plan::Expr points = 1;
    for (Value index : loop.getIndices())
      points = points * extentOf(index);
    if (points.constant() == 0 || estimatePoints(equation.getIndices(), facts) == 0)
      continue;
    if (!productsIn(loop).empty())
      return "its products have no common rows and columns, or operands of more than 5 dimensions";
    ValueSet needed = dependence.of(loop.getResults());
    needed.remove(loop.getPart());
    auto reads = collect<ReadOp>(loop);
    auto coversAll = [&](ReadOp read) {
      return llvm::all_of(needed, [&](Value index) { return dependence.uses(read, index); });
    };
    if (points.constant().value_or(shortLoop + 1) > shortLoop && !reads.empty() &&
        llvm::none_of(reads, coversAll))
      return concat("the reduction over '", nameOfIndex(loop.getIndices().back()).str(),
                    "' reads its inputs again for many results, and is not a sum of products");
  }
  return std::nullopt;
}

MemoryForm::MemoryForm(EquationOp equation, Context &context)
    : equation(equation), target(context.target), facts(context.facts) {
  constexpr double shortLoop = 32, manyOutputs = 1 << 17;
  double longestLoop = 0;
  for (auto loop : equation.getOps<ReduceOp>()) {
    longestLoop = std::max(longestLoop, estimatePoints(loop.getIndices(), facts));
    for (Value index : equation.getIndices())
      if (!dependence.of(loop.getResults()).contains(index) && !llvm::is_contained(swept, index))
        swept.push_back(index);
  }
  std::optional<std::string> reason = whyPlain();
  double outputs = estimatePoints(equation.getIndices(), facts);
  bool isSplit =
      llvm::any_of(equation.getOps<ReduceOp>(), [](ReduceOp loop) { return bool(loop.getPart()); });
  if (isSplit || !swept.empty() || (longestLoop > shortLoop && !(reason && outputs >= manyOutputs)))
    findReductionAxes();
  if (!reduces()) {
    swept.clear();
    findElementwiseAxes();
  }
  findVectorWidth();
  equation.walk([&](Operation *op) { operationCount += isa<ApplyOp>(op); });

  report.form = reason               ? "plain"
                : reduces()          ? "rows"
                : transposed.empty() ? "elementwise"
                                     : "transpose";
  if (reason)
    report.notes.push_back(*reason);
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
    Schedule schedule{
        .warps = threads / tile::lanesPerWarp, .cluster = {1, blocks}, .chain = target.isHopper()};
    schedule.tile = {
        static_cast<int>(std::clamp<int64_t>(tileRows, 1, llvm::PowerOf2Ceil(ceiling(rows)))),
        static_cast<int>(std::max<int64_t>(tileColumns, 1)), 0};
    if (!llvm::is_contained(proposed, schedule))
      proposed.push_back(schedule);
  };
  // A green context refuses a cluster of 16, and fewer SMs than a whole card's may be one.
  bool isWholeCard = target.smCount >= Target::forArch(target.arch).smCount;
  int largestCluster = !target.isHopper() ? 1 : isWholeCard ? 16 : 8;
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
      for (int64_t run : {8, 32}) {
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
  if (schedule.cluster[0] != 1 || schedule.blocks() > (reduces() && target.isHopper() ? 16 : 1))
    return "only a reduction on sm_90a can have a cluster, of at most 1x16";
  if (schedule.chain && !target.isHopper())
    return "chain needs sm_90a";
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
  constexpr double latency = 0.8e-6, launch = 2e-6;
  double threads = schedule.warps * tile::lanesPerWarp;
  double span = schedule.columns() * schedule.blocks();
  double columnSteps = std::ceil(std::max(length(columns), 1.0) / span);
  double rowTiles = std::ceil(std::max(length(rows), 1.0) / schedule.rows());
  double others = estimatePoints(equation->getRegion(0).getArguments(), facts) /
                  std::max(length(rows), 1.0) /
                  std::max(reduces() ? estimatePoints(swept, facts) : length(columns), 1.0);
  double blocks = std::max(others, 1.0) * rowTiles * (reduces() ? schedule.blocks() : columnSteps);
  double steps = reduces() ? columnSteps * serialSteps : 1;
  bool rereads = revisits() && steps > 1;

  double points = double(schedule.rows()) * schedule.columns() * innerWidth,
         perThread = std::max(points / threads, 1.0);
  double filled =
      length(rows) * length(columns) / (rowTiles * schedule.rows() * columnSteps * span);
  double registers = 18 + perThread * (reduces() ? 1.0 : std::max(bytesPerPoint / 4, 0.5));
  double resident =
      std::clamp(std::floor(std::min(65536 / registers, 2048.0) / threads), 1.0, 32.0);
  double waves = std::max(blocks / (resident * target.smCount), 1.0);

  // What does not fit a thread's registers goes through memory again.
  double spilling = registers > std::min(65536 / threads, 255.0) + 24 ? 2 : 1;
  double passes = rereads ? spread.size() + !swept.empty() : 1;
  double rowThreads =
      areRowsContiguous ? threads : threads / std::min<double>(schedule.rows(), threads);
  double synchronising = !reduces() ? 0
                                    : 0.1e-6 + 0.2e-6 * (rowThreads > 32) +
                                          1.0e-6 * (schedule.blocks() > 1) +
                                          1.0e-6 * (schedule.blocks() > 8);
  double lifetime = latency * steps * passes + synchronising * spread.size() + 0.2e-6 +
                    steps * perThread * std::max<size_t>(operationCount, 4) * 4 / target.clockHertz;
  double issuing = blocks * threads *
                   (40 + steps * perThread * (operationCount + 2) + 60 * reduces()) /
                   (128 * target.smCount * target.clockHertz);

  double run =
      std::min(areRowsContiguous ? schedule.rows() : schedule.columns(), 1024) * bytesPerPoint;
  if (innerWidth > 1)
    run = schedule.rows() * innerWidth * bytesPerPoint;
  if (!transposed.empty())
    run = std::min(schedule.rows(), schedule.columns()) * bytesPerPoint;
  double moving = report.bytes * (1 + (passes - 1) / 2) / target.memoryBytesPerSecond *
                  (1 + 8 / run) * (perThread < vectorWidth ? 1.1 : 1) *
                  (1 + (revisits() ? 0.3 : 0.05) / resident) * (1 + 0.02 * (1 - filled));
  return launch + std::hypot(moving * spilling, 0.6 * waves * lifetime, 0.6 * issuing) +
         0.5 * lifetime;
}

Tiling MemoryForm::tile(const Schedule &schedule) const {
  Tiling tiling;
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

std::unique_ptr<Form> findMemoryForm(EquationOp equation, Context &context) {
  return std::make_unique<MemoryForm>(equation, context);
}

} // namespace heddle::compiler
