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

/// `min(max(v, low), high)`, where the two ends change only every `granule` values of `index`. A
/// tile finds the range of such a value from a few of those. A read that changes as seldom is both
/// of its own ends.
struct Clamp {
  Value low, high, index;
  int64_t granule;
};
std::optional<Clamp> matchClamp(Value value);

/// Builds the bounds, if the condition compares sums in which `index` has a constant factor, or the
/// block `index // 64` with one. `intervalOf` gives the range of the other indices and of values
/// that are the same for the whole tile, and nothing for any other value.
std::optional<Bounds> buildBounds(Builder &b, Value condition, Value index,
                                  function_ref<std::optional<Interval>(Value)> intervalOf);

} // namespace heddle::compiler
