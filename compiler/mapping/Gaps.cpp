// Each cause is priced by itself: its seconds are what the launch would gain if only it were cured.

#include "compiler/mapping/Gaps.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Bounds.h"
#include "compiler/analysis/Density.h"
#include "compiler/equations/Terms.h"
#include "runtime/plan/Message.h"

#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

Cause causeAt(Location location, std::string kind, std::string message, double seconds) {
  Cause cause{.kind = std::move(kind), .message = std::move(message), .seconds = seconds};
  if (auto place = location->findInstanceOf<mlir::FileLineColLoc>()) {
    cause.file = place.getFilename().str();
    cause.line = place.getLine();
    cause.column = place.getColumn();
  }
  return cause;
}

/// The conditions without which a term counts for nothing.
static ValueSet conditionsOf(AccumulateOp accumulator) {
  ValueSet conditions = conjunctsOf(accumulator.getWhere());
  Number neutral = neutralOf(accumulator.getCombiner(), dtypeOf(accumulator.getNow()));
  for (Value term : accumulator.getTerms())
    conditions.insert_range(
        peelMasks(term, std::get<double>(convert(neutral, DType::f64))).conditions);
  return conditions;
}

//===- Narrow products off the tensor cores ---------------------------------------------------===//

namespace {

/// A sum that tensor cores could do, if its data lay otherwise.
struct NarrowSum {
  AccumulateOp op;
  double tensorSeconds = 0;
  size_t factors = 0;
};

} // namespace

static void collectFactors(Value value, Operation *loop, SmallVector<Value> &factors) {
  constexpr size_t mostFactors = 16;
  value = narrowest(peelMasks(narrowest(value), 0).value);
  if (!isDefinedIn(value, loop))
    return;
  ApplyOp product = matchApply(value, Function::Mul);
  if (!product || factors.size() > mostFactors)
    return factors.push_back(value);
  for (Value input : product.getInputs())
    collectFactors(input, loop, factors);
}

/// The indices that a factor varies with, other than through data that only picks among its rows.
static ValueSet ownIndicesOf(Value factor, Operation *work) {
  DenseSet<Operation *> picking;
  for (Operation *op : coneOf(factor, work))
    if (auto read = dyn_cast<ReadOp>(op))
      picking.insert_range(coneOf(read.getSubscripts(), work));
  auto picks = [&](Value value) {
    return value.getDefiningOp<ReadOp>() && picking.contains(value.getDefiningOp());
  };
  ValueSet indices;
  for (Operation *op : coneOf(factor, work, picks))
    for (Value input : inputsOf(op))
      if (isa<BlockArgument>(input))
        indices.insert(input);
  return indices;
}

static SmallVector<NarrowSum> findNarrowSums(MappedLaunch &launch) {
  constexpr double leastReuse = 16;
  const Facts &facts = launch.context.facts;
  const Target &target = launch.context.target;
  SmallVector<NarrowSum> sums;
  if (launch.nest && launch.nest->refusal && launch.nest->refusal->costsNothing)
    return sums;
  Dependence dependence;
  for (AccumulateOp sum : collect<AccumulateOp>(launch.op)) {
    bool isOnTensorCores = launch.form->report.form == "product" && sum.isProduct() &&
                           usesTensorCores(dtypeOf(sum.getTerms().front()));
    if (sum.getCombiner() != Combiner::Sum || isOnTensorCores)
      continue;
    SmallVector<Value> factors;
    for (Value term : sum.getTerms())
      collectFactors(term, sum->getParentOp(), factors);
    auto narrow = llvm::filter_to_vector(factors, [](Value factor) {
      return storageBits(dtypeOf(factor)) <= (isFloat(dtypeOf(factor)) ? 16 : 8);
    });
    auto isReusedBy = [&](Value factor, Value other) {
      ValueSet own =
          llvm::set_difference(ownIndicesOf(other, launch.op), ownIndicesOf(factor, launch.op));
      own.remove_if([&](Value index) { return isDefinedIn(index, sum->getParentOp()); });
      return estimatePoints(own.getArrayRef(), facts) >= leastReuse;
    };
    if (llvm::none_of(narrow, [&](Value a) {
          return llvm::any_of(narrow,
                              [&](Value b) { return isReusedBy(a, b) && isReusedBy(b, a); });
        }))
      continue;
    double operations = 2 * estimatePoints(dependence.of(sum.getTerms()).getArrayRef(), facts) *
                        estimateDensity(conditionsOf(sum), facts);
    double peak = operationsPerClock(DType::f16, target) * target.smCount * target.clockHertz;
    sums.push_back({sum, operations / peak, factors.size()});
  }
  return sums;
}

double leastSecondsOf(MappedLaunch &launch) {
  const LaunchReport &report = launch.form->report;
  SmallVector<NarrowSum> sums = findNarrowSums(launch);
  double computing = sums.empty() ? report.operations / report.peakOperations : 0;
  for (const NarrowSum &sum : sums)
    computing += sum.tensorSeconds;
  return std::max(computing, report.bytes / launch.context.target.memoryBytesPerSecond);
}

static std::string whyOffTensorCores(MappedLaunch &launch, NarrowSum sum) {
  if (!launch.nest)
    return "it is part of a recurrence or a scatter, whose threads work alone";
  LoopNest &nest = *launch.nest;
  if (launch.form->report.form == "product")
    return sum.factors > 2
               ? "two of its factors multiply to a wider type; round their product with "
                 "a cast, or move one out of the sum"
               : "no narrow type that they multiply holds both factors";
  if (sum.op.isProduct() && nest.refusal)
    return nest.refusal->reason;
  if (llvm::any_of(collect<ReadOp>(sum.op->getParentOp()),
                   [&](ReadOp read) { return nest.isGather(read); }))
    return "data chooses an operand for each row";
  return conditionsOf(sum.op).empty() ? "its factors do not fall into rows and columns"
                                      : "its condition ties the summed index to rows and columns";
}

//===- Masked terms ---------------------------------------------------------------------------===//

/// Whether the generator will turn a condition into the ends of a reduction's loop.
static bool boundsLoop(Value condition, ReduceOp loop, const Tiling &tiling) {
  if (tiling.unrolled.contains(loop.getIndices().front()))
    return false;
  Value index = loop.getIndices().back();
  for (Value own : loop.getIndices())
    if (tiling.indices.contains(own) && !tiling.indices.at(own).isInner)
      index = own;
  Dependence dependence;
  Block scratch;
  Builder b(loop.getLoc(), loop.getContext());
  b.setInsertionPointToStart(&scratch);
  auto intervalOf = [&](Value value) -> std::optional<Interval> {
    auto isTiled = [&](Value other) { return tiling.indices.contains(other); };
    if (isDefinedIn(value, loop) || (!isa<BlockArgument>(value) && !matchClamp(value) &&
                                     llvm::any_of(dependence.of(value), isTiled)))
      return std::nullopt;
    return Interval{b.size(0, DType::i64), b.size(0, DType::i64)};
  };
  // Either of two conditions spares steps their masks, and skips none unless a table does.
  ApplyOp either = matchApply(condition, Function::Or);
  return (!either || readsData(either.getInputs()[0])) &&
         buildBounds(b, condition, index, intervalOf).has_value();
}

/// The conditions under which a write takes what a reduction gives, and not a constant.
static ValueSet conditionsOnResult(ReduceOp loop) {
  std::optional<ValueSet> common;
  for (auto write : cast<EquationOp>(loop->getParentOp()).getOps<WriteOp>()) {
    if (!llvm::is_contained(coneOf(write.getValue(), write->getParentOp()), loop))
      continue;
    Value value = write.getValue();
    while (auto conversion = value.getDefiningOp<CastOp>())
      value = conversion.getInput();
    ApplyOp choice = matchApply(value, Function::Select);
    auto needsLoop = [&](Value input) {
      return llvm::is_contained(coneOf(input, write->getParentOp()), loop);
    };
    ValueSet own = choice && !needsLoop(choice.getInputs()[0]) && !needsLoop(choice.getInputs()[2])
                       ? conjunctsOf(choice.getInputs()[0])
                       : ValueSet();
    common = common ? llvm::set_intersection(*common, own) : own;
  }
  return common.value_or(ValueSet());
}

static void findMaskedTerms(MappedLaunch &launch, const Tiling &tiling, double seconds,
                            double floor, std::vector<Gap> &gaps) {
  constexpr double worthSaying = 10e-6;
  LoopNest &nest = *launch.nest;
  auto loops = llvm::to_vector(nest.equation.getOps<ReduceOp>());
  for (ReduceOp loop : loops) {
    std::optional<ValueSet> all, promised;
    for (auto accumulator : loop.getOps<AccumulateOp>()) {
      ValueSet own = conditionsOf(accumulator), where = conjunctsOf(accumulator.getWhere());
      all = all ? llvm::set_intersection(*all, own) : own;
      promised = promised ? llvm::set_intersection(*promised, where) : where;
    }
    all->insert_range(conditionsOnResult(loop));
    ValueSet bounds = *promised;
    bounds.remove_if([&](Value condition) { return !boundsLoop(condition, loop, tiling); });
    ValueSet others = llvm::set_difference(*all, bounds);
    if (others.empty())
      continue;

    double kept = estimateDensity(*all, nest.facts) / estimateDensity(bounds, nest.facts);
    std::string message = concat("this condition bounds no loop, so the reduction over '",
                                 nameOfIndex(loop.getIndices().back()).str(), "' computes ");
    auto *culprit = llvm::min_element(others, [&](Value a, Value b) {
      auto densityOf = [&](Value one) { return estimateDensity(conjunctsOf(one), nest.facts); };
      return densityOf(a) < densityOf(b);
    });
    if (Operation *at = culprit->getDefiningOp(); kept < 0.9)
      gaps.push_back(
          {at, "masked-terms",
           concat(message, std::lround(100 * (1 - kept)), "% of its terms only to mask them"),
           std::min(seconds * (1 - kept), seconds - floor) / loops.size()});
    else if (auto *unknown = llvm::find_if(others, readsData);
             unknown != others.end() && seconds >= worthSaying)
      gaps.push_back({unknown->getDefiningOp(), "unbounded-where",
                      message + "even the terms that it masks; a `where` bounds a loop if it "
                                "compares the index with a sum of indices, sizes and data"});
  }
}

//===- All of them ----------------------------------------------------------------------------===//

std::vector<Gap> findGaps(MappedLaunch &launch, const Schedule &schedule, double seconds,
                          double blocks, int threads) {
  constexpr double busyThreadsPerSm = 128, largeGap = 1.5;
  const Target &target = launch.context.target;
  const LaunchReport &report = launch.form->report;
  // Nothing could make the work itself take less than this.
  double floor = leastSecondsOf(launch), work = std::max(seconds - launchSeconds, floor);
  std::vector<Gap> gaps;
  if (SmallVector<NarrowSum> sums = findNarrowSums(launch); !sums.empty())
    gaps.push_back({sums.back().op, "tensor-cores",
                    "this product of narrow values does not use the tensor cores, since " +
                        whyOffTensorCores(launch, sums.back()),
                    work - floor});
  if (launch.nest)
    findMaskedTerms(launch, std::get<Tiling>(launch.form->map(schedule)), work, floor, gaps);

  double busy = blocks * std::min(threads / busyThreadsPerSm, 1.0) / target.smCount;
  if (blocks > 0 && busy < 0.5)
    gaps.push_back(
        {launch.op, "threads",
         concat("its ", std::llround(blocks * threads), " threads in ", std::llround(blocks),
                blocks == 1 ? " block" : " blocks", " are too few for ", target.smCount, " SMs"),
         std::min(work * (1 - busy), work - std::max(floor, launch.form->serialSeconds()))});

  double explained = 0;
  for (const Gap &gap : gaps)
    explained = std::max(explained, gap.seconds);
  if (report.form == "plain")
    gaps.push_back({launch.op, "plain",
                    "only the plain form fits, since " + launch.form->bottleneck(schedule),
                    work - floor});
  else if (seconds - explained > largeGap * (floor + launchSeconds))
    gaps.push_back(
        {launch.op, "form", launch.form->bottleneck(schedule), work - explained - floor});
  // Only a condition on data has a price that is unknown.
  llvm::erase_if(gaps, [](const Gap &gap) {
    return gap.seconds <= 0 && gap.kind != "unbounded-where" && gap.kind != "plain";
  });
  return gaps;
}

} // namespace heddle::compiler
