// The form of a launch that works along rows, and sums down their columns meanwhile. A block walks
// its part of the rows, a tile at a time, and each thread keeps the totals of its own columns.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Instructions.h"
#include "compiler/mapping/Form.h"
#include "compiler/mapping/Resources.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;

namespace {

class TotalsForm final : public Form {
public:
  TotalsForm(LoopNest &nest, ReduceOp loop);

  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  std::string bottleneck(const Schedule &) const override {
    return "its totals leave registers for too few rows to keep memory busy";
  }
  Mapping map(const Schedule &schedule) const override;

private:
  Resources resourcesOf(const Schedule &schedule) const;

  EquationOp equation;
  ReduceOp loop;
  const Target &target;
  Facts &facts;
  Value rows, columns;
  /// The reductions along a row, for which a tile must hold all of it.
  SmallVector<ReduceOp> along;
  int vectorWidth = 1;
  /// The words that a thread holds for each of its points, and for each of its columns.
  double pointWords = 0, columnWords = 0;
  size_t operationCount = 0;
};

} // namespace

TotalsForm::TotalsForm(LoopNest &nest, ReduceOp loop)
    : equation(nest.equation), loop(loop), target(nest.target), facts(nest.facts),
      rows(loop.getIndices().front()), columns(equation.getIndices().back()),
      along(loop.getOps<ReduceOp>()), columnWords(loop.getNumResults()) {
  DenseSet<Value> tensors;
  equation.walk([&](Operation *op) {
    auto isAcross = [&](Value index) { return extentOf(index) == extentOf(columns); };
    if (op->getNumResults() != 1 || llvm::none_of(nest.dependence.of(op->getResult(0)), isAcross))
      return;
    operationCount += instructionsOf(op);
    auto read = dyn_cast<ReadOp>(op);
    if (!read || !tensors.insert(read.getTensor()).second)
      return;
    vectorWidth = std::max(vectorWidth, 128 / std::max(storageBits(dtypeOf(read)), 16));
    nest.dependence.uses(read, rows) ? pointWords += along.empty() ? 1 : 1.25 : ++columnWords;
  });
  keys = {"tile", "warps", "chain", "evict"};
  report.form = "totals";
  report.operations = nest.pointsOf({rows, columns}) * operationCount;
  report.peakOperations = 2.0 * 128 * target.smCount * target.scalarClockHertz;
}

Resources TotalsForm::resourcesOf(const Schedule &schedule) const {
  int threads = schedule.warps * tile::lanesPerWarp;
  double sharing = std::gcd(threads, llvm::divideCeil(schedule.columns(), vectorWidth));
  double points = std::max(1.0 * schedule.rows(), threads / sharing) * schedule.columns() / threads;
  return {1.0 * threads, 32 + points * pointWords + schedule.columns() / sharing * columnWords,
          4 * loop->getNumResults() * schedule.columns() * (threads / sharing - 1) * 2};
}

std::vector<Schedule> TotalsForm::propose() const {
  constexpr int widestShare = 2048;
  auto length = static_cast<int64_t>(std::max(estimatePoints(columns, facts), 1.0));
  if (along.empty())
    length = llvm::divideCeil(length, llvm::divideCeil(length, widestShare));
  std::vector<Schedule> proposed;
  for (int warps : {8, 4, 16})
    for (int sharing = 8; sharing <= warps * tile::lanesPerWarp; sharing *= 2)
      for (int repeats : {1, 2, 4, 8}) {
        Schedule schedule{.tile = {repeats * warps * tile::lanesPerWarp / sharing,
                                   static_cast<int>(std::min<int64_t>(
                                       llvm::alignTo(length, sharing * vectorWidth), 1 << 20)),
                                   0},
                          .warps = warps,
                          .dependent = target.hasDependentLaunch};
        if (!llvm::is_contained(proposed, schedule))
          proposed.push_back(schedule);
      }
  return proposed;
}

std::optional<std::string> TotalsForm::reject(const Schedule &schedule) const {
  if (!llvm::isPowerOf2_32(schedule.warps) || schedule.warps > 32)
    return "warps must be 1, 2, 4, 8, 16 or 32";
  if (schedule.depth() || !llvm::isPowerOf2_32(schedule.rows()))
    return "the tile must be a power of two by a number";
  if (!along.empty() && schedule.columns() < estimatePoints(columns, facts))
    return "the tile must hold whole rows";
  if (auto chunk = ReduceOp(loop).getChunk(); chunk && chunk->knownDivisor() % schedule.rows())
    return "the tile's rows must divide a part of the split reduction";
  Resources block = resourcesOf(schedule);
  if (block.registers > block.registerLimit(target) ||
      block.sharedBytes > target.sharedBytesPerBlock / 2.0)
    return "its rows and their totals do not fit; lower tile or change warps";
  return std::nullopt;
}

/// A block waits for each step's loads, so only the other blocks of its SM keep memory busy.
double TotalsForm::predictSeconds(const Schedule &schedule) const {
  constexpr double latency = 0.8e-6, synchronising = 0.25e-6;
  Resources block = resourcesOf(schedule);
  double length = estimatePoints(columns, facts);
  double blocks = estimatePoints(equation->getRegion(0).getArguments(), facts) / length *
                  std::ceil(length / schedule.columns());
  double steps = std::ceil(estimateSteps(rows, facts) / schedule.rows());
  double instructions = 1.0 * schedule.rows() * schedule.columns() * operationCount +
                        block.threads * (30 + 20.0 * along.size());
  double issuing = instructions / (128 * target.clockHertz);
  double lifetime = (steps + 2) * (latency + synchronising * along.size()) + steps * issuing;
  double waves = std::ceil(blocks / (block.residentBlocks(target) * target.smCount));
  // Loads do not overlap the barriers of a short step, nor the arithmetic of one that takes nearly
  // all registers.
  double points = schedule.rows() * schedule.columns() / block.threads;
  double crowding = (1 + 2.0 * along.size() / points) * (block.registers > 200 ? 1.25 : 1);
  return launchSeconds +
         crowding * std::hypot(report.bytes / target.memoryBytesPerSecond, 0.6 * waves * lifetime,
                               0.6 * std::ceil(blocks / target.smCount) * steps * issuing) +
         std::max(0.4 * lifetime - report.bytes / target.memoryBytesPerSecond, 0.0);
}

Mapping TotalsForm::map(const Schedule &schedule) const {
  Tiling tiling;
  tiling.equation = equation;
  AxisNames names;
  tiling.indices[rows] = {names.make(rows, schedule.rows())};
  tiling.indices[columns] = {.axis = names.make(columns, schedule.columns()),
                             .isWhole = !along.empty() &&
                                        facts.holds(atMost(extentOf(columns), schedule.columns()))};
  for (ReduceOp each : along)
    tiling.indices[each.getIndices().front()] = tiling.indices.lookup(columns);
  llvm::append_range(tiling.grid, llvm::reverse(equation->getRegion(0).getArguments()));
  return tiling;
}

std::unique_ptr<Form> findTotalsForm(LoopNest &nest) {
  for (auto loop : nest.equation.getOps<ReduceOp>())
    if (!loop.getOps<WriteOp>().empty() && loop.getOps<AcrossOp>().empty())
      return std::make_unique<TotalsForm>(nest, loop);
  return nullptr;
}

} // namespace heddle::compiler
