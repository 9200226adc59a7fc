#pragma once

#include "compiler/Facts.h"
#include "compiler/analysis/Dependence.h"

namespace heddle::compiler {

/// An index of an equation along which a window moves, as `x` does in `sum[s](X[2 * x + s])`.
struct Slide {
  Value index;
  /// How far the window moves for each output, and how many elements it has along the way.
  int step = 1, width = 1;
  /// The index of the reduction that runs through those.
  Value offset;
};

/// The slides of an equation, in the order of its indices. There are none unless all of its
/// reductions are short enough to write out.
SmallVector<Slide> findSlides(expr::EquationOp equation, const Facts &facts);

/// The same for windows that are too long for that, if there are outputs enough to fill the GPU.
SmallVector<Slide> findLongSlides(expr::EquationOp equation, const Facts &facts);

/// Whether the reductions can be written out in full.
bool canBeWrittenOut(expr::EquationOp equation, const Facts &facts);

/// The indices of an equation, by how close together they lie in what it writes.
SmallVector<Value> densestFirst(expr::EquationOp equation, const Facts &facts);

} // namespace heddle::compiler
