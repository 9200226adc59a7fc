#include "compiler/reference/Operations.h"

#include "compiler/frontend/Arithmetic.h"
#include "compiler/frontend/Philox.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace heddle::reference {
namespace {

using frontend::applyReal;
using frontend::Function;
using enum Function;

/// An approximate function may be off by 4 units in the last place, which is 8 roundings, and we
/// round once too.
constexpr double approximationUnits = 9;
/// Of `tanh.approx` and its like.
constexpr double coarseError = 0x1.2p-11;

/// How far `to` is from `from`, where NaN is far from every number.
double distance(double from, double to) {
  if (from == to || (std::isnan(from) && std::isnan(to)))
    return 0;
  return std::isnan(from - to) ? unbounded : std::abs(from - to);
}

/// How far a monotonic function moves from `center` over the values that a cell allows.
double spread(const Cell &cell, double center, auto function) {
  if (cell.bound == 0)
    return 0;
  return std::max(distance(center, function(cell.real - cell.bound)),
                  distance(center, function(cell.real + cell.bound)));
}

/// `bound` is what a function's operands allow, before it adds `error` of its own.
[[gnu::always_inline]] inline Cell settle(const Precision &precision, double exact, double bound,
                                          double error) {
  if (bound == unbounded) [[unlikely]]
    return realCell(precision.round(exact), unbounded);
  return precision.settle(exact, bound + error);
}

/// The bound of the lesser or greater of two values `gap` apart.
double boundOfChoice(const Cell &chosen, const Cell &other, double gap) {
  return other.bound == unbounded ? unbounded : std::fmax(chosen.bound, other.bound - gap);
}

/// An approximation may take a subnormal operand for 0.
Cell flushed(Cell cell, const Precision &precision) {
  if (precision.isSingle && std::abs(cell.real) < precision.tiny)
    cell.bound += std::abs(cell.real);
  return cell;
}

Cell divide(const Cell &a, const Cell &b, const Precision &precision, bool isExact) {
  double exact = a.real / b.real, divisor = std::abs(b.real);
  if (isExact && a.bound + b.bound == 0)
    return realCell(precision.round(exact));
  if (b.bound > 0 && b.bound >= divisor)
    return realCell(precision.round(exact), unbounded);
  double moved = a.bound + (b.bound > 0 ? std::abs(exact) * b.bound : 0);
  // Division by way of a reciprocal gives 0 where that is subnormal.
  double relative = isExact                        ? 2 * precision.unit
                    : divisor * precision.tiny > 1 ? 1
                                                   : approximationUnits * precision.unit;
  return settle(precision, exact, moved > 0 && divisor > 0 ? moved / (divisor - b.bound) : 0,
                relative * std::abs(exact) + (a.real != 0 ? precision.tiny : 0));
}

Cell floorDivide(const Cell &a, const Cell &b, const Precision &precision) {
  double whole = precision.isSingle ? frontend::realFloorDivide(float(a.real), float(b.real))
                                    : frontend::realFloorDivide(a.real, b.real);
  if (a.bound + b.bound == 0)
    return realCell(whole);
  Cell quotient = divide(a, b, precision, /*isExact=*/false);
  return realCell(whole, spread(quotient, whole, [](double x) { return std::floor(x); }));
}

Cell modulo(const Cell &a, const Cell &b, const Precision &precision) {
  double exact = frontend::realModulo(a.real, b.real);
  double moved = a.bound + (b.bound > 0 ? (std::abs(a.real / b.real) + 1) * b.bound : 0);
  bool mayWrap = moved > 0 && std::min(std::abs(exact), std::abs(b.real - exact)) <= moved;
  return settle(precision, exact, moved + (mayWrap ? std::abs(b.real) : 0),
                2 * precision.unit * std::abs(exact));
}

Cell power(const Cell &a, const Cell &b, const Precision &precision) {
  double exact = std::pow(a.real, b.real);
  double moved = spread(a, exact, [&](double base) { return std::pow(base, b.real); }) +
                 spread(b, exact, [&](double exponent) { return std::pow(a.real, exponent); });
  double units = exact == 0 ? 0 : approximationUnits * (1 + std::abs(std::log2(std::abs(exact))));
  return settle(precision, exact, 2 * moved,
                units * precision.unit * std::abs(exact) + precision.tiny);
}

Cell approximate(Function function, const Cell &a, const Precision &precision, bool isCoarse) {
  double exact = applyReal(function, a.real);
  bool isWave = function == Sin || function == Cos;
  double moved = isWave ? std::min(a.bound, 2.0)
                        : spread(a, exact, [&](double x) { return applyReal(function, x); });
  double units = approximationUnits;
  if ((function == Exp || function == Exp2) && exact != 0)
    units += 4 * std::abs(a.real); // The exponent is rounded after a constant is folded into it.
  double error = units * precision.unit * std::abs(exact) + precision.tiny;

  // The hardware's error in these is absolute near their zeros.
  bool saturates = function == Tanh || function == Erf;
  if (isWave || saturates || function == Log || function == Log2)
    error += approximationUnits * precision.unit;
  if (isCoarse && precision.isSingle && (isWave || saturates))
    error += coarseError;
  return settle(precision, exact, moved, error);
}

template <Function function>
[[gnu::always_inline]] inline Cell onReals(const Cell &a, const Cell &b, const Precision &precision,
                                           Liberties liberties) {
  if constexpr (function == Add || function == Sub || function == Mul) {
    double exact = applyReal(function, a.real, b.real), x = std::abs(a.real), y = std::abs(b.real);
    double moved = a.bound + b.bound;
    if (moved == 0 && precision.isSingle && precision.round(exact) == exact &&
        !liberties.isRescaled)
      return realCell(exact);
    if (function == Mul && moved > 0 && moved != unbounded && std::isfinite(exact))
      moved = x * b.bound + y * a.bound + a.bound * b.bound;
    double scale = function == Mul ? x * y : x + y;
    return settle(precision, exact, moved,
                  2 * precision.unit * scale + (scale > 0 ? precision.tiny : 0));
  } else if constexpr (function == Div) {
    return liberties.isExact
               ? divide(a, b, precision, true)
               : divide(flushed(a, precision), flushed(b, precision), precision, false);
  } else if constexpr (function == FloorDiv) {
    return floorDivide(a, b, precision);
  } else if constexpr (function == Mod) {
    return modulo(a, b, precision);
  } else if constexpr (function == Pow) {
    return power(flushed(a, precision), b, precision);
  } else if constexpr (function == Neg || function == Abs) {
    return realCell(applyReal(function, a.real), a.bound);
  } else if constexpr (function == Min || function == Max) {
    double chosen = applyReal(function, a.real, b.real), gap = distance(a.real, b.real);
    return realCell(chosen, chosen == a.real ? boundOfChoice(a, b, gap) : boundOfChoice(b, a, gap));
  } else if constexpr (frontend::isComparison(function)) {
    double doubt = a.bound + b.bound;
    return integerCell(applyReal(function, a.real, b.real) != 0,
                       doubt > 0 && distance(a.real, b.real) <= doubt);
  } else if constexpr (function == IsNan) {
    return integerCell(std::isnan(a.real), a.bound == unbounded);
  } else if constexpr (function == Floor || function == Ceil || function == Round) {
    double whole = applyReal(function, a.real);
    return realCell(whole, spread(a, whole, [](double x) { return applyReal(function, x); }));
  } else {
    return approximate(function, flushed(a, precision), precision, liberties.isCoarse);
  }
}

std::uint64_t integerPower(std::uint64_t base, std::int64_t exponent) {
  if (exponent < 0 && base != 1 && base != ~std::uint64_t{0})
    return 0;
  std::uint64_t result = 1;
  for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1, base *= base)
    if ((bits & 1) != 0)
      result *= base;
  return result;
}

/// Wraps at 64 bits. `width` is that of the type, and 1 for `bool`.
[[gnu::always_inline]] inline std::uint64_t applyInteger(Function function, std::int64_t a,
                                                         std::int64_t b, unsigned width) {
  auto x = static_cast<std::uint64_t>(a), y = static_cast<std::uint64_t>(b);
  auto leavesBorrow = [&] { return a % b != 0 && (a < 0) != (b < 0); };
  // clang-format off
  switch (function) {
  case Add:        return x + y;
  case Sub:        return x - y;
  case Mul:        return x * y;
  case FloorDiv:   return b == 0 ? 0 : b == -1 ? 0 - x : a / b - leavesBorrow();
  case Mod:        return b == 0 || b == -1 ? 0 : a % b + (leavesBorrow() ? b : 0);
  case Pow:        return integerPower(x, b);
  case Neg:        return 0 - x;
  case Abs:        return a < 0 ? 0 - x : x;
  case Min:        return std::min(a, b);
  case Max:        return std::max(a, b);
  case And:        return x & y;
  case Or:         return x | y;
  case Xor:        return x ^ y;
  case Not:        return width == 1 ? x ^ 1 : ~x;
  case ShiftLeft:  return y < width ? x << y : 0;
  case ShiftRight: return a >> (y < width ? y : 63);
  case Popcount:   return std::popcount(x << (64 - width));
  case Equal:      return a == b;
  case NotEqual:   return a != b;
  case Less:       return a < b;
  case LessEqual:  return a <= b;
  default:         return 0;
  }
  // clang-format on
}

/// For integers that come from floating point, and so are in doubt.
double integerBound(Function function, const Cell &a, const Cell &b, unsigned width) {
  auto x = static_cast<double>(a.integer), y = static_cast<double>(b.integer);
  if (frontend::isComparison(function))
    return std::abs(x - y) <= a.bound + b.bound;
  if (width == 1) {
    auto decides = [&](const Cell &cell) {
      return cell.bound == 0 && function == (cell.integer != 0 ? Or : And);
    };
    return !decides(a) && !decides(b);
  }
  if (a.bound + b.bound == unbounded)
    return unbounded;
  if (function == Mul)
    return std::abs(x) * b.bound + std::abs(y) * a.bound + a.bound * b.bound;
  if (function == Add || function == Sub)
    return a.bound + b.bound;
  bool keepsDistance = function == Neg || function == Abs || function == Min || function == Max;
  return keepsDistance ? std::max(a.bound, b.bound) : unbounded;
}

template <Function function>
void applyToLanes(DType type, Liberties liberties, Lanes a, Lanes b, std::span<Cell> results) {
  if (isFloat(type)) {
    Precision precision(type);
    for (std::size_t lane = 0; lane < results.size(); ++lane)
      results[lane] = onReals<function>(a[lane], b[lane], precision, liberties);
    return;
  }
  unsigned width = type == DType::boolean ? 1 : storageBits(type);
  for (std::size_t lane = 0; lane < results.size(); ++lane) {
    const Cell &x = a[lane], &y = b[lane];
    std::uint64_t bits = applyInteger(function, x.integer, y.integer, width);
    results[lane] =
        integerCell(width == 32 ? static_cast<std::int32_t>(bits) : static_cast<std::int64_t>(bits),
                    x.bound + y.bound == 0 ? 0 : integerBound(function, x, y, width));
  }
}

/// A loop for each function, so that none decides per lane what to do.
constexpr auto laneLoops = []<std::size_t... functions>(std::index_sequence<functions...>) {
  return std::array{applyToLanes<Function(functions)>...};
}(std::make_index_sequence<std::size_t(Round) + 1>());

void selectLanes(DType type, std::span<const Lanes> operands, std::span<Cell> results) {
  for (std::size_t lane = 0; lane < results.size(); ++lane) {
    const Cell &condition = operands[0][lane];
    Cell &result = results[lane] = operands[condition.integer != 0 ? 1 : 2][lane];
    if (condition.bound == 0)
      continue;
    const Cell &other = operands[condition.integer != 0 ? 2 : 1][lane];
    double gap = isFloat(type) ? distance(result.real, other.real)
                               : std::abs(double(result.integer) - double(other.integer));
    result.bound = std::max(result.bound, gap + other.bound);
  }
}

/// Nothing is near to a pattern of bits, and a NaN's is not defined.
Cell applyFixed(Function function, const Cell &a, const Cell &b) {
  double bound = a.bound + b.bound > 0 ? unbounded : 0;
  if (function == Bits)
    return integerCell(std::bit_cast<std::int32_t>(float(a.real)),
                       std::isnan(a.real) ? unbounded : bound);
  if (function == FromBits)
    return realCell(std::bit_cast<float>(std::int32_t(a.integer)), bound);
  return realCell(frontend::philox::uniform(a.integer, b.integer), bound);
}

double realOf(Number number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

/// The most that rounding to a narrow type, up or down, moves a value.
double spacingAt(double value, DType type) {
  return type == DType::bf16
             ? 0x1p-7 * std::abs(value) + 0x1p-126
             : 0x1p-10 * std::abs(value) + (type == DType::f16 ? 0x1p-24 : 0x1p-126);
}

} // namespace

void applyFunction(Function function, DType type, Liberties liberties,
                   std::span<const Lanes> operands, std::span<Cell> results) {
  if (function == Select)
    return selectLanes(type, operands, results);
  if (!frontend::hasFixedTypes(function))
    return laneLoops[std::size_t(function)](type, liberties, operands.front(), operands.back(),
                                            results);
  for (std::size_t lane = 0; lane < results.size(); ++lane)
    results[lane] = applyFixed(function, operands.front()[lane], operands.back()[lane]);
}

void applyLogistic(DType type, Liberties liberties, Lanes values, std::span<Cell> results) {
  Precision precision(type);
  auto logistic = [&](double x) { return 1 / (1 + precision.round(std::exp(x))); };
  // It is also `(1 - tanh(x / 2)) / 2`.
  double least = liberties.isCoarse && precision.isSingle ? coarseError / 2 : precision.tiny;
  for (std::size_t lane = 0; lane < results.size(); ++lane) {
    const Cell &x = values[lane];
    double exact = logistic(x.real);
    double units = 2 * approximationUnits + (exact > 0 && exact < 1 ? 4 * std::abs(x.real) : 0);
    results[lane] = settle(precision, exact, spread(x, exact, logistic),
                           units * precision.unit * exact + least);
  }
}

Cell combine(Function function, DType type, const Cell &a, const Cell &b) {
  Cell result;
  laneLoops[std::size_t(function)](type, {}, {&a}, {&b}, {&result, 1});
  return result;
}

void convertLanes(DType from, DType to, Liberties liberties, Lanes values,
                  std::span<Cell> results) {
  bool areIntegers = !isFloat(from) && !isFloat(to);
  auto [lowest, highest] = integerRange(to);
  for (std::size_t lane = 0; lane < results.size(); ++lane) {
    const Cell &value = values[lane];
    if (areIntegers) {
      results[lane] = integerCell(std::clamp(value.integer, lowest, highest), value.bound);
      continue;
    }
    Number before = numberOf(value, from), after = convert(before, to);
    Cell &result = results[lane] = cellOf(after);
    double exact = realOf(before), rounded = realOf(after);
    result.bound = value.bound == unbounded
                       ? unbounded
                       : spread(realCell(exact, value.bound), rounded,
                                [&](double x) { return realOf(convert(x, to)); });
    bool mayRoundOtherwise = liberties.isShifted
                                 ? exact != 0 || value.bound > 0
                                 : to == DType::tf32 && (exact != rounded || value.bound > 0);
    if (mayRoundOtherwise && std::isfinite(rounded))
      result.bound = liberties.isShifted ? value.bound + spacingAt(exact, to)
                                         : result.bound + spacingAt(exact, to);
  }
}

} // namespace heddle::reference
