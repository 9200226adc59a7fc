#include "compiler/frontend/Interval.h"

namespace heddle::frontend {
namespace {

using plan::Expr;

struct Operand : Interval {
  bool isNonNegative;
};

Expr clamp(const Expr &value, const Expr &low, const Expr &high) {
  return min(max(value, low), high);
}

/// For exponents below 128, as a product over their bits.
Expr powerOfTwo(const Expr &exponent) {
  Expr power = 1, factor = 2;
  for (std::int64_t bit = 1; bit <= 64; bit *= 2) {
    power = power * select(mod(floorDiv(exponent, bit), 2), factor, 1);
    if (bit < 64)
      factor = factor * factor;
  }
  return power;
}

Interval between(const Expr &a, const Expr &b) { return {min(a, b), max(a, b)}; }

Interval multiply(const Operand &a, const Operand &b) {
  if (b.isPoint() && b.isNonNegative)
    return {a.low * b.low, a.high * b.low};
  if (a.isPoint() && a.isNonNegative)
    return multiply(b, a);
  if (a.isNonNegative && b.isNonNegative)
    return {max(a.low, 0) * max(b.low, 0), a.high * b.high};
  return hull(between(a.low * b.low, a.high * b.high), between(a.low * b.high, a.high * b.low));
}

/// A quotient is extreme at the ends of the divisor's interval, or where that is -1, 0 or 1.
Interval divide(const Interval &a, const Operand &b) {
  auto by = [&](const Expr &divisor) {
    Interval ends{floorDiv(a.low, divisor), floorDiv(a.high, divisor)};
    return b.isNonNegative ? ends : between(ends.low, ends.high);
  };
  Interval quotient = by(b.low);
  if (b.isPoint())
    return quotient;
  for (const Expr &divisor : {b.high, Expr(-1), Expr(0), Expr(1)})
    quotient = hull(quotient, by(clamp(divisor, b.low, b.high)));
  return quotient;
}

Interval modulo(const Operand &a, const Operand &b) {
  if (a.isPoint() && b.isPoint())
    return {mod(a.low, b.low), mod(a.low, b.low)};
  Expr top = max(b.high - 1, 0);
  return {b.isNonNegative ? Expr(0) : min(b.low + 1, 0),
          select(a.isNonNegative ? Expr(1) : atMost(0, a.low), min(a.high, top), top)};
}

/// What `x << count` multiplies by; a bad count makes it 0.
Operand shiftFactor(const Interval &count) {
  Expr isGood = both(atMost(0, count.low), atMost(count.high, 63));
  return {{select(isGood, powerOfTwo(clamp(count.low, 0, 63)), 0),
           powerOfTwo(clamp(count.high, 0, 63))},
          true};
}

/// A bad count acts as one of 63.
Interval shiftRight(const Interval &a, const Interval &count) {
  Expr least = powerOfTwo(clamp(count.low, 0, 63));
  Expr most = powerOfTwo(select(atMost(0, count.low), clamp(count.high, 0, 63), 63));
  return {min(floorDiv(a.low, least), floorDiv(a.low, most)),
          max(floorDiv(a.high, least), floorDiv(a.high, most))};
}

/// `|` and `^` with a small value that is not negative move the other within an aligned block.
Interval mixBits(const Operand &a, const Operand &b, const Interval &unknown) {
  auto within = [](const Interval &value, const Interval &mask) {
    Expr block = powerOfTwo(bitWidth(mask.high));
    return Interval{floorDiv(value.low, block) * block,
                    (floorDiv(value.high, block) + 1) * block - 1};
  };
  bool prefersFirst = a.isNonNegative && a.high.constant() && atMost(a.high, b.high) != 0;
  if (prefersFirst || (a.isNonNegative && !b.isNonNegative))
    return within(b, a);
  Interval mixed = within(a, b);
  Expr applies = b.isNonNegative ? Expr(1) : atMost(0, b.low);
  return {select(applies, mixed.low, unknown.low), select(applies, mixed.high, unknown.high)};
}

/// `&` with a value that is not negative is between 0 and that value, and else no more than both.
Interval maskBits(const Operand &a, const Operand &b, const Interval &unknown) {
  Expr aMasks = a.isNonNegative ? Expr(1) : atMost(0, a.low);
  Expr bMasks = b.isNonNegative ? Expr(1) : atMost(0, b.low);
  return {select(either(aMasks, bMasks), 0, unknown.low),
          select(aMasks, select(bMasks, min(a.high, b.high), a.high),
                 select(bMasks, b.high, max(a.high, b.high)))};
}

std::optional<Interval> power(const Operand &base, const Operand &exponent) {
  constexpr std::int64_t largest = 8;
  if (base.isPoint() && base.low == 2)
    return shiftFactor(exponent);
  std::int64_t count = exponent.isPoint() ? exponent.low.constant().value_or(-1) : -1;
  if (count < 0 || count > largest)
    return std::nullopt;
  Operand product{{1, 1}, true};
  while (count-- > 0)
    product = {multiply(product, base), base.isNonNegative};
  return product;
}

std::optional<Interval> intervalOf(Function function, const std::vector<Operand> &operands) {
  using enum Function;
  const Operand &a = operands.front(), &b = operands.back();
  const Interval unknown = Interval::of(DType::i64);
  if (function == Min || function == Max) {
    auto pick = function == Min ? plan::min : plan::max;
    Interval extreme = a;
    for (const Operand &operand : operands)
      extreme = {pick(extreme.low, operand.low), pick(extreme.high, operand.high)};
    return extreme;
  }
  // clang-format off
  switch (function) {
  case Add:        return Interval{a.low + b.low, a.high + b.high};
  case Sub:        return Interval{a.low - b.high, a.high - b.low};
  case Mul:        return multiply(a, b);
  case FloorDiv:   return divide(a, b);
  case Mod:        return modulo(a, b);
  case Pow:        return power(a, b);
  case Neg:        return Interval{-a.high, -a.low};
  case Abs:        return Interval{max(max(a.low, -a.high), 0), max(-a.low, a.high)};
  case And:        return maskBits(a, b, unknown);
  case Or:
  case Xor:        return mixBits(a, b, unknown);
  case Not:        return Interval{-a.high - 1, -a.low - 1};
  case ShiftLeft:  return multiply(a, shiftFactor(b));
  case ShiftRight: return shiftRight(a, b);
  case Popcount:   return Interval{0, select(atMost(0, a.low), bitWidth(a.high), 64)};
  case Select:     return hull(operands[1], b);
  case Floor:
  case Ceil:
  case Round:      return a;
  default:         return std::nullopt;
  }
  // clang-format on
}

} // namespace

Interval Interval::of(DType integerType) {
  auto [lowest, highest] = integerRange(integerType);
  return {lowest, highest};
}

Interval hull(const Interval &a, const Interval &b) {
  return {min(a.low, b.low), max(a.high, b.high)};
}

std::optional<Bounds> boundsOf(Function function, std::span<const Bounds> operands) {
  auto applyTo = [&](Interval Bounds::*which) {
    std::vector<Operand> intervals;
    for (const Bounds &operand : operands)
      intervals.push_back({operand.*which, operand.isNonNegative()});
    return intervalOf(function, intervals);
  };
  std::optional<Interval> inCall = applyTo(&Bounds::inCall);
  if (!inCall)
    return std::nullopt;
  std::optional<Interval> always = applyTo(&Bounds::always);
  return always ? std::optional(Bounds{*inCall, *always}) : std::nullopt;
}

} // namespace heddle::frontend
