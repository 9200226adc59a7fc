// The schedules of a wavefront, and their cost.

#include "compiler/mapping/Form.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// The instructions of a step, beside those of its cells.
constexpr double perStep = 20;

class WavefrontForm final : public Form {
public:
  WavefrontForm(RecurrenceOp recurrence, Context &context);

  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  std::string bottleneck(const Schedule &) const override {
    return "its problems are too few or too short to keep the lanes of a wavefront busy";
  }
  double serialSeconds() const override;
  Mapping map(const Schedule &schedule) const override {
    return WavefrontMapping{*wavefront, WavefrontShape(schedule)};
  }

private:
  double registersOf(const Schedule &schedule) const;

  Context &context;
  std::unique_ptr<Wavefront> wavefront;
  /// The operations of a cell: those on states, which a pair shares, and those that feed them.
  double onStates = 0, onInputs = 0;
  /// What a lane holds for each of its columns.
  double wordsPerColumn = 0;
  bool hasLengths;
};

} // namespace

WavefrontForm::WavefrontForm(RecurrenceOp recurrence, Context &context)
    : context(context), wavefront(std::make_unique<Wavefront>(recurrence, context)),
      hasLengths(wavefront->hasLengths(wavefront->rowDimension)) {
  Wavefront &w = *wavefront;
  SmallVector<Value> results =
      llvm::map_to_vector(w.readers, [](auto &reader) { return reader.term; });
  for (int member : llvm::seq<int>(w.cycle.members.size()))
    results.push_back(w.valueOf(member));
  auto isGiven = [&](Value value) {
    return w.taps.contains(value) || (w.profile && value == w.profile->value) ||
           w.matchRangeCheck(value) || !w.varies(value, Wavefront::Column);
  };
  for (Operation *op : coneOf(results, recurrence, isGiven)) {
    Value value = op->getResult(0);
    if (w.varies(value, Wavefront::Members))
      onStates += matchApply(value, Function::Select) ? 0.1 : 0.7;
    else if (w.varies(value, Wavefront::Row))
      onInputs += isa<ReadOp>(op) ? 4 : matchApply(value, Function::And) ? 0 : 0.5;
    else
      wordsPerColumn += isa<ReadOp>(op);
  }
  for (const Wavefront::State &state : w.states)
    wordsPerColumn += state.up * (storageBits(state.type) > 32 ? 2 : 1);

  keys = {"tile", "warps", "group", "pack"};
  report.form = "wavefront";
  report.operations = context.facts.estimate(productOf(w.cycle.extents));
  report.peakOperations = 64 * context.target.smCount * context.target.clockHertz /
                          std::max(onStates / (w.canPack ? 2 : 1) + onInputs, 1.0);
  for (int member : w.stored)
    report.notes.push_back(concat("stores all of '",
                                  declarationOf(w.cycle.tensorOf(member)).getName().str(),
                                  "', which is an output or has a reader that cannot be fused"));
}

std::vector<Schedule> WavefrontForm::propose() const {
  double columns = context.facts.estimate(wavefront->columns());
  std::vector<Schedule> proposed;
  for (int lanes : {32, 16, 8, 4})
    for (int strip : {32, 24, 16, 8, 4})
      for (int warps : {4, 8, 16})
        for (int rounds : {1, 2, 4, 8})
          for (bool pack : {true, false})
            if ((lanes * strip < 2 * columns || lanes * strip == 16) &&
                (wavefront->canPack || !pack) && (rounds == 1 || hasLengths || wavefront->profile))
              proposed.push_back(
                  {.tile = {lanes, strip, 0}, .warps = warps, .group = rounds, .pack = pack});
  // Steps that are written out take long to compile, and pay only where the cells are cheap.
  constexpr double mostOperations = 8;
  if (onStates + onInputs <= mostOperations)
    for (Schedule schedule : std::vector(proposed))
      if (schedule.columns() == Wavefront::longestStrip &&
          schedule.rows() * schedule.columns() >= columns) {
        schedule.tile[2] = 4;
        proposed.push_back(schedule);
      }
  return proposed;
}

double WavefrontForm::registersOf(const Schedule &schedule) const {
  return 48 + schedule.columns() * (wordsPerColumn + (schedule.depth() ? 1.75 : 0.5));
}

std::optional<std::string> WavefrontForm::reject(const Schedule &schedule) const {
  if (!llvm::is_contained({0, 1, 2, 4}, schedule.depth()) ||
      !llvm::isPowerOf2_32(schedule.rows()) || schedule.rows() > tile::lanesPerWarp ||
      schedule.columns() % 4 || schedule.columns() > Wavefront::longestStrip)
    return "the tile must be 1, 2, 4, 8, 16 or 32 lanes by a multiple of 4 up to 32, and perhaps "
           "by 1, 2 or 4 steps";
  if (!llvm::isPowerOf2_32(schedule.warps) || schedule.warps > 32 || schedule.group > 64)
    return "warps must be 1, 2, 4, 8, 16 or 32, and group at most 64";
  if (schedule.pack && !wavefront->canPack)
    return "pack needs sm_90a, and cells that only add small integers and choose among the sums";
  WavefrontShape shape(schedule);
  if (shape.profileBytes(*wavefront) + 8 * shape.perBlock + 64 > context.target.sharedBytesPerBlock)
    return "the table of a pass does not fit shared memory; lower tile or group";
  // Where the block's size caps the registers, the estimate is too rough to go near the cap.
  if (shape.strip > 4 && registersOf(schedule) > std::min(0.7 * 65536 / shape.threads, 255.0))
    return "the strips do not fit the registers; lower tile or warps";
  return std::nullopt;
}

/// An SM's quarter starts an integer instruction every other clock, given a few warps to pick from.
double WavefrontForm::predictSeconds(const Schedule &schedule) const {
  constexpr double perSteadyStep = 8, perEntry = 20;
  const Target &target = context.target;
  const Facts &facts = context.facts;
  WavefrontShape shape(schedule);
  double passes = std::ceil(facts.estimate(wavefront->columns()) / shape.span);
  double cell =
      onStates + onInputs * shape.perGroup + schedule.pack * (onInputs || wavefront->profile);
  double step = shape.strip * cell + perStep * (passes > 1 ? 1.5 : 1);
  double table =
      double(shape.profileBytes(*wavefront)) / shape.entryBytes / shape.threads * perEntry;
  double steadySteps =
      schedule.depth() ? std::max(facts.estimate(wavefront->rows()) - shape.lanes, 0.0) : 0;
  double instructions = schedule.group * passes *
                            ((facts.estimate(wavefront->rows()) + shape.lanes - 1) * step -
                             steadySteps * (perStep - perSteadyStep)) +
                        table * (passes > 1 ? passes * schedule.group : 1);
  // The longest problem of a warp sets its time, and sorting among more makes them more alike.
  if (hasLengths)
    instructions *= 1 + 0.2 / (schedule.warps * schedule.group) + 0.05 / schedule.group;

  double blocks = std::ceil(facts.estimate(productOf(wavefront->batchExtents)) / shape.perBlock);
  double perSm = std::ceil(blocks / target.smCount);
  Resources block{1.0 * shape.threads, registersOf(schedule), 1.0 * shape.profileBytes(*wavefront)};
  double resident = std::min<double>(block.residentBlocks(target), perSm);
  double warps = std::max(resident, 1.0) * schedule.warps / 4;
  double clocks =
      instructions * (2 + 1 / (warps * warps)) * (perSm + resident / 2) * schedule.warps / 4;
  return launchSeconds + clocks / target.clockHertz;
}

/// Each diagonal waits for the one before: for its instructions, issued by a lone warp, and a
/// shuffle.
double WavefrontForm::serialSeconds() const {
  constexpr double clocksPerInstruction = 3, shuffleClocks = 25;
  double diagonals = context.facts.estimate(wavefront->rows() + wavefront->columns());
  return diagonals * ((perStep + onStates + onInputs) * clocksPerInstruction + shuffleClocks) /
         context.target.clockHertz;
}

std::unique_ptr<Form> findWavefrontForm(RecurrenceOp recurrence, Context &context) {
  return recurrence.getWavefront() ? std::make_unique<WavefrontForm>(recurrence, context) : nullptr;
}

} // namespace heddle::compiler
