#pragma once

#include "compiler/frontend/Program.h"

#include <cmath>

/// What the scalar functions mean, for folding literals and for the reference evaluator.
namespace heddle::frontend {

constexpr bool isComparison(Function function) {
  using enum Function;
  return function == Equal || function == NotEqual || function == Less || function == LessEqual;
}

constexpr bool isBitwise(Function function) {
  return function >= Function::And && function <= Function::Popcount;
}

/// Whether it turns integers into floating point.
constexpr bool isRealValued(Function function) {
  return function == Function::Div || (function >= Function::Exp && function <= Function::Erf);
}

/// Whether its operands have one fixed type, and its result another.
constexpr bool hasFixedTypes(Function function) { return function >= Function::Bits; }

/// `%`, which takes the divisor's sign.
inline double realModulo(double a, double b) {
  double rest = std::fmod(a, b);
  return rest == 0 ? std::copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

/// `//`, which counts the divisors that `%` takes away. `floor(a / b)` would be one too many
/// wherever the quotient rounds up to a whole number.
template <typename Real>
Real realFloorDivide(Real a, Real b) {
  Real rest = std::fmod(a, b);
  Real near = (a - rest) / b - Real(rest != 0 && (rest < 0) != (b < 0)), below = std::floor(near);
  if (b == 0 || near == 0)
    return b == 0 ? a / b : std::copysign(Real(0), a / b);
  return near - below > Real(0.5) ? below + 1 : below;
}

/// Any function but `Select`, the bitwise ones and those of fixed types. Conditions are 0 or 1.
[[gnu::always_inline]] inline double applyReal(Function function, double a, double b = 0) {
  using enum Function;
  // clang-format off
  switch (function) {
  case Add:       return a + b;
  case Sub:       return a - b;
  case Mul:       return a * b;
  case Div:       return a / b;
  case FloorDiv:  return realFloorDivide(a, b);
  case Mod:       return realModulo(a, b);
  case Pow:       return std::pow(a, b);
  case Neg:       return -a;
  case Abs:       return std::abs(a);
  case Min:       return a < b || std::isnan(a) ? a : b;
  case Max:       return a > b || std::isnan(a) ? a : b;
  case Equal:     return a == b;
  case NotEqual:  return a != b;
  case Less:      return a < b;
  case LessEqual: return a <= b;
  case IsNan:     return std::isnan(a);
  case Exp:       return std::exp(a);
  case Exp2:      return std::exp2(a);
  case Expm1:     return std::expm1(a);
  case Log:       return std::log(a);
  case Log2:      return std::log2(a);
  case Log1p:     return std::log1p(a);
  case Sqrt:      return std::sqrt(a);
  case Rsqrt:     return 1 / std::sqrt(a);
  case Sin:       return std::sin(a);
  case Cos:       return std::cos(a);
  case Tanh:      return std::tanh(a);
  case Erf:       return std::erf(a);
  case Floor:     return std::floor(a);
  case Ceil:      return std::ceil(a);
  case Round:     return std::nearbyint(a);
  default:        return NAN;
  }
  // clang-format on
}

} // namespace heddle::frontend
