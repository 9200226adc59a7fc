#pragma once

#include "compiler/frontend/Program.h"

#include <span>

namespace heddle::frontend {

/// Whole numbers between which a value lies, as expressions over sizes and integer scalars.
struct Interval {
  plan::Expr low, high;

  static Interval of(DType integerType);
  bool isPoint() const { return low == high; }
};

Interval hull(const Interval &a, const Interval &b);

/// What is known of a value: its interval in one call, and a constant one that holds in all calls.
/// The constant one tells signs, so that `4 * i` gets the bounds that a person would write, and not
/// the least and greatest of four products.
struct Bounds {
  Interval inCall, always;

  bool isNonNegative() const { return atMost(0, always.low) == 1; }
};

/// The bounds of a function of whole numbers as if they never wrapped, or nothing if it has no
/// rule. `Min` and `Max` take any number of operands.
std::optional<Bounds> boundsOf(Function function, std::span<const Bounds> operands);

} // namespace heddle::frontend
