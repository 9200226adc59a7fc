// A radix sort in shared memory. For each digit, every warp counts its own keys in order, and so
// learns how many equal ones it has before each. A scan over digits and warps then gives each count
// its start, and the keys change places. A short row needs only one count, of the keys that come
// first.

#include "compiler/lanes/Generators.h"
#include "compiler/lanes/LaneBuilder.h"

namespace heddle::compiler {

using namespace expr;
using enum Function;

namespace {

constexpr int digits = SortMapping::digits, lanes = tile::lanesPerWarp;

class SortGenerator {
public:
  SortGenerator(const SortMapping &mapping, const Schedule &schedule, Context &context,
                StringRef name)
      : mapping(mapping), order(mapping.order), warps(schedule.warps), items(mapping.items),
        rowsInBlock(mapping.counted ? warps * lanes / mapping.counted : 1),
        b(mapping.equation()->getParentOp(), context, name, ceilDiv(mapping.rows, rowsInBlock),
          warps * lanes, 1, schedule.dependent) {}
  void run();

private:
  Value at(Value words, Value position) { return b.add(words, b.mul(position, 4)); }
  Value load(Value words, Value position) {
    return b.loadShared(at(words, position), DType::i32)[0];
  }
  Value countsOf(Value someWarp) { return at(counts, b.mul(someWarp, digits)); }
  int width() const { return mapping.counted ? mapping.counted : warps * items * lanes; }
  Value positionOf(int item) {
    if (mapping.counted)
      return b.remainder(b.threadId(), b.size(mapping.counted));
    return b.add(b.add(b.mul(warp, items * lanes), lane), b.size(item * lanes));
  }
  Value digitOf(Value key, Value shift);
  PointEmitter pointAt(int item);

  Value countInWarp(Value digit);
  void scanCounts();
  Scalars sortByDigit(Value shift, ValueRange held);
  Scalars sortByCounting(Value key);

  const SortMapping &mapping;
  OrderOp order;
  int warps, items, rowsInBlock;
  LaneBuilder b;
  Scalars row;
  /// Null if the block has no rows past the last.
  Value isRow;
  Value warp, lane;
  /// In shared memory.
  Value keys, origins, counts, totals;
};

} // namespace

Value SortGenerator::digitOf(Value key, Value shift) {
  Value bits = b.min(b.sub(b.size(order.getShift() + order.getBits()), shift),
                     b.size(SortMapping::digitBits));
  return b.apply(And, {b.apply(ShiftRight, {key, shift}),
                       b.sub(b.apply(ShiftLeft, {b.size(1), bits}), b.size(1))});
}

PointEmitter SortGenerator::pointAt(int item) {
  PointEmitter point(b);
  for (auto [index, value] : llvm::zip(mapping.equation().getIndices(), row))
    point.bind(index, value, /*isInside=*/!isRow);
  point.bind(order.getAlong(), positionOf(item),
             /*isInside=*/extentOf(order.getAlong()) == width());
  return point;
}

/// How many keys with this digit the warp has met so far. A vote on each bit finds the lanes that
/// have the same one, which is quicker than `match`.
Value SortGenerator::countInWarp(Value digit) {
  Value peers = b.size(-1);
  for (int bit : llvm::seq(std::min<int>(order.getBits(), SortMapping::digitBits))) {
    Value isSet = b.apply(NotEqual, {b.apply(And, {digit, b.size(1 << bit)}), b.size(0)});
    Value votes = lane::BallotOp::create(b, b.getI32Type(), isSet);
    peers = b.apply(And, {peers, b.apply(Xor, {votes, b.select(isSet, b.size(0), b.size(-1))})});
  }
  Value below = b.apply(Not, b.apply(ShiftLeft, {b.size(-1), lane}));
  Value ahead = b.apply(Popcount, b.apply(And, {peers, below})),
        earlier = load(countsOf(warp), digit);
  b.barrier(lane::Scope::Warp);
  b.storeShared(b.add(earlier, b.apply(Popcount, peers)), at(countsOf(warp), digit),
                b.equal(ahead, b.size(0)));
  b.barrier(lane::Scope::Warp);
  return b.add(earlier, ahead);
}

/// Replaces each count by the place of its first key. A thread takes each digit.
void SortGenerator::scanCounts() {
  Value digit = b.threadId(),
        takesPart = warps * lanes > digits ? b.less(digit, b.size(digits)) : nullptr;
  Scalars starts = b.update(takesPart, Scalars(warps, b.size(0)), [&] {
    Scalars before;
    Value own = b.size(0);
    for (int other : llvm::seq(warps)) {
      before.push_back(own);
      own = b.add(own, load(countsOf(b.size(other)), digit));
    }
    Value through = own;
    for (int distance = 1; distance < lanes; distance *= 2) {
      Value earlier = b.shuffle(lane::ShuffleMode::Up, through, distance);
      through = b.select(b.less(lane, b.size(distance)), through, b.add(through, earlier));
    }
    b.storeShared(through, at(totals, warp), b.equal(lane, b.size(lanes - 1)));
    return llvm::map_to_vector(before,
                               [&](Value count) { return b.add(count, b.sub(through, own)); });
  });
  b.barrier(lane::Scope::Block);
  b.when(takesPart, [&] {
    Value base = b.size(0);
    for (int other : llvm::seq(digits / lanes - 1))
      base = b.add(base,
                   b.select(b.less(b.size(other), warp), load(totals, b.size(other)), b.size(0)));
    for (auto [other, start] : llvm::enumerate(starts))
      b.storeShared(b.add(base, start), at(countsOf(b.size(other)), digit));
  });
}

/// `held` has the thread's keys, and then where each was at first.
Scalars SortGenerator::sortByDigit(Value shift, ValueRange held) {
  for (int first = 0; first < digits; first += lanes)
    b.storeShared(b.size(0), at(countsOf(warp), b.add(lane, b.size(first))));
  b.barrier(lane::Scope::Warp);
  Scalars earlier = llvm::map_to_vector(
      held.take_front(items), [&](Value key) { return countInWarp(digitOf(key, shift)); });
  b.barrier(lane::Scope::Block);
  scanCounts();
  b.barrier(lane::Scope::Block);
  for (int item : llvm::seq(items)) {
    Value place = b.add(load(countsOf(warp), digitOf(held[item], shift)), earlier[item]);
    b.storeShared(held[item], at(keys, place));
    b.storeShared(held[items + item], at(origins, place));
  }
  b.barrier(lane::Scope::Block);
  Scalars next;
  for (Value words : {keys, origins})
    for (int item : llvm::seq(items))
      next.push_back(load(words, positionOf(item)));
  return next;
}

Scalars SortGenerator::sortByCounting(Value key) {
  constexpr int together = 4;
  Value own = b.threadId(), position = positionOf(0), first = b.sub(own, position);
  Value bits = b.apply(And, {b.apply(ShiftRight, {key, b.size(order.getShift())}),
                             b.size(int32_t(llvm::maskTrailingOnes<uint32_t>(order.getBits())))});
  b.storeShared(bits, at(counts, own));
  b.barrier(lane::Scope::Block);
  Value place = first;
  for (int start = 0; start < mapping.counted; start += together) {
    Scalars others = b.loadShared(at(counts, b.add(first, b.size(start))), DType::i32, together);
    for (auto [offset, other] : llvm::enumerate(others)) {
      Value isTie = b.both(b.equal(other, bits), b.less(b.size(start + offset), position));
      Value isBefore = b.apply(Or, {b.apply(Below, {other, bits}), isTie});
      place = b.add(place, b.convert(isBefore, DType::i32));
    }
  }
  b.storeShared(key, at(keys, place));
  b.storeShared(position, at(origins, place));
  b.barrier(lane::Scope::Block);
  return {load(keys, own), load(origins, own)};
}

void SortGenerator::run() {
  EquationOp equation = mapping.equation();
  plan::Expr length = extentOf(order.getAlong());
  Value number = b.identity(tile::Identity::Cluster);
  if (mapping.counted) {
    number = b.add(
        b.mul(b.convert(number, b.counterFor(mapping.rows)), rowsInBlock),
        b.convert(b.quotient(b.threadId(), b.size(mapping.counted)), b.counterFor(mapping.rows)));
    isRow = b.isInRange(number, mapping.rows);
  }
  row = b.digitsOf(number, llvm::map_to_vector(equation.getIndices().drop_back(), extentOf));
  warp = b.quotient(b.threadId(), b.size(lanes));
  lane = b.remainder(b.threadId(), b.size(lanes));
  keys = b.allocateShared(4 * warps * lanes * items);
  origins = b.allocateShared(4 * warps * lanes * items);
  counts = b.allocateShared(4 * warps * digits);
  totals = b.allocateShared(4 * digits / lanes);

  // What fills the block has the highest key, so it stays past the row's end.
  auto isInRow = [&](int item) {
    return b.both(isRow, length == width() ? nullptr : b.isInRange(positionOf(item), length));
  };
  Scalars held;
  for (int item : llvm::seq(items))
    held.push_back(b.unless(isInRow(item), pointAt(item)[Value(order.getKey())], b.size(-1)));
  for (int item : llvm::seq(items))
    held.push_back(positionOf(item));
  Value first = b.size(order.getShift());
  held = mapping.counted ? sortByCounting(held.front())
         : mapping.passes() == 1
             ? sortByDigit(first, held)
             : b.loop(first, b.size(order.getShift() + order.getBits()),
                      b.size(SortMapping::digitBits), held,
                      [&](Value shift, ValueRange now) { return sortByDigit(shift, now); });

  // All loads come before the first store, which would hold up the later ones.
  SmallVector<std::tuple<Value, Value, Scalars, Value>> stores;
  for (int item : llvm::seq(items)) {
    PointEmitter point = pointAt(item);
    point.bind(order.getSorted(), held[item]);
    point.bind(order.getFrom(), held[items + item]);
    if (!order.getAmong().use_empty())
      point.bind(order.getAmong(),
                 b.sub(positionOf(item), load(counts, digitOf(held[item], first))));
    for (auto write : equation.getOps<WriteOp>()) {
      Scalars subscripts = point[ValueRange(write.getSubscripts())];
      Value isInside = isInRow(item);
      for (auto [d, subscript] : llvm::enumerate(write.getSubscripts()))
        if (plan::Expr size = write.getTensor().getType().getSize(d);
            !isa<BlockArgument>(subscript) || extentOf(subscript) != size)
          isInside = b.both(isInside, b.isInRange(subscripts[d], size));
      stores.emplace_back(point[Value(write.getValue())], write.getTensor(), subscripts, isInside);
    }
  }
  for (auto &[value, tensor, subscripts, isInside] : stores)
    b.store(value, tensor, subscripts, isInside);
  b.finish();
}

void generate(const SortMapping &mapping, const Schedule &schedule, Context &context,
              StringRef name) {
  SortGenerator(mapping, schedule, context, name).run();
}

} // namespace heddle::compiler
