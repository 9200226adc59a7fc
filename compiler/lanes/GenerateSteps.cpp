// Writes a recurrence that runs step by step.

#include "compiler/lanes/Generators.h"
#include "compiler/lanes/LaneBuilder.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// The latest values of each member along the innermost sweep, the current one first.
using History = SmallVector<Scalars>;

class StepGenerator : StepwiseMapping {
public:
  explicit StepGenerator(const StepwiseMapping &mapping) : StepwiseMapping(mapping) {}
  void run(const Schedule &schedule, Context &context, StringRef name) const;

private:
  /// A point of the recurrence while its code is built.
  struct Place {
    Scalars indices;
    Value isValid;
  };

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
};

} // namespace

/// How long ago its own thread made what a read wants, if that is a few steps.
std::optional<int64_t> StepGenerator::ageOf(ReadOp read) const {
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

void StepGenerator::locate(LaneBuilder &b, Place &place, Value number,
                           ArrayRef<int> dimensions) const {
  for (auto [d, digit] : llvm::zip(dimensions, b.digitsOf(number, extentsOf(dimensions))))
    place.indices[d] = cycle.isDescending(d) ? b.sub(b.size(cycle.extents[d] - 1), digit) : digit;
}

SmallVector<plan::Expr> StepGenerator::shapeOf(int member) const {
  return llvm::map_to_vector(EquationOp(cycle.members[member]).getIndices(), extentOf);
}

Scalars StepGenerator::inRing(LaneBuilder &b, int member, Scalars subscripts) const {
  int d = cycle.sweeps.front();
  if (plan::Expr ring = tensorTypeOf(cycle.tensorOf(member)).getSize(d); ring != shapeOf(member)[d])
    subscripts[d] = b.remainder(subscripts[d], b.size(ring, dtypeOf(subscripts[d])));
  return subscripts;
}

void StepGenerator::store(LaneBuilder &b, const Place &place, int member, Value value) const {
  b.store(value, cycle.tensorOf(member), inRing(b, member, place.indices),
          b.both(place.isValid, b.isInside(place.indices, shapeOf(member))));
}

void StepGenerator::evaluate(LaneBuilder &b, const Place &place, History &history,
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
void StepGenerator::compute(LaneBuilder &b, const Place &place, History &history,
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
void StepGenerator::buildScan(LaneBuilder &b, Place place) const {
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

void StepGenerator::buildSweeps(LaneBuilder &b, Place &place, size_t depth,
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

void StepGenerator::run(const Schedule &schedule, Context &context, StringRef name) const {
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
}

void generate(const StepwiseMapping &mapping, const Schedule &schedule, Context &context,
              StringRef name) {
  StepGenerator(mapping).run(schedule, context, name);
}

} // namespace heddle::compiler
