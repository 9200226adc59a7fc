#pragma once

#include "compiler/analysis/Cycle.h"

/// Any recurrence can run its steps in order, and the points of one step in parallel.
/// A parallel dimension is private if no read leaves its place in it, and else shared.
///
///                 a block holds                                  between steps
///   persistent    `rows` private points, and `columns` threads   a barrier; or nothing, with the
///                 that divide the shared points of each          latest values in registers
///   otherwise     `rows * columns` points of one step            a new launch
namespace heddle::compiler {

struct StepwiseMapping {
  SmallVector<plan::Expr> extentsOf(ArrayRef<int> dimensions) const {
    return llvm::map_to_vector(dimensions, [&](int d) { return cycle.extents[d]; });
  }
  plan::Expr pointsOf(ArrayRef<int> dimensions) const { return productOf(extentsOf(dimensions)); }

  Cycle cycle;
  SmallVector<int> privates, shared;
  double operationsPerPoint = 0;
};

} // namespace heddle::compiler
