#pragma once

#include "compiler/gradient/Slopes.h"

namespace heddle::gradient {

/// What an equation's text must know of the kernel around it, and what it asks of the file.
struct Surroundings {
  /// The tensors whose shapes are settled by now, so that they give an index its extent.
  std::set<TensorId> shaped;
  std::set<TensorId> outputs;
  /// Tensors of rank 0 that are passed as inputs, and so have the shape `[1]`.
  std::set<TensorId> boxed;
  /// The names that no index may have.
  std::set<std::string> bareNames;

  /// The sizes that have stood in an `i < size`, and the `def`s that have been called.
  std::set<std::string> declaredSizes;
  std::map<std::string_view, std::string> defs;
};

/// Source that the front end turns into this very equation, with few casts and extents to read.
std::string textOf(const Algebra &algebra, const Slopes &slopes, const Equation &equation,
                   Surroundings &surroundings);

} // namespace heddle::gradient
