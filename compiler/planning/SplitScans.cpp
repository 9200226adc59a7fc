// A long scan with few rows would leave most of the GPU idle. It becomes three launches: one finds
// what each part does to the state, a short scan over those gives each part its start, and the last
// scans all parts at once. No block waits for another, so every run gives the same bits.

#include "compiler/analysis/Alignment.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

namespace {

class Splitter {
public:
  Splitter(RecurrenceOp recurrence, int chunk)
      : recurrence(recurrence), equation(cast<EquationOp>(recurrence.getBody()->front())),
        scan(collect<ScanOp>(recurrence).front()), chunk(chunk), b(recurrence) {}
  void run();

private:
  /// A scan's operands, or the tensors that hold them for each part.
  struct Step {
    Value term, decay, restart;
  };

  EquationOp startScan(ArrayRef<Builder::IndexSpec> specs);
  SmallVector<Builder::IndexSpec> specsOf(ValueRange indices, bool hasSteps) const;
  void enterPart(Value part, Value offset, IRMapping &mapping);
  Step rebuildStep(IRMapping &mapping, Operation *scope);
  ScanOp buildScan(Combiner combiner, Step step, Value along, Value start);
  Step buildTotals();
  Value buildStarts(Step totals);
  void buildParts(Value starts);
  plan::Expr parts() const { return ceilDiv(extentOf(ScanOp(scan).getAlong()), chunk); }
  /// The totals are found from the end backwards, so that the L2 holds what is read again first.
  Value mirrored(Value part) { return b.sub(b.size(parts() - 1), part); }

  RecurrenceOp recurrence;
  EquationOp equation;
  ScanOp scan;
  int chunk;
  Builder b;
  /// The indices that the state varies with, besides the scanned one.
  SmallVector<Value> rows;
};

} // namespace

/// Its last index is the scanned one.
EquationOp Splitter::startScan(ArrayRef<Builder::IndexSpec> specs) {
  b.setInsertionPoint(recurrence);
  auto made = cast<RecurrenceOp>(b.cloneWithoutRegions(*recurrence));
  made.setSweeps(int32_t(specs.size() - 1));
  b.createBlock(&made.getRegion());
  return b.equation(specs);
}

SmallVector<Builder::IndexSpec> Splitter::specsOf(ValueRange indices, bool hasSteps) const {
  auto specs = llvm::map_to_vector(indices, Builder::specOf);
  specs.push_back({"part", parts()});
  if (hasSteps)
    specs.push_back({nameOfIndex(ScanOp(scan).getAlong()), chunk});
  return specs;
}

void Splitter::enterPart(Value part, Value offset, IRMapping &mapping) {
  mapping.map(scan.getAlong(), b.add(b.mul(part, chunk), offset));
}

/// Past the end of the last part, a step does nothing.
Splitter::Step Splitter::rebuildStep(IRMapping &mapping, Operation *scope) {
  Value isInside = b.isInRange(mapping.lookup(scan.getAlong()), extentOf(scan.getAlong()));
  auto inside = [&](Value value, Number otherwise) -> Value {
    if (!value)
      return nullptr;
    value = rebuild(b, value, scope, mapping);
    return extentOf(scan.getAlong()).knownDivisor() % chunk == 0
               ? value
               : b.select(isInside, value, b.constant(otherwise, dtypeOf(value)));
  };
  return {inside(scan.getTerm(), neutralOf(scan.getCombiner(), dtypeOf(scan.getTerm()))),
          inside(scan.getDecay(), 1.0), inside(scan.getRestart(), 0.0)};
}

ScanOp Splitter::buildScan(Combiner combiner, Step step, Value along, Value start) {
  DType type = dtypeOf(step.term);
  start = start ? start : b.constant(neutralOf(combiner, type), type);
  return ScanOp::create(b, start.getType(), start.getType(), combiner, step.term, along, start,
                        step.decay, step.restart, scan.getDescending());
}

Splitter::Step Splitter::buildTotals() {
  // Only a step that is a term alone can be taken in any order.
  bool isOrdered = scan.getDecay() || scan.getRestart();
  EquationOp made = isOrdered ? startScan(specsOf(rows, true)) : b.equation(specsOf(rows, false));
  made.setNote("finds the total of each part, since the rows alone are too few to fill the GPU");
  addCovered(made, coveredBy(equation));
  Value part = made.getIndices()[rows.size()];
  ReduceOp loop =
      isOrdered ? nullptr : b.reduction(specsOf({}, true).back(), scan.getNow().getType());
  Value offset = b.getBlock()->getArguments().back();
  IRMapping mapping;
  mapping.map(rows, made.getIndices());
  enterPart(mirrored(part), offset, mapping);
  Step step = rebuildStep(mapping, equation), totals;

  auto store = [&](Value total) {
    SmallVector<Value> at{
        isOrdered ? b.sub(offset, b.size(scan.getDescending() ? 0 : chunk - 1)) : b.size(0), part};
    llvm::append_range(at, made.getIndices().take_front(rows.size()));
    SmallVector<plan::Expr> shape{1, parts()};
    llvm::append_range(shape, llvm::map_range(rows, extentOf));
    Value tensor = b.temporary("totals", shape, total.getType());
    WriteOp::create(b, total, tensor, at);
    return tensor;
  };
  totals.term = store(isOrdered ? buildScan(scan.getCombiner(), step, offset, {}).getNow()
                                : b.finishReduction(loop, scan.getCombiner(), step.term));
  if (step.decay)
    totals.decay = store(buildScan(Combiner::Prod, {step.decay}, offset, {}).getNow());
  if (step.restart)
    totals.restart =
        store(buildScan(Combiner::Max, {b.convert(step.restart, DType::i32)}, offset, {}).getNow());
  simplify(made);
  return totals;
}

Value Splitter::buildStarts(Step totals) {
  EquationOp made = startScan(specsOf(rows, false));
  made.setNote("finds where each part starts");
  Value part = made.getIndices().back();
  auto read = [&](Value tensor) -> Value {
    SmallVector<Value> at{b.size(0), mirrored(part)};
    llvm::append_range(at, made.getIndices().drop_back());
    return tensor ? ReadOp::create(b, tensorTypeOf(tensor).getElementType(), tensor, at) : Value();
  };
  Step step{read(totals.term), read(totals.decay), read(totals.restart)};
  // A growth that has overflowed must still leave a state of 0 as it is.
  if (DType type = dtypeOf(step.term); step.decay && isFloat(type)) {
    double largest =
        type == DType::f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
    step.decay =
        b.max(b.min(step.decay, b.like(step.decay, largest)), b.like(step.decay, -largest));
  }
  if (step.restart)
    step.restart = b.convert(step.restart, DType::boolean);
  IRMapping mapping;
  mapping.map(rows, made.getIndices());
  Value before =
      buildScan(scan.getCombiner(), step, part, rebuild(b, scan.getStart(), equation, mapping))
          .getBefore();
  SmallVector<Value> at{part};
  llvm::append_range(at, made.getIndices().drop_back());
  Value starts = b.temporary("starts", llvm::map_to_vector(at, extentOf), before.getType());
  WriteOp::create(b, before, starts, at);
  simplify(made);
  return starts;
}

void Splitter::buildParts(Value starts) {
  SmallVector<Value> others(equation.getIndices());
  llvm::erase(others, scan.getAlong());
  EquationOp made = startScan(specsOf(others, true));
  addCovered(made, coveredBy(equation));
  Value part = made.getIndices()[others.size()], offset = made.getIndices().back();
  IRMapping mapping;
  mapping.map(others, made.getIndices());
  enterPart(part, offset, mapping);
  for (Operation &op : *equation.getBody())
    b.clone(op, mapping);

  auto copy = cast<ScanOp>(mapping.lookup(scan.getOperation()));
  b.setInsertionPoint(copy);
  SmallVector<Value> at{part};
  for (Value index : rows)
    at.push_back(mapping.lookup(index));
  Step step = scan.getDescending() ? rebuildStep(mapping, equation)
                                   : Step{copy.getTerm(), copy.getDecay(), copy.getRestart()};
  copy->replaceAllUsesWith(buildScan(scan.getCombiner(), step, offset,
                                     ReadOp::create(b, scan.getNow().getType(), starts, at)));
  simplify(made);
}

void Splitter::run() {
  Dependence dependence;
  for (Operation *scope = scan->getParentOp(); scope != recurrence; scope = scope->getParentOp())
    rows.insert(rows.begin(), scope->getRegion(0).args_begin(), scope->getRegion(0).args_end());
  llvm::erase_if(rows, [&](Value index) {
    return index == scan.getAlong() || !dependence.uses(scan.getNow(), index);
  });
  buildParts(buildStarts(buildTotals()));
  recurrence.erase();
}

static void splitInto(Operation *work, int chunk, Context &) {
  if (chunk)
    Splitter(cast<RecurrenceOp>(work), chunk).run();
}

void splitScans(KernelOp kernel, Context &context) {
  constexpr double mostParts = 1 << 14, manyThreadsPerSm = 2048;
  for (auto recurrence : llvm::to_vector(kernel.getOps<RecurrenceOp>())) {
    if (!recurrence.getScan())
      continue;
    Value along = collect<ScanOp>(recurrence).front().getAlong();
    double steps = estimatePoints(along, context.facts);
    double rows = estimatePoints(along.getParentBlock()->getArguments(), context.facts) / steps;
    // Not splitting comes first; then parts for scans across memory, and along it.
    SmallVector<int> chunks{0};
    for (int shortest : {256, 8192})
      if (int chunk = llvm::PowerOf2Ceil(std::max<double>(shortest, steps / mostParts));
          steps >= 4.0 * chunk && rows < manyThreadsPerSm * context.target.smCount)
        chunks.push_back(chunk);
    splitInto(recurrence, context.estimator->choose(recurrence, splitScans, chunks, splitInto),
              context);
  }
}

} // namespace heddle::compiler
