// Finds the recurrences whose steps can be regrouped, and the reductions over all earlier points.
// Both become `expr.scan`:
//
//     h[t] = a[t] * (h[t - 1] ?? 0) + x[t]          y[i] = max[j where j <= i](x[j])
//
// A scan then moves into its reader, for as long as it has only one, so its state is not stored.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Cycle.h"
#include "compiler/equations/Inlining.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// A value as what `expr.scan` makes of the one before it. Null parts do nothing.
struct Step {
  std::optional<Combiner> combiner;
  Value decay, term, restart;
};

class StepMatcher {
public:
  StepMatcher(Builder &b, EquationOp equation, Value previous);
  std::optional<Step> match(Value value, int depth = 0);
  bool follows(Value value) const { return following.contains(value); }

private:
  Value times(Value factor, Value other) {
    return factor ? b.apply(Function::Mul, {factor, other}) : other;
  }
  Step scale(Step step, Value factor);
  std::optional<Step> combine(Step step, Combiner combiner, Value other);
  std::optional<Step> matchChoice(ApplyOp choice, int depth);

  Builder &b;
  Value previous;
  DenseSet<Value> following;
};

} // namespace

StepMatcher::StepMatcher(Builder &b, EquationOp equation, Value previous)
    : b(b), previous(previous), following{previous} {
  for (Operation &op : *equation.getBody())
    if (llvm::any_of(inputsOf(&op), [&](Value input) { return follows(input); }))
      following.insert_range(op.getResults());
}

Step StepMatcher::scale(Step step, Value factor) {
  return {Combiner::Sum, times(step.decay, factor), step.term ? times(step.term, factor) : Value(),
          step.restart};
}

std::optional<Step> StepMatcher::combine(Step step, Combiner combiner, Value other) {
  if (step.combiner.value_or(combiner) != combiner)
    return std::nullopt;
  return Step{combiner, step.decay,
              step.term ? b.apply(functionOf(combiner), {step.term, other}) : other, step.restart};
}

std::optional<Step> StepMatcher::matchChoice(ApplyOp choice, int depth) {
  ValueRange inputs = choice.getInputs();
  bool goesOnIfTrue = follows(inputs[1]);
  Value fresh = inputs[1 + goesOnIfTrue];
  std::optional<Step> step = match(inputs[2 - goesOnIfTrue], depth + 1);
  if (!step || follows(inputs[0]) || follows(fresh))
    return std::nullopt;
  Value restart = goesOnIfTrue ? b.apply(Function::Not, inputs[0]) : inputs[0];
  Combiner combiner = step->combiner.value_or(Combiner::Sum);
  DType type = dtypeOf(fresh);
  return Step{combiner, step->decay,
              b.select(restart, fresh,
                       step->term ? step->term : b.constant(neutralOf(combiner, type), type)),
              step->restart ? b.apply(Function::Or, {restart, step->restart}) : restart};
}

std::optional<Step> StepMatcher::match(Value value, int depth) {
  using enum Function;
  constexpr int deepest = 6;
  auto op = value.getDefiningOp<ApplyOp>();
  if (value == previous)
    return Step();
  if (!op || !follows(value) || depth > deepest)
    return std::nullopt;
  Function function = op.getFunction();
  if (function == Select)
    return matchChoice(op, depth);
  int side = !follows(op.getInputs().front());
  Value other = op.getInputs()[op.getInputs().size() - 1 - side];
  std::optional<Step> step = match(op.getInputs()[side], depth + 1);
  if (!step)
    return std::nullopt;
  if (function == Max || function == Min)
    return follows(other) ? std::nullopt
                          : combine(*step, function == Max ? Combiner::Max : Combiner::Min, other);
  if (step->combiner.value_or(Combiner::Sum) != Combiner::Sum)
    return std::nullopt;
  if (function == Neg)
    return scale(*step, b.like(value, -1));
  if (function == Mul)
    return follows(other) ? std::nullopt : std::optional(scale(*step, other));
  if (function != Add && function != Sub)
    return std::nullopt;
  if (!follows(other))
    return function == Add ? combine(*step, Combiner::Sum, other)
           : side == 0     ? combine(*step, Combiner::Sum, b.apply(Neg, other))
                           : combine(scale(*step, b.like(value, -1)), Combiner::Sum, other);

  // As in `h + rate * (x - h)`.
  std::optional<Step> second = match(other, depth + 1);
  if (!second || second->combiner.value_or(Combiner::Sum) != Combiner::Sum || step->restart ||
      second->restart)
    return std::nullopt;
  auto orElse = [&](Value part, double number) { return part ? part : b.like(value, number); };
  return Step{Combiner::Sum, b.apply(function, {orElse(step->decay, 1), orElse(second->decay, 1)}),
              b.apply(function, {orElse(step->term, 0), orElse(second->term, 0)})};
}

static ScanOp buildScan(Builder &b, Step step, Value along, Value start, bool isDescending) {
  if (!step.term)
    step = {Combiner::Prod, Value(), step.decay ? step.decay : b.like(start, 1)};
  return ScanOp::create(b, start.getType(), start.getType(), *step.combiner, step.term, along,
                        start, step.decay, step.restart, isDescending);
}

/// A state of fewer bits is rounded at every step, which no regrouping could repeat.
static bool findLinearStep(RecurrenceOp recurrence) {
  Cycle cycle(recurrence);
  if (cycle.members.size() != 1 || cycle.sweeps.size() != 1 || cycle.reads.size() != 1)
    return false;
  EquationOp equation = cycle.members.front();
  ReadOp read = cycle.reads.front();
  int d = cycle.sweeps.front();
  if (!equation.getOps<ReduceOp>().empty() || cycle.stepsBack(read, d) != 1 ||
      !llvm::all_of(cycle.parallel, [&](int other) { return cycle.isPrivate(other); }) ||
      !llvm::is_contained({DType::f32, DType::f64, DType::i32, DType::i64}, dtypeOf(read)))
    return false;

  WriteOp write = soleWriteOf(equation);
  Builder b(write);
  Value previous = read, start = b.like(read, 0), along = equation.getIndices()[d];
  auto isBound = [&](Value condition) {
    ApplyOp test = matchApply(condition, Function::Below);
    return test && llvm::is_contained(read.getSubscripts(), test.getInputs()[0]);
  };
  if (auto guard = read->hasOneUse() ? dyn_cast<ApplyOp>(*read->user_begin()) : nullptr;
      guard && guard.getFunction() == Function::Select && guard.getInputs()[1] == read &&
      llvm::all_of(conjunctsOf(guard.getInputs()[0]), isBound)) {
    IRMapping atFirst;
    atFirst.map(along, b.size(cycle.isDescending(d) ? extentOf(along) - 1 : 0));
    previous = guard;
    start = rebuild(b, guard.getInputs()[2], equation, atFirst);
  }
  std::optional<Step> step = StepMatcher(b, equation, previous).match(write.getValue());
  if (step)
    write.getValueMutable().set(buildScan(b, *step, along, start, cycle.isDescending(d)).getNow());
  simplify(equation);
  return step.has_value();
}

/// Wraps an equation that has become a scan, so that other passes leave it alone.
static RecurrenceOp settle(EquationOp equation) {
  ScanOp scan = collect<ScanOp>(equation).front();
  Builder b(equation);
  auto recurrence = RecurrenceOp::create(
      b, ArrayRef<int32_t>(int32_t(cast<BlockArgument>(scan.getAlong()).getArgNumber())),
      ArrayRef(scan.getDescending()), /*wavefront=*/false, /*unfolded=*/false, /*scan=*/true);
  Block *body = b.createBlock(&recurrence.getRegion());
  equation->moveBefore(body, body->end());
  return recurrence;
}

static bool findPrefix(EquationOp equation) {
  auto loop = soleWriteOf(equation).getValue().getDefiningOp<ReduceOp>();
  if (!loop || loop.getIndices().size() != 1)
    return false;
  auto accumulator = *loop.getOps<AccumulateOp>().begin();
  auto mask = accumulator.getTerms().front().getDefiningOp<MaskOp>();
  Value position = loop.getIndices().front();
  for (Value bound : conjunctsOf(mask.getWhere())) {
    auto test = bound.getDefiningOp<ApplyOp>();
    if (!test ||
        (test.getFunction() != Function::Less && test.getFunction() != Function::LessEqual))
      continue;
    std::optional<Shift> low = shiftOf(test.getInputs()[0]), high = shiftOf(test.getInputs()[1]);
    if (!low || !high || (low->index == position) == (high->index == position))
      continue;
    bool isDescending = high->index == position;
    Value along = isDescending ? low->index : high->index;
    // How many points short of `along` the terms end.
    plan::Expr gap = low->offset - high->offset + (test.getFunction() == Function::Less);
    ValueSet others = conjunctsOf(mask.getWhere());
    others.remove(bound);
    Dependence dependence;
    if (!along || extentOf(along) != extentOf(position) || (gap != 0 && gap != 1) ||
        dependence.uses(mask.getValue(), along) ||
        dependence.of(others.getArrayRef()).contains(along))
      continue;

    Builder b(loop);
    IRMapping mapping;
    mapping.map(position, along);
    Value term = rebuild(b, mask.getValue(), loop, mapping),
          neutral = rebuild(b, mask.getNeutral(), loop, mapping);
    for (Value condition : others)
      term = b.select(rebuild(b, condition, loop, mapping), term, neutral);
    ScanOp scan =
        buildScan(b, {accumulator.getCombiner(), Value(), term}, along, neutral, isDescending);
    loop.getResult(0).replaceAllUsesWith(gap == 0 ? scan.getNow() : scan.getBefore());
    simplify(equation);
    return true;
  }
  return false;
}

/// Whether a reader would compute each point of the scan once, with the same threads.
static bool canTakeIn(EquationOp reader, ArrayRef<ReadOp> reads, EquationOp scan, int sweep,
                      Facts &facts) {
  constexpr int longestLoop = 128;
  ReadOp read = reads.front();
  ValueSet indices(llvm::from_range, read.getSubscripts());
  auto isOwn = [&](auto pair) {
    auto [subscript, index] = pair;
    return isa<BlockArgument>(subscript) && extentOf(subscript) == extentOf(index);
  };
  auto loops = collect<ReduceOp>(reader);
  if (reads.size() != 1 || !isa<KernelOp>(reader->getParentOp()) ||
      !llvm::all_of(llvm::zip(read.getSubscripts(), scan.getIndices()), isOwn) ||
      indices.size() != read.getSubscripts().size() ||
      !llvm::is_contained(reader.getIndices(), indices[sweep]) ||
      !llvm::all_of(reader.getIndices(), [&](Value index) { return indices.contains(index); }))
    return false;
  return loops.empty() ||
         (collect<ReduceOp>(scan).empty() && read->getParentOp() == loops[0] &&
          loops[0].getIndices().size() == 1 && indices.contains(loops[0].getIndices()[0]) &&
          facts.holds(atMost(extentOf(loops[0].getIndices()[0]), longestLoop)));
}

/// Gives the reads of the last step a scan of their own, which stores nothing else.
static void separateLast(RecurrenceOp recurrence) {
  auto equation = cast<EquationOp>(recurrence.getBody()->front());
  Value tensor = soleWriteOf(equation).getTensor(), last;
  int d = recurrence.getSweeps().front();
  plan::Expr extent = extentOf(equation.getIndices()[d]);
  plan::Expr end = recurrence.getDescending().front() ? 0 : extent - 1;
  for (Operation *user : llvm::to_vector(tensor.getUsers())) {
    auto read = dyn_cast<ReadOp>(user);
    std::optional<Shift> at = read ? shiftOf(read.getSubscripts()[d]) : std::nullopt;
    if (!at || at->index || at->offset != end)
      continue;
    if (!last) {
      Builder b(recurrence);
      auto shape = llvm::map_to_vector(equation.getIndices(), extentOf);
      shape[d] = 1;
      last = b.temporary(declarationOf(tensor).getName() + ".last", shape, read.getType());
      WriteOp write = collect<WriteOp>(b.clone(*recurrence)).front();
      b.setInsertionPoint(write);
      write.getSubscriptsMutable()[d].set(b.sub(write.getSubscripts()[d], b.size(end)));
      write.getTensorMutable().assign(last);
    }
    read.getTensorMutable().assign(last);
    read.getSubscriptsMutable()[d].set(Builder(read).size(less(0, extent) - 1));
  }
}

static void moveIntoReaders(RecurrenceOp recurrence, Facts &facts) {
  for (;;) {
    auto equation = cast<EquationOp>(recurrence.getBody()->front());
    inlineElementwise(equation);
    Value tensor = soleWriteOf(equation).getTensor();
    if (declarationOf(tensor).getRole() != Role::Temporary)
      return;
    separateLast(recurrence);
    SmallVector<ReadOp> reads;
    for (Operation *user : tensor.getUsers())
      if (auto read = dyn_cast<ReadOp>(user))
        reads.push_back(read);
    if (reads.empty())
      return recurrence.erase();
    auto reader = reads.front()->getParentOfType<EquationOp>();
    if (!canTakeIn(reader, reads, equation, recurrence.getSweeps().front(), facts))
      return;
    reads.front().setGuarded(false);
    inlineAt(equation, reads.front());
    simplify(reader);
    recurrence.erase();
    recurrence = settle(reader);
  }
}

void findScans(KernelOp kernel, Context &context) {
  SmallVector<RecurrenceOp> scans;
  for (Operation &op : llvm::make_early_inc_range(*kernel.getBody())) {
    if (auto recurrence = dyn_cast<RecurrenceOp>(op); recurrence && findLinearStep(recurrence)) {
      recurrence.setScan(true);
      scans.push_back(recurrence);
    } else if (auto equation = dyn_cast<EquationOp>(op); equation && findPrefix(equation)) {
      scans.push_back(settle(equation));
    }
  }
  for (RecurrenceOp scan : scans)
    moveIntoReaders(scan, context.facts);
}

} // namespace heddle::compiler
