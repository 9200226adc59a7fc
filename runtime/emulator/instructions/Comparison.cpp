// Comparisons and selection.

#include "runtime/emulator/instructions/Instructions.h"

#include <cmath>

namespace heddle::emulator {
namespace {

/// A comparison is the set of outcomes for which it holds.
struct Comparison {
  enum Outcome : uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

  Type type;
  int outcomes;
  bool flushes;

  bool holds(Word a, Word b) const {
    if (!type.isFloat()) {
      a = type.extend(a);
      b = type.extend(b);
      return outcomes & (a == b ? Equal : type.less(a, b) ? Less : Greater);
    }
    double x = type.value(a), y = type.value(b);
    if (flushes) {
      x = type.format->flush(x);
      y = type.format->flush(y);
    }
    return outcomes & (x == y ? Equal : x < y ? Less : x > y ? Greater : Unordered);
  }
};

Comparison takeComparison(Decoder &d, Type type) {
  // In the order of their sets of outcomes, from 1 up; then the unsigned ones.
  static constexpr int unsignedOutcomes[] = {1, 3, 4, 6};
  int choice = d.expectOneOf({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu",
                              "gtu", "neu", "geu", "lo", "ls", "hi", "hs"});
  return {type, choice < 14 ? choice + 1 : unsignedOutcomes[choice - 14], d.take("ftz")};
}

/// The `.and`, `.or` or `.xor` of a comparison's result with a last operand.
struct Combination {
  explicit Combination(Decoder &d) : operation(d.takeOneOf({"and", "or", "xor"})) {
    if (operation >= 0)
      condition = d.condition();
  }

  bool apply(bool result, const Warp &warp, int lane) const {
    if (operation < 0)
      return result;
    bool other = (warp[condition.slot][lane] & 1) != condition.isNegated;
    return operation == 0 ? result && other : operation == 1 ? result || other : result != other;
  }

  int operation;
  Condition condition{};
};

void decodeSetPredicate(Decoder &d) {
  Type type = d.takeType();
  Comparison comparison = takeComparison(d, type);
  std::pair<Slot, Slot> results = d.destinationPair();
  Slot left = d.source(type), right = d.source(type);
  d.emit([=, combination = Combination(d)](Warp &warp, Mask lanes) {
    for (int lane : EachLane{lanes}) {
      Word a = warp[left][lane], b = warp[right][lane];
      bool first = comparison.holds(a, b);
      if (results.second != sinkSlot)
        warp[results.second][lane] = combination.apply(
            type.count == 2 ? comparison.holds(a >> type.bits, b >> type.bits) : !first, warp,
            lane);
      warp[results.first][lane] = combination.apply(first, warp, lane);
    }
  });
}

void decodeSet(Decoder &d) {
  Type to = d.takeType(), type = d.takeType();
  Comparison comparison = takeComparison(d, type);
  int bits = to.bits * to.count / type.count;
  Word truth = to.isFloat() ? to.format->encode(1) : lowBits(bits);
  Slot result = d.destination(), left = d.source(type), right = d.source(type);
  d.emitForEachLane([=, combination = Combination(d)](Warp &warp, int lane) {
    Word value = 0;
    for (int i = 0; i < type.count; ++i)
      if (combination.apply(comparison.holds(warp[left][lane] >> i * type.bits,
                                             warp[right][lane] >> i * type.bits),
                            warp, lane))
        value |= truth << i * bits;
    warp[result][lane] = value;
  });
}

void decodeTest(Decoder &d) {
  int test = d.expectOneOf({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  Type type = d.takeType();
  if (!type.isFloat())
    d.reject("only a float can be tested");
  d.lanewise(type, [=](Word a) -> Word {
    double x = type.value(a);
    bool isSubnormal = std::isfinite(x) && type.format->flush(x) != x;
    return std::array{std::isfinite(x),
                      std::isinf(x),
                      !std::isnan(x),
                      std::isnan(x),
                      std::isfinite(x) && !isSubnormal,
                      isSubnormal}[test];
  });
}

} // namespace

bool decodeComparison(Decoder &d) {
  if (d.opcode == "setp")
    decodeSetPredicate(d);
  else if (d.opcode == "set")
    decodeSet(d);
  else if (d.opcode == "selp")
    d.lanewise(d.takeType(), [](Word a, Word b, Word condition) { return condition & 1 ? a : b; });
  else if (d.opcode == "testp")
    decodeTest(d);
  else
    return false;
  return true;
}

} // namespace heddle::emulator
