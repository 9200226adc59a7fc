// The schedules of a recurrence that runs step by step, and their cost.

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/Form.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;

namespace {

constexpr double launch = 2.5e-6, loadClocks = 400, clocksPerOperation = 10;

class StepwiseForm final : public Form, StepwiseMapping {
public:
  StepwiseForm(RecurrenceOp recurrence, Context &context);

  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  std::string bottleneck(const Schedule &) const override {
    return concat("its ", std::llround(estimate(cycle.sweeps)), " steps run one after another");
  }
  double serialSeconds() const override;
  Mapping map(const Schedule &) const override { return StepwiseMapping(*this); }

private:
  double estimate(ArrayRef<int> dimensions) const {
    return context.facts.estimate(pointsOf(dimensions));
  }

  Context &context;
};

} // namespace

StepwiseForm::StepwiseForm(RecurrenceOp recurrence, Context &context)
    : StepwiseMapping{Cycle(recurrence)}, context(context) {
  for (int d : cycle.parallel)
    (cycle.isPrivate(d) ? privates : shared).push_back(d);
  recurrence.walk([&](Operation *op) {
    double times = isa<ApplyOp, ReadOp, AccumulateOp>(op);
    for (auto loop = op->getParentOfType<ReduceOp>(); loop;
         loop = loop->getParentOfType<ReduceOp>())
      times *= estimatePoints(loop.getIndices(), context.facts);
    operationsPerPoint += times;
  });
  keys = {"tile", "persistent", "chain"};
  report.form = "stepwise";
  report.operations = operationsPerPoint * estimate(cycle.parallel) * estimate(cycle.sweeps);
  report.peakOperations = 128.0 * context.target.smCount * context.target.clockHertz;
}

std::vector<Schedule> StepwiseForm::propose() const {
  std::vector<Schedule> proposed;
  for (int threads : {32, 64, 128, 256, 512, 1024})
    for (int columns = 1; columns <= (shared.empty() ? 1 : threads); columns *= 2)
      if (columns < 2 * std::max(estimate(shared), 1.0))
        proposed.push_back({.tile = {threads / columns, columns, 0}, .persistent = true});
  if (!shared.empty())
    for (int threads : {256, 128, 512})
      proposed.push_back({.tile = {1, threads, 0}, .dependent = context.target.hasDependentLaunch});
  return proposed;
}

std::optional<std::string> StepwiseForm::reject(const Schedule &schedule) const {
  int64_t threads = int64_t(schedule.rows()) * schedule.columns();
  if (schedule.depth() || !llvm::isPowerOf2_64(threads) || threads < 32 || threads > 1024)
    return "the tile must have 32, 64, 128, 256, 512 or 1024 points";
  if (schedule.persistent && shared.empty() && schedule.columns() > 1)
    return "no step reads across a parallel dimension, so the tile has 1 column";
  return std::nullopt;
}

/// A step takes the longer of one thread's chain of instructions and its SM's share of them all.
double StepwiseForm::predictSeconds(const Schedule &schedule) const {
  const Target &target = context.target;
  double threads = schedule.rows() * schedule.columns(), work = 3 * operationsPerPoint + 20;
  double blocks = std::ceil(schedule.persistent ? estimate(privates) / schedule.rows()
                                                : estimate(cycle.parallel) / threads);
  double turns = schedule.persistent ? std::ceil(estimate(shared) / schedule.columns()) : 1;
  double clocks = turns * (loadClocks + clocksPerOperation * operationsPerPoint +
                           std::ceil(blocks / target.smCount) * threads * work / 64);
  return launch +
         estimate(cycle.sweeps) * (clocks / target.clockHertz + (schedule.persistent ? 0 : launch));
}

/// Blocks that share a step meet at the end of a launch. Less than a warp of points has no excuse.
double StepwiseForm::serialSeconds() const {
  double chain = (loadClocks + clocksPerOperation * operationsPerPoint) / context.target.clockHertz;
  return estimate(cycle.parallel) < tile::lanesPerWarp
             ? 0
             : estimate(cycle.sweeps) * (chain + (shared.empty() ? 0 : launch));
}

std::unique_ptr<Form> findStepwiseForm(RecurrenceOp recurrence, Context &context) {
  return std::make_unique<StepwiseForm>(recurrence, context);
}

} // namespace heddle::compiler
