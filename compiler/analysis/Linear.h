#pragma once

#include "compiler/analysis/Dependence.h"

namespace heddle::compiler {

/// A sum of multiples of indices and an offset, all of them expressions of sizes.
struct Linear {
  MapVector<Value, plan::Expr> slopes;
  plan::Expr offset;
};
std::optional<Linear> linearOf(Value value);

/// An index, or none, plus an expression of sizes.
struct Shift {
  Value index;
  plan::Expr offset;
};
std::optional<Shift> shiftOf(Value value);

} // namespace heddle::compiler
