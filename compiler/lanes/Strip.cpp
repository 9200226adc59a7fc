#include "compiler/lanes/Strip.h"

namespace heddle::compiler {

using namespace expr;

Value PackedArithmetic::join(ValueRange values) const {
  return isPacked() ? lane::JoinOp::create(b, b.getI32Type(), values[0], values[1]) : values[0];
}

Value PackedArithmetic::flip(Value word) const {
  return isPacked() ? b.apply(Function::Xor, {word, b.size(static_cast<int32_t>(0x80008000))})
                    : word;
}

/// Unlike a packed sum, this can run beside the minima and maxima, on the unit that multiplies.
Value PackedArithmetic::shift(Value x, Value addend) const {
  return b.apply(Function::Add,
                 {x, b.apply(Function::Mul, {addend, b.size(isPacked() ? 0x10001 : 1)})});
}

Value PackedArithmetic::half(Value word, int which) const {
  return b.apply(Function::ShiftRight,
                 {b.apply(Function::ShiftLeft, {word, b.size(which ? 0 : 16)}), b.size(16)});
}

Value PackedArithmetic::combine(Combiner how, Value x, Value y) const {
  return isPacked() ? lane::PackedOp::create(b, b.getI32Type(), how, x, y) : b.combine(how, x, y);
}

Value PackedArithmetic::select(ValueRange conditions, Value x, Value y) const {
  if (!conditions.front() || llvm::all_of(conditions, [](Value c) { return isConstant(c, 1); }))
    return x;
  if (!isPacked())
    return b.select(conditions.front(), x, y);
  Value mask = b.apply(Function::Or, {b.select(conditions[0], b.size(0xffff), b.size(0)),
                                      b.select(conditions[1], b.size(~0xffff), b.size(0))});
  return b.apply(Function::Xor,
                 {b.apply(Function::And, {b.apply(Function::Xor, {x, y}), mask}), y});
}

Value PackedArithmetic::neutral(Combiner how, DType type) const {
  return isPacked() ? splat(b.convert(b.neutral(how, DType::i16), type)) : b.neutral(how, type);
}

static Value indexAt(LaneBuilder &b, const Cycle &cycle, int dimension, Value position) {
  return cycle.isDescending(dimension) ? b.sub(b.size(cycle.extents[dimension] - 1), position)
                                       : position;
}

PointEmitter pointAt(LaneBuilder &b, Wavefront &wavefront, ValueRange batch, Value row,
                     Value column, PointEmitter::Override override) {
  Scalars indices(wavefront.cycle.rank());
  for (auto [d, index] : llvm::zip(wavefront.cycle.parallel, batch))
    indices[d] = index;
  for (auto [d, position] :
       {std::pair(wavefront.rowDimension, row), std::pair(wavefront.columnDimension, column)})
    indices[d] = position ? indexAt(b, wavefront.cycle, d, position) : nullptr;
  PointEmitter point(b, std::move(override));
  for (auto [index, d] : wavefront.dimensions)
    point.bind(index, indices[d], /*isInside=*/d != wavefront.columnDimension);
  return point;
}

static int entriesPerVector(const WavefrontShape &shape) {
  return std::gcd(shape.strip, 16 / shape.entryBytes);
}

Value profileOffset(LaneBuilder &b, const WavefrontShape &shape, Value letter, Value lane,
                    Value k) {
  Value width = b.size(entriesPerVector(shape));
  Value own = b.add(b.mul(letter, shape.span * shape.entryBytes),
                    b.mul(lane, entriesPerVector(shape) * shape.entryBytes));
  Value within =
      b.add(b.mul(b.mul(b.quotient(k, width), width), shape.lanes), b.remainder(k, width));
  return b.add(own, b.mul(within, shape.entryBytes));
}

//===- Windows --------------------------------------------------------------------------------===//

RegisterWindow::RegisterWindow(Wavefront &wavefront, PackedArithmetic arithmetic, int strip)
    : wavefront(wavefront), arithmetic(arithmetic), strip(strip) {
  for (const Wavefront::State &state : wavefront.states)
    cells.emplace_back(state.up + 1, Scalars(state.left + strip, arithmetic.zero(state.type)));
  derive(0);
  for (int state : llvm::seq<int>(cells.size()))
    for (Value outside = at(state, 0, 0); Scalars &row : cells[state])
      llvm::fill(row, outside);
}

void RegisterWindow::derive(int k) {
  LaneBuilder &b = arithmetic.b;
  for (auto [s, state] : llvm::enumerate(wavefront.states)) {
    if (!state.derivation || k < -state.left)
      continue;
    Value addend = b.size(*sizeOf(state.derivation.getInputs()[1]));
    if (state.derivation.getFunction() == Function::Sub)
      addend = b.apply(Function::Neg, addend);
    at(s, 0, k) = arithmetic.shift(at(state.base, 0, k), addend);
  }
}

void RegisterWindow::advance() {
  for (SmallVector<Scalars> &rows : cells)
    std::rotate(rows.begin(), rows.end() - 1, rows.end());
}

void RegisterWindow::forEachCarried(function_ref<void(Value &)> visit) {
  for (auto [s, state] : llvm::enumerate(wavefront.states))
    for (int up : llvm::seq(std::max(state.up, 1)))
      for (int k : llvm::seq(state.up ? -state.left : strip - state.left, strip))
        visit(at(s, up, k));
}

Scalars RegisterWindow::carried() {
  Scalars values;
  forEachCarried([&](Value &cell) { values.push_back(cell); });
  return values;
}

void RegisterWindow::restore(ValueRange values) {
  auto next = values.begin();
  forEachCarried([&](Value &cell) { cell = *next++; });
}

//===- Strips ---------------------------------------------------------------------------------===//

static ApplyOp matchExtreme(Value value) {
  ApplyOp op = matchApply(value, Function::Max);
  return op ? op : matchApply(value, Function::Min);
}

Strip::Strip(Wavefront &wavefront, const WavefrontShape &shape, PackedArithmetic arithmetic,
             ArrayRef<Problem> problems, RegisterWindow &window, const Place &place)
    : wavefront(wavefront), shape(shape), arithmetic(arithmetic), b(arithmetic.b),
      problems(problems), window(window), place(place), points(problems.size()),
      profileWords(problems.size()) {
  Value first = place.edgeColumn ? place.edgeColumn : place.firstColumn;
  for (int p : llvm::seq<int>(problems.size()))
    for (int k : llvm::seq(shape.strip))
      points[p].push_back(
          pointAt(b, wavefront, problems[p].batch, place.row, b.add(first, b.size(k)),
                  [this, p, k](PointEmitter &, Value value) { return provide(value, p, k); }));
  int width = entriesPerVector(shape);
  for (auto [first, words] : llvm::zip(place.entries, profileWords))
    for (int k = 0; k < shape.strip; k += width)
      words.append(
          b.loadShared(b.add(first, profileOffset(b, shape, b.size(0), b.size(0), b.size(k))),
                       dtypeOf(wavefront.profile->value), width * shape.entryBytes / 4));
}

bool Strip::isTabulated(Value value) const {
  return !place.entries.empty() && value == wavefront.profile->value;
}

Value Strip::profileWord(int problem, int k) {
  return profileWords[problem][k * shape.entryBytes / 4];
}

/// The values of one problem that need not, or cannot, be computed as the equations say.
Value Strip::provide(Value value, int problem, int k) {
  if (auto tap = wavefront.taps.find(value); tap != wavefront.taps.end())
    return window.at(tap->second.state, tap->second.up, k - tap->second.left);
  if (isTabulated(value))
    return shape.entryBytes == 2 ? arithmetic.half(profileWord(problem, k), k % 2)
                                 : profileWord(problem, k);
  if (auto check = wavefront.matchRangeCheck(value)) {
    auto [d, back] = *check;
    int64_t behind = d == wavefront.columnDimension                     ? k
                     : d == wavefront.rowDimension && !place.edgeColumn ? wavefront.edgeRows
                                                                        : 0;
    return back <= behind ? b.truth() : nullptr;
  }
  if (k > 0 && !wavefront.varies(value, Wavefront::Column))
    return points[problem][0][value];
  if (place.edgeColumn && value.getDefiningOp<ReadOp>() && !wavefront.varies(value, Wavefront::Row))
    return pointAt(b, wavefront, problems[problem].batch, {},
                   b.add(place.firstColumn, b.size(k)))[value];
  ApplyOp op = matchExtreme(value);
  return op && wavefront.varies(value, Wavefront::Members) ? extremeAt(op, k) : nullptr;
}

Value Strip::extremeAt(ApplyOp op, int k, bool isEarlyPart) {
  Combiner how = op.getFunction() == Function::Max ? Combiner::Max : Combiner::Min;
  auto [result, taken] = earlyParts.lookup({op, k});
  Scalars operands = wavefront.operandsOf(op);
  for (Value operand : llvm::drop_begin(operands, taken)) {
    if (isEarlyPart && wavefront.isLate(operand))
      break;
    result = result ? arithmetic.combine(how, result, valueAt(operand, k)) : valueAt(operand, k);
    ++taken;
  }
  if (isEarlyPart)
    earlyParts[{op, k}] = {result, taken};
  return result;
}

Scalars Strip::forEachProblem(Value value, int k) {
  return llvm::map_to_vector(points, [&](std::vector<PointEmitter> &row) { return row[k][value]; });
}

Value Strip::valueAt(Value value, int k) {
  if (!arithmetic.isPacked())
    return points[0][k][value];
  if (Value known = pairs.lookup({value, k}))
    return known;
  Value made = pairAt(value, k);
  return pairs[{value, k}] = made;
}

Value Strip::addendAt(Value value, int k) {
  if (isTabulated(value))
    return lane::JoinOp::create(b, b.getI32Type(), profileWord(0, k), profileWord(1, k),
                                /*high=*/k % 2,
                                /*multiplies=*/true);
  return isConstant(value, 0) ? b.size(0) : arithmetic.join(forEachProblem(value, k));
}

Value Strip::pairAt(Value value, int k) {
  if (!wavefront.varies(value, Wavefront::Members))
    return arithmetic.flip(addendAt(value, k));
  if (Value given = provide(value, 0, k))
    return given;
  auto op = value.getDefiningOp<ApplyOp>();
  ValueRange inputs = op.getInputs();
  if (op.getFunction() == Function::Select) {
    Scalars conditions = forEachProblem(inputs[0], k);
    Value chosen = valueAt(inputs[1], k);
    return arithmetic.select(conditions, chosen, valueAt(inputs[2], k));
  }
  int side = wavefront.varies(inputs[1], Wavefront::Members);
  Value first = valueAt(inputs[side], k);
  if (op.getFunction() == Function::Add)
    return arithmetic.combine(Combiner::Sum, first, addendAt(inputs[1 - side], k));
  Scalars negated = llvm::map_to_vector(forEachProblem(inputs[1], k),
                                        [&](Value each) { return b.apply(Function::Neg, each); });
  return arithmetic.combine(Combiner::Sum, first, arithmetic.join(negated));
}

Value Strip::isColumnInside(int k) {
  return b.less(b.add(place.firstColumn, b.size(k)), b.size(wavefront.columns()));
}

/// What a cell takes from the rows above, computed before the cell to its left replaces any of
/// that. Each state can then stay in its register, where it would else be moved at every step.
void Strip::computeEarlyParts(int k) {
  for (int member : llvm::seq<int>(wavefront.cycle.members.size())) {
    Value value = wavefront.valueOf(member);
    if (!wavefront.isLate(value))
      window.at(member, 0, k) = valueAt(value, k);
    else if (ApplyOp op = matchExtreme(value))
      extremeAt(op, k, /*isEarlyPart=*/true);
  }
}

void Strip::compute() {
  for (int k : llvm::seq(shape.strip)) {
    if (k + 1 < shape.strip)
      computeEarlyParts(k + 1);
    for (int member : llvm::seq<int>(wavefront.cycle.members.size()))
      window.at(member, 0, k) = valueAt(wavefront.valueOf(member), k);
    window.derive(k);
  }
  for (int member : wavefront.stored)
    for (int k : llvm::seq(shape.strip)) {
      WriteOp write = soleWriteOf(wavefront.cycle.members[member]);
      b.store(window.at(member, 0, k), write.getTensor(),
              points[0][k][ValueRange(write.getSubscripts())],
              b.both(problems[0].isValid, isColumnInside(k)));
    }
}

Value Strip::accumulate(const Wavefront::Reader &reader, Value soFar) {
  auto passes = [&](int k, bool alongColumns, Value inside) {
    Scalars all(problems.size(), inside);
    for (Value condition : reader.conditions)
      if (wavefront.varies(condition, Wavefront::Column) == alongColumns &&
          !(place.isNeeded && wavefront.holdsInNeededRows(condition)))
        for (auto [each, holds] : llvm::zip(all, forEachProblem(condition, k)))
          each = b.both(each, holds);
    return all;
  };
  // If strips divide the columns, a strip is inside or outside as a whole.
  bool isEven = b.context.facts.holds(plan::equal(mod(wavefront.columns(), shape.strip), 0));
  Scalars rowPasses = passes(0, /*alongColumns=*/false, isColumnInside(0));
  Value neutral = arithmetic.neutral(reader.combiner, dtypeOf(reader.term));
  // Emitters remember what they compute, so none of that may be inside the branch.
  Scalars terms;
  SmallVector<Scalars> cellPasses;
  for (int k : llvm::seq(shape.strip)) {
    terms.push_back(valueAt(reader.term, k));
    cellPasses.push_back(passes(k, /*alongColumns=*/true, isEven ? nullptr : isColumnInside(k)));
  }
  bool isRare = llvm::any_of(reader.conditions, [&](Value condition) {
    return matchApply(condition, Function::Equal) &&
           !wavefront.varies(condition, Wavefront::Column);
  });
  Value isWanted = isRare ? b.apply(Function::Or, {rowPasses.front(), rowPasses.back()}) : nullptr;
  return b.update(isWanted, soFar, [&]() -> Scalars {
    Value total;
    for (auto [term, conditions] : llvm::zip(terms, cellPasses)) {
      Value kept = arithmetic.select(conditions, term, neutral);
      total = total ? arithmetic.combine(reader.combiner, total, kept) : kept;
    }
    return {
        arithmetic.combine(reader.combiner, soFar, arithmetic.select(rowPasses, total, neutral))};
  })[0];
}

} // namespace heddle::compiler
