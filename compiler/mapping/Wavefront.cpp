#include "compiler/mapping/Wavefront.h"

namespace heddle::compiler {

using namespace expr;
using plan::Expr;

Wavefront::Wavefront(RecurrenceOp op, Context &context) : cycle(op) {
  for (EquationOp member : cycle.members)
    for (BlockArgument index : member.getIndices())
      dimensions[index] = index.getArgNumber();
  for (EquationOp reader : cycle.readers) {
    ReduceOp loop = *reader.getOps<ReduceOp>().begin();
    for (auto [index, d] : llvm::zip(reader.getIndices(), cycle.parallel))
      dimensions[index] = d;
    for (auto [index, d] : llvm::zip(loop.getIndices(), cycle.sweeps))
      dimensions[index] = d;
    auto accumulator = *loop.getOps<AccumulateOp>().begin();
    auto mask = accumulator.getTerms().front().getDefiningOp<MaskOp>();
    readers.push_back({accumulator.getCombiner(), mask.getValue(), conjunctsOf(mask.getWhere()),
                       soleWriteOf(reader)});
  }
  for (int d : cycle.parallel)
    batchExtents.push_back(cycle.extents[d]);
  for (int member : llvm::seq<int>(cycle.members.size())) {
    states.push_back({dtypeOf(valueOf(member))});
    if (tensorTypeOf(cycle.tensorOf(member)).getSize(cycle.sweeps.front()) != 0)
      stored.push_back(member);
  }

  // A profile saves most. Next, a length is best spent on the rows, where it ends a loop.
  auto meritOf = [&](int rowSweep) {
    orient(rowSweep);
    return 2 * findProfile(context.facts).has_value() + hasLengths(rowDimension);
  };
  int first = meritOf(0), second = meritOf(1);
  orient(second > first);
  profile = findProfile(context.facts);
  findTaps();
  if (context.target.hasDpx)
    findPacking(context.facts);
  shareBetweenCells();
}

void Wavefront::orient(int rowSweep) {
  rowDimension = cycle.sweeps[rowSweep];
  columnDimension = cycle.sweeps[1 - rowSweep];
  variations.clear();
}

bool Wavefront::varies(Value value, int with) {
  if (!variations.contains(value)) {
    int bits = 0;
    auto read = value.getDefiningOp<ReadOp>();
    if (auto *index = dimensions.find(value); index != dimensions.end()) {
      bits = index->second == rowDimension      ? Row
             : index->second == columnDimension ? Column
                                                : Batch;
    } else if (read && cycle.memberOf(read.getTensor())) {
      bits = Batch | Row | Column | Members;
    } else {
      for (Value input : value.getDefiningOp()->getOperands())
        bits |= varies(input, ~0) ? variations[input] : 0;
    }
    variations[value] = bits;
  }
  return variations[value] & with;
}

std::optional<std::pair<int, int64_t>> Wavefront::matchRangeCheck(Value value) const {
  ApplyOp check = matchApply(value, Function::Below);
  std::optional<Shift> shift = check ? shiftOf(check.getInputs()[0]) : std::nullopt;
  if (!shift || !shift->index || !shift->offset.constant())
    return std::nullopt;
  int d = dimensions.lookup(shift->index);
  int64_t back = *shift->offset.constant() * (cycle.isDescending(d) ? 1 : -1);
  if (back < 0 || sizeOf(check.getInputs()[1]) != cycle.extents[d])
    return std::nullopt;
  return std::pair(d, back);
}

SmallVector<Wavefront::Bound> Wavefront::boundsOn(int dimension) {
  auto match = [&](Value condition) -> std::optional<Bound> {
    auto op = condition.getDefiningOp<ApplyOp>();
    using enum Function;
    if (!op || !llvm::is_contained({Less, LessEqual, Equal}, op.getFunction()))
      return std::nullopt;
    for (int side = 0; side <= int(op.getFunction() == Equal); ++side) {
      std::optional<Shift> shift = shiftOf(op.getInputs()[side]);
      Value other = op.getInputs()[1 - side];
      if (shift && shift->index && dimensions.lookup(shift->index) == dimension &&
          shift->offset == 0 && !varies(other, Row | Column))
        return Bound{other, op.getFunction() == Less, condition};
    }
    return std::nullopt;
  };
  SmallVector<Bound> bounds;
  for (const Reader &reader : readers)
    if (const auto *found = llvm::find_if(reader.conditions, match);
        found != reader.conditions.end())
      bounds.push_back(*match(*found));
  if (bounds.size() < readers.size() || !stored.empty() || cycle.isDescending(dimension))
    bounds.clear();
  return bounds;
}

bool Wavefront::holdsInNeededRows(Value condition) {
  SmallVector<Bound> bounds = boundsOn(rowDimension);
  return bounds.size() == 1 && bounds.front().condition == condition &&
         !matchApply(condition, Function::Equal);
}

bool Wavefront::hasLengths(int dimension) {
  return llvm::any_of(boundsOn(dimension), [&](Bound bound) { return varies(bound.value, Batch); });
}

std::optional<Wavefront::Profile> Wavefront::findProfile(Facts &facts) {
  constexpr double mostLetters = 64;
  auto match = [&](Value value) -> std::optional<Profile> {
    Profile found{value};
    auto takes = [&](Value letter, std::optional<Expr> letters) {
      if (!found.letter && letters)
        found = {value, letter, *letters};
      return found.letter == letter && found.letters == letters;
    };
    for (Operation *op : coneOf(value, cycle.op, [&](Value v) { return !varies(v, Column); }))
      for (mlir::OpOperand &use : op->getOpOperands()) {
        if (varies(use.get(), Column) || !varies(use.get(), Batch | Row))
          continue;
        auto read = dyn_cast<ReadOp>(op);
        ApplyOp check = matchApply(use.get(), Function::Below);
        if (!(read
                  ? takes(use.get(), read.getTensor().getType().getSize(use.getOperandNumber() - 1))
                  : check && takes(check.getInputs()[0], sizeOf(check.getInputs()[1]))))
          return std::nullopt;
      }
    if (!found.letter || facts.estimate(found.letters) > mostLetters)
      return std::nullopt;
    found.capacity = static_cast<int>(facts.estimate(found.letters));
    return facts.holds(atMost(found.letters, found.capacity)) ? std::optional(found) : std::nullopt;
  };
  for (ApplyOp op : collect<ApplyOp>(cycle.op))
    for (Value input : op.getInputs())
      if (varies(op, Members) && !varies(input, Members) && varies(input, Row) &&
          varies(input, Column) && (input.getType().isInteger(32) || input.getType().isF32()))
        if (std::optional<Profile> found = match(input))
          return found;
  return std::nullopt;
}

void Wavefront::findTaps() {
  for (ReadOp read : collect<ReadOp>(cycle.op))
    if (std::optional<int> member = cycle.memberOf(read.getTensor())) {
      taps[read] = {*member};
      if (llvm::is_contained(cycle.reads, read))
        taps[read] = {*member, static_cast<int>(*cycle.stepsBack(read, rowDimension)),
                      static_cast<int>(*cycle.stepsBack(read, columnDimension))};
    }
  for (ApplyOp op : collect<ApplyOp>(cycle.op))
    if (auto check = matchRangeCheck(op);
        check && check->first == rowDimension && check->second <= longestStrip)
      edgeRows = std::max<int>(edgeRows, check->second);
}

/// `H[i, j - 1] - open` and `H[i - 1, j] - open` are one subtraction, seen from two cells.
void Wavefront::shareBetweenCells() {
  auto sums = llvm::filter_to_vector(collect<ApplyOp>(cycle.op), [&](ApplyOp op) {
    return llvm::is_contained({Function::Add, Function::Sub}, op.getFunction()) &&
           op.getType().isInteger(32) && taps.contains(op.getInputs()[0]) &&
           sizeOf(op.getInputs()[1]);
  });
  for (ApplyOp sum : sums) {
    Tap tap = taps[sum.getInputs()[0]];
    auto alike = llvm::filter_to_vector(sums, [&](ApplyOp other) {
      Tap from = taps[other.getInputs()[0]];
      return !taps.contains(other) && other.getFunction() == sum.getFunction() &&
             from.state == tap.state && from.up + from.left > 0 &&
             sizeOf(other.getInputs()[1]) == sizeOf(sum.getInputs()[1]);
    });
    if (alike.size() < 2)
      continue;
    for (ApplyOp other : alike) {
      Tap from = taps[other.getInputs()[0]];
      taps[other] = {static_cast<int>(states.size()), from.up, from.left};
    }
    states.push_back({.type = DType::i32, .derivation = sum, .base = tap.state});
  }
  for (auto [value, tap] : taps) {
    if (llvm::all_of(value.getUsers(), [&](Operation *user) {
          return isa<ApplyOp>(user) && taps.contains(user->getResult(0));
        }))
      continue;
    State &state = states[tap.state];
    state.up = std::max(state.up, tap.up);
    state.left = std::max(state.left, tap.left);
    if (state.derivation)
      states[state.base].left = std::max(states[state.base].left, tap.left);
  }
}

bool Wavefront::isLate(Value value) {
  if (!varies(value, Members))
    return false;
  if (!late.contains(value)) {
    auto tap = taps.find(value);
    bool found = tap == taps.end()
                     ? llvm::any_of(value.getDefiningOp()->getOperands(),
                                    [&](Value input) { return isLate(input); })
                     : !tap->second.up && (tap->second.left || isLate(valueOf(tap->second.state)));
    late[value] = found;
  }
  return late[value];
}

SmallVector<Value> Wavefront::operandsOf(ApplyOp extreme) {
  SmallVector<Value> operands;
  for (Value input : extreme.getInputs())
    if (ApplyOp inner = matchApply(input, extreme.getFunction());
        inner && input.hasOneUse() && varies(input, Members))
      operands.append(operandsOf(inner));
    else
      operands.push_back(input);
  // A 0 at the very end is free, since the instruction has a form that clamps.
  auto order = [&](Value value) { return isConstant(value, 0) ? 2 : int(isLate(value)); };
  llvm::stable_sort(operands, [&](Value a, Value b) { return order(a) < order(b); });
  return operands;
}

/// Cells that only add other values to states, and choose among the sums, move by a bounded
/// `growth` from the cells that they read, or start afresh from a value below `start`. So a cell
/// that is `n` cells away from values within `x` is within `x + n * growth`, and so is every sum on
/// the way to it. Either that holds the whole matrix in 16 bits; or the generator checks whatever
/// enters a strip, and the whole strip every few steps, which bounds `n`.
void Wavefront::findPacking(Facts &facts) {
  // The two extremes of 16 bits are left to stand for an empty maximum or minimum.
  constexpr int64_t largest = 32766, leastLimit = 4096;
  bool fits = stored.empty();
  Expr start = 0;
  DenseMap<Value, Expr> known;
  auto growthOf = [&](auto &self, Value value) -> Expr {
    fits &= value.getType().isInteger(32);
    if (!varies(value, Members)) {
      start = max(start, magnitudeOf(value));
      return 0;
    }
    if (auto tap = taps.find(value); tap != taps.end())
      return tap->second.up || tap->second.left ? 0 : self(self, valueOf(tap->second.state));
    auto op = value.getDefiningOp<ApplyOp>();
    if (fits &= bool(op); !fits || known.contains(value))
      return known.lookup(value);
    Value a = op.getInputs().drop_back().empty() ? value : op.getInputs().drop_back().back();
    Value b = op.getInputs().back();
    using enum Function;
    if (op.getFunction() == Add && varies(b, Members))
      std::swap(a, b);
    Expr growth;
    if (llvm::is_contained({Add, Sub}, op.getFunction()) && !varies(b, Members))
      growth = self(self, a) + magnitudeOf(b);
    else if (llvm::is_contained({Min, Max}, op.getFunction()) ||
             (op.getFunction() == Select && !varies(op.getInputs()[0], Members)))
      growth = max(self(self, a), self(self, b));
    else
      fits = false;
    return known[value] = growth;
  };
  Expr growth = 0;
  for (int member : llvm::seq<int>(cycle.members.size()))
    growth = max(growth, growthOf(growthOf, valueOf(member)));
  for (const Reader &reader : readers) {
    growth = max(growth, growthOf(growthOf, reader.term));
    fits &= llvm::is_contained({Combiner::Max, Combiner::Min}, reader.combiner) &&
            llvm::none_of(reader.conditions, [&](Value each) { return varies(each, Members); });
  }
  if (!fits)
    return;
  canPack = facts.holds(atMost(start + (rows() + columns() + 2) * growth, largest));
  if (canPack)
    return;
  limit = largest - (stepsPerCheck + longestStrip + 2) * growth;
  canPack = facts.holds(atMost(max(start, leastLimit), *limit));
}

} // namespace heddle::compiler
