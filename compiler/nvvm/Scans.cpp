// A scan climbs the digits of its axis's layout, joining neighbouring steps into one, and comes
// back down with the state before each:
//
//     digit          on the way up                     on the way down
//     registers      joins its steps in order          takes them, one after another
//     a lane's bit   joins with the other lane's       the later lane takes the earlier's step
//     warps          all meet in shared memory, and each takes the steps of those before it
//
// The highest digit joins nothing, so a scan within one thread is just the recurrence.

#include "compiler/analysis/Dependence.h"
#include "compiler/nvvm/Lowerings.h"
#include "compiler/nvvm/Scalars.h"
#include "compiler/tiles/Scratch.h"

namespace heddle::compiler {

using expr::Function;

namespace {

/// A term, a decay and a restart. The last two may be null.
using Step = std::array<Value, 3>;
using Steps = SmallVector<Step>;

/// One state's steps at one digit.
struct Level {
  tile::Digit digit;
  Steps steps;
  /// At a lane's bit: the steps of the earlier lane, and whether this is the later.
  Steps earlier;
  Value isLater;
};

class Scanner {
public:
  Scanner(Launch &launch, tile::ScanOp op);
  void run();

private:
  Value apply(Function function, ValueRange inputs) {
    return applyFunction(b, function, inputs, type);
  }
  Value take(Step step, Value state);
  Step join(Step first, Step second);
  Step choose(Value condition, Step a, Step c);
  Steps climb(Level &level);
  Values descend(const Level &level, ValueRange above);
  void exchange(ArrayRef<Steps> totals, Values &before, Values &last);
  Values takeAll(ArrayRef<Step> steps, Value &state);
  SharedAddress slotOf(int state, int part);

  Launch &launch;
  Thread &b;
  tile::ScanOp op;
  ScanScratch scratch;
  Fragment tile, states;
  DType type;
};

} // namespace

Scanner::Scanner(Launch &launch, tile::ScanOp op)
    : launch(launch), b(launch.b), op(op), scratch(op), tile(launch.fragmentOf(op.getType(0))),
      states(launch.fragmentOf(op.getStart().getType())), type(expr::dtypeOf(op.getType(0))) {}

Value Scanner::take(Step step, Value state) {
  auto [term, decay, restart] = step;
  Value next = !decay          ? apply(functionOf(op.getCombiner()), {state, term})
               : isFloat(type) ? apply(Function::Fma, {decay, state, term})
                               : b.add(b.mul(decay, state), term);
  return restart ? b.select(restart, term, next) : next;
}

Step Scanner::join(Step first, Step second) {
  Value decay = first[1] ? apply(Function::Mul, {first[1], second[1]}) : Value();
  // A growth that overflowed would turn a state of 0 into NaN.
  if (decay && isFloat(type)) {
    double largest =
        type == DType::f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
    decay = apply(Function::Max, {apply(Function::Min, {decay, b.real(decay.getType(), largest)}),
                                  b.real(decay.getType(), -largest)});
  }
  return {take(second, first[0]), decay, first[2] ? b.bitOr(first[2], second[2]) : Value()};
}

Step Scanner::choose(Value condition, Step a, Step c) {
  for (auto [part, other] : llvm::zip(a, c))
    part = part ? b.select(condition, part, other) : part;
  return a;
}

/// Gives the state before each step, and leaves that after the last.
Values Scanner::takeAll(ArrayRef<Step> steps, Value &state) {
  return llvm::map_to_vector(steps,
                             [&](Step step) { return std::exchange(state, take(step, state)); });
}

Steps Scanner::climb(Level &level) {
  auto [radix, bit] = level.digit;
  Steps joined;
  for (ArrayRef<Step> left = level.steps; !bit && !left.empty(); left = left.drop_front(radix))
    joined.push_back(std::accumulate(left.begin() + 1, left.begin() + radix, left.front(),
                                     std::bind_front(&Scanner::join, this)));
  if (!bit)
    return joined;
  level.isLater = b.equal(b.bitAnd(launch.thread, bit), op.getDescending() ? 0 : bit);
  for (Step own : level.steps) {
    Step other = own;
    for (Value &part : other)
      part = part ? b.shuffle(NVVM::ShflKind::bfly, part, bit) : part;
    level.earlier.push_back(other);
    // Terms alone commute.
    joined.push_back(scratch.parts == 1 ? join(own, other)
                                        : join(choose(level.isLater, other, own),
                                               choose(level.isLater, own, other)));
  }
  return joined;
}

Values Scanner::descend(const Level &level, ValueRange above) {
  Values before;
  int radix = level.digit.radix;
  for (auto [i, start] : llvm::enumerate(above)) {
    Value state = start;
    if (level.isLater)
      before.push_back(b.select(level.isLater, take(level.earlier[i], state), state));
    else
      before.append(takeAll(ArrayRef(level.steps).slice(i * radix, radix), state));
  }
  return before;
}

/// Where the first warp's part of a state's step is.
SharedAddress Scanner::slotOf(int state, int part) {
  int stride = scratch.warps * scratch.elementBytes;
  SharedAddress slot{launch.sharedAddress(*op.getScratch()), part * stride};
  stride *= scratch.parts;
  for (tile::Axis axis : tile::axesOf(op.getStart())) {
    slot.base = b.add(slot.base, b.mul(launch.positionAlong(axis.name), stride));
    slot.offset += states.offsetsOf(state).lookup(axis.name) * stride;
    stride *= axis.size;
  }
  return slot;
}

void Scanner::exchange(ArrayRef<Steps> totals, Values &before, Values &last) {
  Value warp = b.rem(b.div(launch.thread, scratch.warpMask & -scratch.warpMask), scratch.warps);
  if (op.getDescending())
    warp = b.sub(b.i32(scratch.warps - 1), warp);
  Type word = b.getIntegerType(8 * scratch.elementBytes);
  auto partsOf = [](Step &step) {
    return llvm::make_filter_range(step, [](Value part) { return bool(part); });
  };
  b.when(launch.isFirstAmongCopies(states.ownerBits() | scratch.warpMask), [&] {
    for (auto [state, steps] : llvm::enumerate(totals)) {
      Step step = steps.front();
      for (auto [number, part] : llvm::enumerate(partsOf(step))) {
        SharedAddress slot = slotOf(state, number);
        launch.storeShared({b.add(slot.base, b.mul(warp, scratch.elementBytes)), slot.offset},
                           part == step[2] ? b.resize(part, word.getIntOrFloatBitWidth()) : part);
      }
    }
  });
  launch.synchroniseGroup();
  int width = std::min(scratch.warps, 16 / scratch.elementBytes);
  for (auto [state, steps] : llvm::enumerate(totals)) {
    Steps all(scratch.warps, steps.front());
    for (int kind = 0, number = 0; kind < 3; number += bool(all[0][kind++]))
      for (int first = 0; first < scratch.warps && all[0][kind]; first += width) {
        SharedAddress slot = slotOf(state, number);
        slot.offset += first * scratch.elementBytes;
        for (auto [i, part] : llvm::enumerate(
                 launch.loadShared(slot, kind == 2 ? word : all[0][0].getType(), width)))
          all[first + i][kind] = kind == 2 ? b.resize(part, 1) : part;
      }
    Values starts = takeAll(all, last[state]);
    before.push_back(starts.front());
    for (int other = 1; other < scratch.warps; ++other)
      before.back() = b.select(b.equal(warp, other), starts[other], before.back());
  }
  launch.synchroniseGroup();
}

void Scanner::run() {
  SmallVector<tile::Digit> digits;
  for (tile::Digit digit : launch.op.getLayout(op.getAxisAttr()).getDigits())
    if (!digit.threadStride)
      digits.push_back(digit);
    else
      for (int bit = digit.threadStride;
           bit < std::min(digit.threadStride * digit.radix, tile::lanesPerWarp); bit *= 2)
        digits.push_back({2, bit});
  while (scratch.warps == 1 && !digits.empty() && !digits.back().threadStride)
    digits.pop_back();

  auto partOf = [&](Value part) {
    return part ? launch.broadcast(part, op.getType(0)) : Values(tile.size());
  };
  Values terms = partOf(op.getTerm()), decays = partOf(op.getDecay()),
         restarts = partOf(op.getRestart());
  // For each state: its elements in order, the levels above them, and what is left at the top.
  SmallVector<SmallVector<int>> elements(states.size());
  SmallVector<SmallVector<Level>> levels(states.size());
  SmallVector<Steps> totals(states.size());
  for (int i : llvm::seq(tile.size())) {
    int element = op.getDescending() ? tile.size() - 1 - i : i;
    int state = states.elementAt(tile.offsetsOf(element));
    elements[state].push_back(element);
    totals[state].push_back({terms[element], decays[element], restarts[element]});
  }
  for (auto [own, steps] : llvm::zip(levels, totals))
    for (tile::Digit digit : digits)
      steps = climb(own.emplace_back(Level{digit, steps}));

  Values last = launch.valuesOf(op.getStart()), ofWarp, now(tile.size()), before(tile.size());
  if (scratch.warps > 1)
    exchange(totals, ofWarp, last);
  for (int state : llvm::seq(states.size())) {
    Values starts = ofWarp.empty() ? takeAll(totals[state], last[state]) : Values{ofWarp[state]};
    for (const Level &level : llvm::reverse(levels[state]))
      starts = descend(level, starts);
    for (auto [element, start] : llvm::zip(elements[state], starts)) {
      before[element] = start;
      now[element] = take({terms[element], decays[element], restarts[element]}, start);
    }
  }
  launch.define(op.getNow(), now);
  launch.define(op.getBefore(), before);
  launch.define(op.getLast(), last);
}

void lower(Launch &launch, tile::ScanOp op) { Scanner(launch, op).run(); }

} // namespace heddle::compiler
