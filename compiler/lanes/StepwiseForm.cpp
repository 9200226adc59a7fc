// The form that takes any recurrence. Its steps run in order, and the points of one step in
// parallel. A parallel dimension is private if no read leaves its place in it, and else shared.
//
//                 a block holds                                  between steps
//   persistent    `rows` private points, and `columns` threads   a barrier; or nothing, with the
//                 that divide the shared points of each          latest values in registers
//   otherwise     `rows * columns` points of one step            a new launch

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Cycle.h"
#include "compiler/lanes/LaneBuilder.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// The latest values of each member along the innermost sweep, the current one first.
using History = SmallVector<Scalars>;

class StepwiseForm final : public Form {
public:
  StepwiseForm(RecurrenceOp recurrence, Context &context);

  std::span<const std::string_view> keys() const override {
    static constexpr std::string_view all[] = {"tile", "persistent", "chain"};
    return all;
  }
  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  std::string bottleneck(const Schedule &) const override {
    return concat("its ", std::llround(estimate(cycle.sweeps)), " steps run one after another");
  }
  bool build(const Schedule &schedule, StringRef name) const override;

private:
  /// A point of the recurrence while its code is built.
  struct Place {
    Scalars indices;
    Value isValid;
  };

  SmallVector<plan::Expr> extentsOf(ArrayRef<int> dimensions) const {
    return llvm::map_to_vector(dimensions, [&](int d) { return cycle.extents[d]; });
  }
  plan::Expr pointsOf(ArrayRef<int> dimensions) const { return productOf(extentsOf(dimensions)); }
  double estimate(ArrayRef<int> dimensions) const {
    return context.facts.estimate(pointsOf(dimensions));
  }
  std::optional<int64_t> ageOf(ReadOp read) const;
  void locate(LaneBuilder &b, Place &place, Value number, ArrayRef<int> dimensions) const;
  Scalars inRing(LaneBuilder &b, int member, Scalars subscripts) const;
  SmallVector<plan::Expr> shapeOf(int member) const;
  void store(LaneBuilder &b, const Place &place, int member, Value value) const;
  void evaluate(LaneBuilder &b, const Place &place, History &history, llvm::iota_range<int> members,
                bool stores) const;
  void compute(LaneBuilder &b, const Place &place, History &history, bool stores) const;
  void buildScan(LaneBuilder &b, Place place) const;
  void buildSweeps(LaneBuilder &b, Place &place, size_t depth, const Schedule &schedule) const;

  Context &context;
  Cycle cycle;
  SmallVector<int> privates, shared;
  double operationsPerPoint = 0;
};

} // namespace

StepwiseForm::StepwiseForm(RecurrenceOp recurrence, Context &context)
    : context(context), cycle(recurrence) {
  for (int d : cycle.parallel)
    (cycle.isPrivate(d) ? privates : shared).push_back(d);
  recurrence.walk([&](Operation *op) {
    double times = isa<ApplyOp, ReadOp, AccumulateOp>(op);
    for (auto loop = op->getParentOfType<ReduceOp>(); loop;
         loop = loop->getParentOfType<ReduceOp>())
      times *= estimatePoints(loop.getIndices(), context.facts);
    operationsPerPoint += times;
  });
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
  constexpr double launch = 2.5e-6, loadClocks = 400, clocksPerOperation = 10;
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

/// How long ago its own thread made what a read wants, if that is a few steps.
std::optional<int64_t> StepwiseForm::ageOf(ReadOp read) const {
  if (cycle.isLong() && !cycle.staysInPart(read))
    return std::nullopt;
  int64_t oldest = cycle.isLong() ? 0 : 8;
  int innermost = cycle.sweeps.back();
  for (int d : llvm::seq(cycle.rank()))
    if (d != innermost && cycle.stepsBack(read, d) != 0)
      return std::nullopt;
  std::optional<int64_t> age = cycle.stepsBack(read, innermost);
  return age && 0 <= *age && *age <= oldest ? age : std::nullopt;
}

void StepwiseForm::locate(LaneBuilder &b, Place &place, Value number,
                          ArrayRef<int> dimensions) const {
  for (auto [d, digit] : llvm::zip(dimensions, b.digitsOf(number, extentsOf(dimensions))))
    place.indices[d] = cycle.isDescending(d) ? b.sub(b.size(cycle.extents[d] - 1), digit) : digit;
}

SmallVector<plan::Expr> StepwiseForm::shapeOf(int member) const {
  return llvm::map_to_vector(EquationOp(cycle.members[member]).getIndices(), extentOf);
}

Scalars StepwiseForm::inRing(LaneBuilder &b, int member, Scalars subscripts) const {
  int d = cycle.sweeps.front();
  if (plan::Expr ring = tensorTypeOf(cycle.tensorOf(member)).getSize(d); ring != shapeOf(member)[d])
    subscripts[d] = b.remainder(subscripts[d], b.size(ring, dtypeOf(subscripts[d])));
  return subscripts;
}

void StepwiseForm::store(LaneBuilder &b, const Place &place, int member, Value value) const {
  b.store(value, cycle.tensorOf(member), inRing(b, member, place.indices),
          b.both(place.isValid, b.isInside(place.indices, shapeOf(member))));
}

void StepwiseForm::evaluate(LaneBuilder &b, const Place &place, History &history,
                            llvm::iota_range<int> members, bool stores) const {
  PointEmitter point(b, [&](PointEmitter &at, Value value) -> Value {
    auto read = value.getDefiningOp<ReadOp>();
    std::optional<int> member = read ? cycle.memberOf(read.getTensor()) : std::nullopt;
    if (!member)
      return nullptr;
    if (std::optional<int64_t> age = ageOf(read); age && *age < std::ssize(history[*member]))
      return history[*member][*age];
    Scalars subscripts = at[ValueRange(read.getSubscripts())];
    return b.load(read.getTensor(), inRing(b, *member, subscripts),
                  b.isInside(subscripts, shapeOf(*member)))[0];
  });
  for (int member : members) {
    EquationOp equation = cycle.members[member];
    for (auto [index, position] : llvm::zip(equation.getIndices(), place.indices))
      point.bind(index, position);
    Value value = point[Value(soleWriteOf(equation).getValue())];
    if (stores)
      store(b, place, member, value);
    if (shapeOf(member) != cycle.extents)
      value = b.select(b.isInside(place.indices, shapeOf(member)), value, b.like(value, 0));
    history[member].front() = value;
  }
}

/// Puts the value of each member in front of its history.
void StepwiseForm::compute(LaneBuilder &b, const Place &place, History &history,
                           bool stores) const {
  for (Scalars &values : history)
    values.insert(values.begin(), Value());
  int count = cycle.members.size();
  if (!cycle.isLong())
    return evaluate(b, place, history, llvm::seq(count), stores);
  // A part stores last, so that its loads are in flight together.
  for (int first = 0; first < count; first += Cycle::membersPerPart)
    b.outline([&] {
      auto part = llvm::seq(first, std::min(first + Cycle::membersPerPart, count));
      evaluate(b, place, history, part, /*stores=*/false);
      for (int member : part)
        store(b, place, member, history[member].front());
    });
}

/// The innermost sweep of a thread that needs no other. If it reads the members from registers
/// alone, it takes several steps before it stores them, so that their loads are in flight together.
void StepwiseForm::buildScan(LaneBuilder &b, Place place) const {
  constexpr double mostUnrolled = 64;
  int d = cycle.sweeps.back(), count = cycle.members.size();
  SmallVector<int64_t> kept(count);
  bool isInRegisters = !cycle.isLong();
  for (ReadOp read : cycle.reads) {
    int64_t &length = kept[*cycle.memberOf(read.getTensor())];
    length = std::max(length, ageOf(read).value_or(0));
    isInRegisters &= ageOf(read).has_value();
  }
  int steps = isInRegisters && operationsPerPoint <= mostUnrolled ? 8 : 1;
  Scalars initial;
  for (int member : llvm::seq(count))
    initial.append(kept[member], b.like(soleWriteOf(cycle.members[member]).getValue(), 0));

  auto body = [&](Value turn, ValueRange carried) {
    History history;
    for (int64_t length : kept) {
      history.emplace_back(carried.take_front(length));
      carried = carried.drop_front(length);
    }
    SmallVector<Place> places;
    for (int step : llvm::seq(steps)) {
      locate(b, place, b.add(b.mul(turn, steps), b.size(step)), d);
      places.push_back(place);
      compute(b, place, history, /*stores=*/steps == 1);
    }
    Scalars next;
    for (int member : llvm::seq(count)) {
      for (int step = 0; steps > 1 && step < steps; ++step)
        store(b, places[step], member, history[member][steps - 1 - step]);
      llvm::append_range(next, ArrayRef(history[member]).take_front(kept[member]));
    }
    return next;
  };
  b.loop(b.size(0), b.size(ceilDiv(cycle.extents[d], steps)), b.size(1), initial, body);
}

void StepwiseForm::buildSweeps(LaneBuilder &b, Place &place, size_t depth,
                               const Schedule &schedule) const {
  if (shared.empty() && depth + 1 == cycle.sweeps.size())
    return buildScan(b, place);
  if (depth < cycle.sweeps.size()) {
    int d = cycle.sweeps[depth];
    return b.forEach(b.size(0), b.size(cycle.extents[d]), b.size(1), [&](Value step) {
      locate(b, place, step, d);
      buildSweeps(b, place, depth + 1, schedule);
    });
  }
  DType counter = b.counterFor(pointsOf(shared));
  Value first = b.convert(b.remainder(b.threadId(), b.size(schedule.columns())), counter);
  b.forEach(first, b.size(pointsOf(shared), counter), b.size(schedule.columns(), counter),
            [&](Value number) {
              locate(b, place, number, shared);
              History history(cycle.members.size());
              compute(b, place, history, /*stores=*/true);
            });
  b.barrier(schedule.columns() > tile::lanesPerWarp ? lane::Scope::Block : lane::Scope::Warp);
}

bool StepwiseForm::build(const Schedule &schedule, StringRef name) const {
  int threads = schedule.rows() * schedule.columns();
  int perBlock = schedule.persistent ? schedule.rows() : threads;
  ArrayRef<int> spread = schedule.persistent ? privates : cycle.parallel;
  LaneBuilder b(cycle.op, context, name, ceilDiv(pointsOf(spread), perBlock), threads, 1,
                schedule.dependent);
  DType counter = b.counterFor(pointsOf(spread));
  Value number = b.add(b.mul(b.convert(b.identity(tile::Identity::Cluster), counter), perBlock),
                       b.convert(b.quotient(b.threadId(), b.size(threads / perBlock)), counter));
  Place place{Scalars(cycle.rank()), b.isInRange(number, pointsOf(spread))};
  locate(b, place, number, spread);
  if (schedule.persistent) {
    buildSweeps(b, place, 0, schedule);
  } else {
    locate(b, place, lane::LaunchIdOp::create(b, b.getI64Type(), pointsOf(cycle.sweeps)),
           cycle.sweeps);
    History history(cycle.members.size());
    compute(b, place, history, /*stores=*/true);
  }
  b.finish();
  return true;
}

std::unique_ptr<Form> findStepwiseForm(RecurrenceOp recurrence, Context &context) {
  return std::make_unique<StepwiseForm>(recurrence, context);
}

} // namespace heddle::compiler
