#include "compiler/planning/Estimator.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/Gaps.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;

Estimate Estimator::estimate(Operation *work, PassFunction after, Change change, int number) {
  std::tuple key(Footprint(work, context.facts).key, after, number);
  if (auto found = known.find(key); found != known.end())
    return found->second;

  // What a trial assumes must not become a guard of the real thing.
  Context trial{context.target, context.options, context.facts.afresh(), this};
  mlir::OwningOpRef<KernelOp> kernel = isolate(work);
  Estimate total;
  auto countBytes = [&] {
    return llvm::sum_of(llvm::map_range(kernel->getOps<TensorOp>(),
                                        [&](TensorOp tensor) {
                                          return estimateBytes(tensor.getType(), trial.facts);
                                        }),
                        0.0);
  };
  double ownBytes = countBytes();
  try {
    if (change)
      change(&kernel->getBody()->back(), number, trial);
    for (PassFunction pass : llvm::make_range(std::next(llvm::find(passes, after)), passes.end()))
      pass(*kernel, trial);
    total.excessBytes = std::max(countBytes() - 2 * ownBytes, 0.0);
    for (auto launch : kernel->getOps<LaunchOp>()) {
      MappedLaunch &mapped = mapper.map(launch, Footprint(launch, trial.facts), trial).mapped;
      double least = leastSecondsOf(mapped);
      // The alternatives for one equation of a step are all made equally often.
      double times =
          isa<RecurrenceOp>(work) ? trial.facts.estimate(launch.getRepeats().value_or(1)) : 1;
      total.seconds += times * std::max(mapped.ranked.front().seconds, launchSeconds + least);
      total.leastSeconds += times * least;
      total.isRefused |= mapped.form->report.form == "plain" ||
                         (mapped.form->report.form != "product" && mapped.nest &&
                          mapped.nest->refusal && !mapped.nest->refusal->costsNothing);
    }
  } catch (const Error &) {
    total = {.seconds = std::numeric_limits<double>::infinity(), .isRefused = true};
  }
  return known[key] = total;
}

int Estimator::choose(Operation *work, PassFunction after, ArrayRef<int> numbers, Change change) {
  if (numbers.size() == 1)
    return numbers.front();
  // Room is dear too, so a huge copy counts twice.
  auto secondsOf = [&](int number) {
    Estimate each = estimate(work, after, change, number);
    return each.seconds + 2 * each.excessBytes / context.target.memoryBytesPerSecond;
  };
  int best = std::ranges::min(numbers, {}, secondsOf);
  return isClearlyFaster(secondsOf(best), secondsOf(numbers.front())) ? best : numbers.front();
}

} // namespace heddle::compiler
