// The schedules of a scatter, and their cost.

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/Form.h"

namespace heddle::compiler {

using namespace expr;

namespace {

class ScatterForm final : public Form {
public:
  ScatterForm(ScatterOp op, Context &context);

  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  std::string bottleneck(const Schedule &) const override {
    return "each term takes an atomic operation";
  }
  Mapping map(const Schedule &schedule) const override {
    return ScatterMapping{scatter, Partition(scatter, schedule, context)};
  }

private:
  int largestCluster() const { return std::min(context.target.largestCluster, 8); }

  Context &context;
  Scatter scatter;
};

} // namespace

Scatter::Scatter(ScatterOp op, Facts &facts)
    : op(op), equation(*op.getOps<EquationOp>().begin()), write(soleWriteOf(equation)),
      combiner(op.getCombiner()), type(dtypeOf(write.getValue())) {
  for (auto [d, subscript] : llvm::enumerate(write.getSubscripts()))
    if (!isa<BlockArgument>(subscript)) {
      keyed.push_back(d);
      keyExtents.push_back(write.getTensor().getType().getSize(d));
    }
  // Neighbouring threads take the index along which the largest input is contiguous.
  double largest = 0;
  for (ReadOp read : collect<ReadOp>(equation)) {
    TensorType input = read.getTensor().getType();
    std::optional<int> d = densestDimension(input, facts, [](int) { return true; });
    if (!d || estimateElements(input, facts) <= largest ||
        !isa<BlockArgument>(read.getSubscripts()[*d]))
      continue;
    largest = estimateElements(input, facts);
    Value index = read.getSubscripts()[*d];
    column = llvm::is_contained(write.getSubscripts(), index) ? index : nullptr;
  }
  for (Value index : equation.getIndices()) {
    bool isKept = llvm::is_contained(write.getSubscripts(), index);
    if (index != column) {
      (isKept ? batch : walked).push_back(index);
      (isKept ? batchExtents : walkedExtents).push_back(extentOf(index));
    }
  }
}

Partition::Partition(const Scatter &scatter, const Schedule &schedule, const Context &context)
    : threads(schedule.warps * tile::lanesPerWarp),
      pointsPerTurn(threads / schedule.columns() * schedule.rows()) {
  constexpr int64_t bytesForCopies = 32 << 10;
  int64_t blocksPerSm = 1024 / threads, available = context.target.sharedBytesPerBlock;
  if (schedule.bins == Schedule::Bins::Shared) {
    plan::Expr bins = productOf(scatter.keyExtents);
    int64_t entry = storageBits(scatter.type) / 8, most = available / (entry * schedule.columns());
    auto wanted = static_cast<int64_t>(std::clamp(context.facts.estimate(bins), 1.0, 1e15));
    int64_t parts = llvm::divideCeil(wanted, most * schedule.blocks()) * schedule.blocks();
    capacity = std::min<int64_t>(llvm::alignTo(llvm::divideCeil(wanted, parts), 32), most);
    // Copies are cleared and added up, which must not take longer than the terms do.
    double terms = context.facts.estimate(productOf(scatter.walkedExtents));
    double copies = std::min({1.0 * bytesForCopies / entry, terms / 4, 32.0 * capacity}) / capacity;
    width = std::max<int64_t>(schedule.columns(), llvm::bit_floor(static_cast<uint64_t>(copies)));
    bytes = capacity * width * entry;
    slices = ceilDiv(bins, capacity * schedule.blocks());
    blocksPerSm = std::clamp<int64_t>(available / (bytes + 1024), 1, blocksPerSm);
  }
  columnTiles = scatter.column ? ceilDiv(extentOf(scatter.column), schedule.columns()) : 1;
  plan::Expr parts = productOf(scatter.batchExtents) * columnTiles * slices;
  // Large clusters cannot use every SM.
  int64_t resident = context.target.smCount * blocksPerSm / schedule.blocks();
  resident -= schedule.blocks() > 2 ? resident / 10 : 0;
  workers = min(ceilDiv(productOf(scatter.walkedExtents), pointsPerTurn * schedule.blocks()),
                max(floorDiv(resident, parts), 1));
  clusters = parts * workers;
}

ScatterForm::ScatterForm(ScatterOp op, Context &context)
    : context(context), scatter(op, context.facts) {
  keys = {"tile", "warps", "cluster", "bins", "chain"};
  report.form = "scatter";
  report.operations = estimatePoints(scatter.equation.getIndices(), context.facts);
  report.peakOperations = 32.0 * context.target.smCount * context.target.clockHertz;
}

std::vector<Schedule> ScatterForm::propose() const {
  double length = scatter.column ? estimatePoints(scatter.column, context.facts) : 1;
  int widest = llvm::PowerOf2Ceil(static_cast<int>(std::clamp(length, 1.0, 128.0)));
  std::vector<Schedule> proposed;
  for (int rows : {16, 8, 32, 2})
    for (int warps : {32, 16, 8})
      for (int columns = widest; columns >= std::min(widest, 32); columns /= 2) {
        Schedule schedule{.tile = {rows, columns, 0},
                          .warps = warps,
                          .dependent = context.target.hasDependentLaunch};
        bool isCut = context.facts.estimate(Partition(scatter, schedule, context).slices) > 1;
        for (int blocks = 1; blocks <= (isCut ? largestCluster() : 1); blocks *= 2) {
          proposed.push_back(schedule);
          proposed.back().cluster = {1, blocks};
        }
        schedule.bins = Schedule::Bins::Global;
        proposed.push_back(schedule);
      }
  return proposed;
}

std::optional<std::string> ScatterForm::reject(const Schedule &schedule) const {
  int threads = schedule.warps * tile::lanesPerWarp;
  bool isShared = schedule.bins == Schedule::Bins::Shared;
  if (!llvm::isPowerOf2_32(schedule.warps) || schedule.warps > 32)
    return "warps must be 1, 2, 4, 8, 16 or 32";
  if (schedule.depth() || !llvm::isPowerOf2_32(schedule.rows()) || schedule.rows() > 32 ||
      !llvm::isPowerOf2_32(schedule.columns()) ||
      schedule.columns() > (scatter.column ? threads : 1))
    return scatter.column ? "the tile must be powers of two, at most 32 by the block's threads"
                          : "the tile must be 1, 2, 4, 8, 16 or 32 by 1";
  if (schedule.cluster[0] != 1 || schedule.cluster[1] > (isShared ? largestCluster() : 1))
    return "only bins=shared on sm_90a or later can have a cluster, of at most 1x8";
  // On an H100, a block's own loop loses 64-bit minima and maxima that race with a remote atomic.
  if (schedule.blocks() > 1 && !scatter.isNative())
    return "a cluster can share only 32-bit integer sums, and 32-bit minima and maxima";
  return std::nullopt;
}

/// The rates of atomics are rough. They only have to put the kinds of schedule in order.
double ScatterForm::predictSeconds(const Schedule &schedule) const {
  constexpr double sectorsPerSecond = 6e10, instructionsPerTerm = 10;
  constexpr size_t mostLoads = 48;
  Partition partition(scatter, schedule, context);
  const Target &target = context.target;
  double blocks = context.facts.estimate(partition.clusters) * schedule.blocks();
  double slices = context.facts.estimate(partition.slices), terms = report.operations;
  double clocks = std::clamp<double>(blocks, 1, target.smCount) * target.clockHertz;
  double reading = report.bytes * std::max(slices / 2, 1.0) / target.memoryBytesPerSecond *
                   (schedule.rows() == 16 ? 1
                    : schedule.rows() > 2 ? 1.05
                                          : 1.3);
  double issuing = terms * slices * instructionsPerTerm / 64 / clocks;
  // A thread has all that its terms read in registers at once, and room for few.
  if (schedule.rows() * collect<ReadOp>(scatter.equation).size() > mostLoads)
    reading *= 2;
  if (schedule.bins == Schedule::Bins::Global)
    return launchSeconds + std::max(reading, issuing) +
           terms / std::min(schedule.columns(), 8) / sectorsPerSecond;
  double termsPerClock = (schedule.blocks() > 1 ? 0.5 : 8) / (scatter.isNative() ? 1 : 4);
  return launchSeconds + std::max({reading, issuing, terms / termsPerClock / clocks}) +
         blocks * partition.capacity * schedule.columns() / 8 / sectorsPerSecond;
}

std::unique_ptr<Form> findScatterForm(ScatterOp scatter, Context &context) {
  return std::make_unique<ScatterForm>(scatter, context);
}

} // namespace heddle::compiler
