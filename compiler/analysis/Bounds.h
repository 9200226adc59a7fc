#pragma once

#include "compiler/analysis/Dependence.h"

namespace heddle::compiler {

/// Scalars of type `i64`; both ends are included.
struct Interval {
  Value low, high;
};

/// What a condition says of an index, across all points of a tile: outside `some` it fails at every
/// point, and within `all` it holds at every point.
struct Bounds {
  Interval some, all;
  /// It fails from some value on.
  bool hasEnd = false;
};

/// Builds the bounds, if the condition compares sums in which `index` has a constant factor.
/// `intervalOf` gives the range of the other indices and of values that are the same for the whole
/// tile, and nothing for any other value.
std::optional<Bounds> buildBounds(Builder &b, Value condition, Value index,
                                  function_ref<std::optional<Interval>(Value)> intervalOf);

} // namespace heddle::compiler
