#pragma once

#include "compiler/frontend/Program.h"
#include "runtime/plan/Polynomial.h"

#include <span>

namespace heddle::frontend {

using plan::Wide;

/// A number that has no type yet. Integers are exact, and wider than any type.
using Literal = std::variant<Wide, double>;

double realOf(Literal literal);

/// Converts as a cast does.
Number convertLiteral(Literal literal, DType type);

/// Whether the type has this very value. An integer type holds no real, not even `1.0`.
bool holdsExactly(DType type, Literal literal);

/// The function of literals. Nothing if it takes no reals; throws `Error` if an integer overflows.
std::optional<Literal> fold(Function function, std::span<const Literal> operands);

} // namespace heddle::frontend
