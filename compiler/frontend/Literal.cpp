#include "compiler/frontend/Literal.h"

#include "compiler/frontend/Arithmetic.h"

#include <algorithm>
#include <bit>

namespace heddle::frontend {
namespace {

using plan::compute;
using plan::Operation;

Wide multiply(Wide a, Wide b) { return compute(Operation::Multiply, a, b); }

Wide power(Wide base, Wide exponent) {
  Wide result = 1;
  for (; exponent > 0; exponent >>= 1) {
    if ((exponent & 1) != 0)
      result = multiply(result, base);
    if (exponent > 1)
      base = multiply(base, base);
  }
  return result;
}

Wide applyExactly(Function function, Wide a, Wide b) {
  using enum Function;
  constexpr int bits = 128;
  // clang-format off
  switch (function) {
  case Add:        return compute(Operation::Add, a, b);
  case Sub:        return compute(Operation::Add, a, multiply(b, -1));
  case Mul:        return multiply(a, b);
  case FloorDiv:   return compute(Operation::FloorDiv, a, b);
  case Mod:        return compute(Operation::Mod, a, b);
  case Pow:        return power(a, b);
  case Neg:        return multiply(a, -1);
  case Abs:        return a < 0 ? multiply(a, -1) : a;
  case Min:        return std::min(a, b);
  case Max:        return std::max(a, b);
  case And:        return a & b;
  case Or:         return a | b;
  case Xor:        return a ^ b;
  case Not:        return ~a;
  case ShiftLeft:  return b < 0 || a == 0 ? 0 : multiply(a, power(2, b));
  case ShiftRight: return a >> (b < 0 || b >= bits ? bits - 1 : b);
  case Popcount:   return std::popcount(static_cast<std::uint64_t>(a));
  case Equal:      return a == b;
  case NotEqual:   return a != b;
  case Less:       return a < b;
  case LessEqual:  return a <= b;
  case IsNan:      return 0;
  default:         return a; // Rounding leaves an integer alone.
  }
  // clang-format on
}

} // namespace

double realOf(Literal literal) {
  return std::visit([](auto value) { return static_cast<double>(value); }, literal);
}

Number convertLiteral(Literal literal, DType type) {
  const Wide *integer = std::get_if<Wide>(&literal);
  if (integer && *integer == static_cast<std::int64_t>(*integer))
    return convert(static_cast<std::int64_t>(*integer), type);
  return convert(realOf(literal), type);
}

bool holdsExactly(DType type, Literal literal) {
  if (isFloat(type))
    return std::get<double>(convertLiteral(literal, type)) == realOf(literal);
  const Wide *integer = std::get_if<Wide>(&literal);
  auto [lowest, highest] = integerRange(type);
  return integer && *integer >= lowest && *integer <= highest;
}

std::optional<Literal> fold(Function function, std::span<const Literal> operands) {
  auto isReal = [](Literal literal) { return std::holds_alternative<double>(literal); };
  if (function == Function::Select) {
    Literal chosen = operands[realOf(operands[0]) != 0 ? 1 : 2];
    return isReal(operands[1]) || isReal(operands[2]) ? realOf(chosen) : chosen;
  }
  if (hasFixedTypes(function))
    return std::nullopt;
  Literal a = operands.front(), b = operands.back();
  if (!isReal(a) && !isReal(b) && !isRealValued(function) &&
      (function != Function::Pow || realOf(b) >= 0))
    return applyExactly(function, std::get<Wide>(a), std::get<Wide>(b));
  if (isBitwise(function))
    return std::nullopt;
  double result = applyReal(function, realOf(a), realOf(b));
  if (isComparison(function) || function == Function::IsNan)
    return Wide(result != 0);
  return result;
}

} // namespace heddle::frontend
