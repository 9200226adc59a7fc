// The schedules of a sort, and their cost.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Cycle.h"
#include "compiler/mapping/Form.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// For one key and one digit; the clocks are those that a warp alone would take.
constexpr double instructionsPerKey = 55, clocksPerKey = 150, clocksPerPass = 1200;
constexpr double instructionsPerPair = 4;

class SortForm final : public Form {
public:
  SortForm(SortOp op, Context &context);

  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  std::string bottleneck(const Schedule &) const override {
    return sort.counted ? "each key is compared with all others of its row"
                        : "each digit takes the keys through shared memory";
  }
  double serialSeconds() const override {
    return (sort.counted ? clocksPerPass : latency(32)) / target.scalarClockHertz;
  }
  Mapping map(const Schedule &schedule) const override {
    return SortMapping{sort.order, sort.rows, itemsFor(schedule.warps), sort.counted};
  }

private:
  int itemsFor(int warps) const { return llvm::divideCeil(longest, warps * tile::lanesPerWarp); }
  double issuing(int warps) const {
    return sort.passes() * warps * (itemsFor(warps) + 1) * instructionsPerKey / 4;
  }
  double latency(int warps) const {
    return std::max(sort.passes() * (itemsFor(warps) * clocksPerKey + clocksPerPass + 20 * warps),
                    issuing(warps)) +
           clocksPerPass;
  }

  const Target &target;
  SortMapping sort;
  double blocks;
  /// No row is longer.
  int longest = SortMapping::digits;
};

} // namespace

SortForm::SortForm(SortOp op, Context &context)
    : target(context.target), sort{collect<OrderOp>(op).front()} {
  ValueRange indices = sort.equation().getIndices();
  sort.rows = productOf(llvm::map_to_vector(indices.drop_back(), extentOf));
  blocks = context.facts.estimate(sort.rows);
  while (longest < SortMapping::longestRow &&
         !context.facts.holds(atMost(extentOf(indices.back()), longest)))
    longest += std::min(longest, 1024);
  for (int width = 8; !sort.counted && width <= SortMapping::longestCounted; width *= 2)
    if (context.facts.holds(atMost(extentOf(indices.back()), width)))
      sort.counted = width;
  keys = {"warps", "chain"};
  report.form = "sort";
  report.operations =
      estimatePoints(indices, context.facts) *
      (sort.counted ? sort.counted * instructionsPerPair : sort.passes() * instructionsPerKey);
  report.peakOperations =
      operationsPerClock(DType::i32, target) * target.smCount * target.scalarClockHertz;
}

std::vector<Schedule> SortForm::propose() const {
  std::vector<Schedule> proposed;
  for (int warps : {8, 16, 32})
    if (warps * tile::lanesPerWarp <= longest)
      proposed.push_back({.warps = warps, .dependent = target.hasDependentLaunch});
  return proposed;
}

std::optional<std::string> SortForm::reject(const Schedule &schedule) const {
  constexpr int mostItems = 16;
  if (!llvm::is_contained({8, 16, 32}, schedule.warps))
    return "warps must be 8, 16 or 32";
  if (itemsFor(schedule.warps) > mostItems)
    return "a thread can hold at most 16 keys; raise warps";
  return std::nullopt;
}

double SortForm::predictSeconds(const Schedule &schedule) const {
  if (sort.counted)
    return launchSeconds + serialSeconds() + report.operations / report.peakOperations;
  double resident = itemsFor(schedule.warps) > 8 ? 24 / schedule.warps : 32 / schedule.warps;
  double waves = std::ceil(blocks / (target.smCount * resident));
  double clocks =
      std::max(waves * latency(schedule.warps), blocks * issuing(schedule.warps) / target.smCount);
  return launchSeconds +
         std::max(clocks / target.scalarClockHertz, report.bytes / target.memoryBytesPerSecond);
}

std::unique_ptr<Form> findSortForm(SortOp sort, Context &context) {
  return std::make_unique<SortForm>(sort, context);
}

} // namespace heddle::compiler
