#pragma once

#include "runtime/plan/Expr.h"

/// The inside of an `Expr`, for code that prints, compiles or lowers one.
///
/// An expression is a sum of terms, each a coefficient times a product of atoms. An atom is a
/// variable or an operation that polynomials cannot express, whose operands are expressions again:
///
///     2 * N * ((M + 127) // 128) + 1     terms: 2 * [N, FloorDiv(M + 127, 128)], 1 * []
///
/// Equal atoms are one object. Nested `min` and `max` therefore form a graph that stays small when
/// the tree it stands for is huge, and whatever walks it must remember the atoms it has met.
namespace heddle::plan {

/// Coefficients and intermediate values are wider than any result.
using Wide = __int128;

enum class Operation : std::uint8_t {
  Variable,
  FloorDiv,
  Mod,
  Min,
  Max,
  Select,
  BitWidth,
  IsNonNegative,
  IsZero,
  /// A product that would be too large to multiply out.
  Multiply,
  /// Never an atom; for programs that evaluate expressions.
  Add,
};

/// Bounds that hold whatever the variables are.
struct Range {
  std::optional<Wide> low, high;
};

struct Atom {
  Operation operation = Operation::Variable;
  std::string name;
  std::vector<Expr> operands;
  Range range;
  Wide divisor = 1;
  int depth = 0;
};

struct Term {
  Wide coefficient = 0;
  /// Sorted; a power repeats its atom.
  std::vector<std::shared_ptr<const Atom>> factors;
};

struct Expr::Polynomial {
  /// Sorted by their factors, the constant last. No coefficient is 0.
  std::vector<Term> terms;
};

/// The expression for one operation, folded as the functions of `Expr.h` do.
Expr build(Operation operation, const std::vector<Expr> &operands);
Expr wideConstant(Wide value);
Expr fromTerms(std::vector<Term> terms);

/// The one object for this atom, as an expression.
Expr intern(Atom atom);

[[noreturn]] void failOverflow();

/// One operation on values. Throws `Error` if the result does not fit.
inline Wide compute(Operation operation, Wide a, Wide b = 0, Wide c = 0) {
  Wide result = 0;
  switch (operation) {
  case Operation::Add:
    if (__builtin_add_overflow(a, b, &result))
      failOverflow();
    return result;
  case Operation::Multiply:
    if (__builtin_mul_overflow(a, b, &result))
      failOverflow();
    return result;
  case Operation::FloorDiv:
    if (b == -1 && __builtin_sub_overflow(0, a, &result))
      failOverflow();
    return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
  case Operation::Mod:
    result = b == 0 || b == -1 ? 0 : a % b;
    return result != 0 && (a < 0) != (b < 0) ? result + b : result;
  case Operation::Min:
    return a < b ? a : b;
  case Operation::Max:
    return a < b ? b : a;
  case Operation::Select:
    return a != 0 ? b : c;
  case Operation::BitWidth:
    for (; a > 0; a >>= 1)
      ++result;
    return result;
  case Operation::IsNonNegative:
    return a >= 0;
  case Operation::IsZero:
    return a == 0;
  case Operation::Variable:
    break;
  }
  return a;
}

/// Throws `Error` if the value does not fit.
inline std::int64_t narrow(Wide value) {
  if (value != static_cast<std::int64_t>(value))
    failOverflow();
  return static_cast<std::int64_t>(value);
}

std::string toString(Wide value);

} // namespace heddle::plan
