// The form of scans. A block walks the scanned index a tile at a time, and carries the state.
//
// The schedule's tile is rows by steps, and then the steps that one thread takes. Where that is all
// of them, a thread simply runs the recurrence, and its neighbours take neighbouring rows. Where
// the steps lie side by side in memory, threads share them. A short reduction over the state, as in
// a state-space model, is a third axis, and gets the threads that are left.

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/Form.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;
using Digits = SmallVector<tile::Digit>;

namespace {

class ScanForm final : public Form {
public:
  ScanForm(EquationOp equation, Context &context);

  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  std::string bottleneck(const Schedule &) const override {
    return "each step takes more instructions, or waits longer for its loads, than its bytes can "
           "hide";
  }
  Mapping map(const Schedule &schedule) const override;

private:
  /// The threads along each axis.
  struct Threads {
    int steps, rows, inner;
  };

  double length(Value index) const {
    return index ? std::max(estimatePoints(index, facts), 1.0) : 1;
  }
  Threads divide(const Schedule &schedule) const;
  /// The elements of a value that one thread holds.
  double countHeld(const ValueSet &indices, const Schedule &schedule) const;

  EquationOp equation;
  const Target &target;
  Facts &facts;
  Value along, rows, inner;
  int innerWidth = 1;
  bool isContiguous = false;
  /// The elements of the contiguous index that are read as one.
  int run = 1;
  /// The indices that each operation varies with, and its instructions for an element.
  SmallVector<std::pair<ValueSet, double>> operations;
  /// The values in a step of the scans.
  int stepParts = 0;
};

} // namespace

ScanForm::ScanForm(EquationOp equation, Context &context)
    : equation(equation), target(context.target), facts(context.facts),
      along(collect<ScanOp>(equation).front().getAlong()) {
  Dependence dependence;
  for (auto loop : equation.getOps<ReduceOp>()) {
    inner = loop.getIndices().front();
    innerWidth = llvm::PowerOf2Ceil(length(inner));
    while (!facts.holds(atMost(extentOf(inner), innerWidth)) && innerWidth < 128)
      innerWidth *= 2;
  }
  // The largest access along the scan says which way memory runs.
  double most = -1;
  auto visit = [&](auto access) {
    TensorType type = access.getTensor().getType();
    ValueRange subscripts = access.getSubscripts();
    if (!dependence.of(subscripts).contains(along) || estimateBytes(type, facts) <= most)
      return;
    most = estimateBytes(type, facts);
    auto isRow = [&](int d) {
      return subscripts[d] != along && llvm::is_contained(equation.getIndices(), subscripts[d]);
    };
    std::optional<int> row = densestDimension(type, facts, isRow);
    int densest = *densestDimension(
        type, facts, [&](int d) { return isRow(d) || dependence.uses(subscripts[d], along); });
    rows = row ? subscripts[*row] : nullptr;
    isContiguous = densest != row;
    int bits = std::max(storageBits(dtypeOf(type.getElementType())), 8);
    run = type.getStride(densest) == 1 && areRowsAligned(access.getTensor(), densest, 16, facts)
              ? 128 / bits
              : 1;
  };
  llvm::for_each(collect<ReadOp>(equation), visit);
  llvm::for_each(collect<WriteOp>(equation), visit);

  equation.walk([&](Operation *op) {
    auto apply = dyn_cast<ApplyOp>(op);
    bool isSlow =
        apply && apply.getFunction() >= Function::Exp && apply.getFunction() <= Function::Erf;
    if (isa<ApplyOp, CastOp, ReadOp, WriteOp, ScanOp, AccumulateOp>(op))
      if (ValueSet indices = dependence.of(op->getOperands()); indices.contains(along)) {
        operations.emplace_back(indices, isSlow ? 4 : isa<ReadOp, WriteOp>(op) ? 2 : 1);
        report.operations += estimatePoints(indices.getArrayRef(), facts) * (isSlow ? 4 : 1);
      }
    if (auto scan = dyn_cast<ScanOp>(op))
      stepParts += 1 + 3 * bool(scan.getDecay()) + 2 * bool(scan.getRestart());
  });
  keys = {"tile", "warps", "chain", "evict"};
  report.form = "scan";
  report.peakOperations = 2.0 * 128 * target.smCount * target.scalarClockHertz;
}

ScanForm::Threads ScanForm::divide(const Schedule &schedule) const {
  int steps = schedule.columns() / schedule.depth();
  int left = schedule.warps * tile::lanesPerWarp / steps, across = std::min(left, schedule.rows());
  return {steps, across, std::min(left / across, innerWidth)};
}

double ScanForm::countHeld(const ValueSet &indices, const Schedule &schedule) const {
  Threads threads = divide(schedule);
  return double(schedule.depth()) * (indices.contains(rows) ? schedule.rows() / threads.rows : 1) *
         (indices.contains(inner) ? innerWidth / threads.inner : 1);
}

std::optional<std::string> ScanForm::reject(const Schedule &schedule) const {
  constexpr int mostHeld = 128;
  if (!llvm::isPowerOf2_32(schedule.warps) || schedule.warps > 16)
    return "warps must be 1, 2, 4, 8 or 16";
  if (!llvm::all_of(schedule.tile, llvm::isPowerOf2_32) || (!rows && schedule.rows() > 1))
    return concat("the tile needs three powers of two: ", rows ? "rows" : "1",
                  ", steps, and the steps of one thread");
  if (schedule.depth() > schedule.columns() ||
      schedule.columns() / schedule.depth() > schedule.warps * tile::lanesPerWarp)
    return "a thread takes at most the tile's steps, and the block's threads all of them";
  if (countHeld(ValueSet(llvm::from_range, std::array{rows, inner}), schedule) > mostHeld)
    return concat("a thread would hold more than ", mostHeld,
                  " elements; lower tile or raise warps");
  return std::nullopt;
}

std::vector<Schedule> ScanForm::propose() const {
  std::vector<Schedule> proposed;
  int mostRows = llvm::PowerOf2Ceil(std::min(length(rows), 1e6));
  for (int warps : {4, 8, 2})
    for (int own : {16, 8, 32, 4, 1})
      for (int sharing = 1; sharing <= warps * tile::lanesPerWarp; sharing *= 2)
        for (int perThread = 1; perThread <= (isContiguous ? 1 : run); perThread *= 2)
          for (int lanes = 1; lanes <= std::min(innerWidth, 8); lanes *= 2) {
            int across =
                std::clamp(warps * tile::lanesPerWarp / sharing / lanes * perThread, 1, mostRows);
            Schedule schedule{.tile = {across, sharing * own, own},
                              .warps = warps,
                              .dependent = target.hasDependentLaunch};
            if ((own == 1 ? sharing == 1 : sharing * own < 2 * std::max(length(along), 4.0)) &&
                !llvm::is_contained(proposed, schedule))
              proposed.push_back(schedule);
          }
  return proposed;
}

/// A block loads a tile, waits, and computes, so only other blocks keep memory busy meanwhile.
double ScanForm::predictSeconds(const Schedule &schedule) const {
  constexpr double latency = 0.7e-6, smBytesPerClock = 40;
  Threads threads = divide(schedule);
  double count = schedule.warps * tile::lanesPerWarp;
  double held = countHeld(ValueSet(llvm::from_range, std::array{rows, inner}), schedule);
  double instructions = 30;
  for (const auto &[indices, cost] : operations)
    instructions += cost * countHeld(indices, schedule);
  // Threads that share steps first join their own, and then exchange one for each run.
  double runs = held / (isContiguous ? std::min(run, schedule.depth()) : schedule.depth());
  if (threads.steps > 1)
    instructions += stepParts * (held + 3 * runs * llvm::Log2_32(threads.steps));
  instructions += 2 * held * threads.inner / innerWidth * llvm::Log2_32(threads.inner);

  double turns = std::ceil(length(along) / schedule.columns());
  double blocks = estimatePoints(equation->getRegion(0).getArguments(), facts) / length(along) /
                  length(rows) * std::ceil(length(rows) / schedule.rows());
  Resources block{count, 32 + held * (inner ? 1.6 : stepParts > 1 ? 2.5 : 1.2)};
  double spilling = block.registers > block.registerLimit(target) ? 2 : 1;
  double waves = std::max(blocks / (block.residentBlocks(target) * target.smCount), 1.0);
  double turn =
      latency + 0.1e-6 * (threads.steps > 1) + 1.5 * instructions / target.scalarClockHertz;
  turn += report.bytes / (blocks * turns) / smBytesPerClock / target.scalarClockHertz;
  double issuing = std::ceil(blocks / target.smCount) * count * turns * instructions /
                   (128 * target.scalarClockHertz);
  // In sixteen bytes: what neighbouring threads read together, and what each reads at once.
  double together =
      double(isContiguous ? std::min(threads.steps * run, schedule.columns()) : schedule.rows()) /
      std::max(run, 4);
  double alone = double(isContiguous ? schedule.depth() : schedule.rows() / threads.rows) / run;
  double moving =
      report.bytes / target.memoryBytesPerSecond * (1 + 1 / together) * (alone < 1 ? 1.05 : 1);
  return launchSeconds + spilling * std::hypot(moving, 0.8 * waves * turns * turn, issuing);
}

Mapping ScanForm::map(const Schedule &schedule) const {
  Threads threads = divide(schedule);
  int next = 1;
  auto take = [&](int count) { return tile::Digit{count, std::exchange(next, next * count)}; };
  // The warps along the scan come last, as `tile.scan` wants.
  int lanes = isContiguous ? std::min(threads.steps, tile::lanesPerWarp) : 1;
  int first = isContiguous ? std::min(run, schedule.depth()) : schedule.depth();
  Digits steps{{first}, take(lanes), {schedule.depth() / first}};
  Digits states{{innerWidth / threads.inner}, take(threads.inner)};
  Digits across{{schedule.rows() / threads.rows}, take(threads.rows)};
  if (int others = std::min(threads.steps / lanes, tile::lanesPerWarp / next); others > 1) {
    steps.push_back(take(others));
    lanes *= others;
  }
  steps.push_back(take(threads.steps / lanes));

  Tiling tiling;
  tiling.equation = equation;
  tiling.scanned = along;
  AxisNames names;
  for (auto [index, digits] : {std::pair(along, steps), {inner, states}, {rows, across}}) {
    llvm::erase_if(digits, [](tile::Digit digit) { return digit.radix == 1; });
    if (index)
      tiling.indices[index] = {
          .axis = names.make(index, tile::LayoutAttr::get(index.getContext(), digits).getSize()),
          .isWhole = index == inner,
          .digits = digits};
  }
  for (Value index : llvm::reverse(equation->getRegion(0).getArguments()))
    if (index != along)
      tiling.grid.insert(index == rows ? tiling.grid.begin() : tiling.grid.end(), index);
  return tiling;
}

std::unique_ptr<Form> findScanForm(RecurrenceOp recurrence, Context &context) {
  return std::make_unique<ScanForm>(cast<EquationOp>(recurrence.getBody()->front()), context);
}

} // namespace heddle::compiler
