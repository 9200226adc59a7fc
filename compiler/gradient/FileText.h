#pragma once

#include "compiler/gradient/Slopes.h"

namespace heddle::gradient {

struct Kernel {
  std::string name, comment;
  std::vector<TensorId> inputs, outputs;
  Stages stages;
  /// Sizes that a call is refused for unless they are at least 1.
  std::set<plan::Expr> positive;
};

/// A `.hd` file. Each kernel knows all the sizes of the algebra's program, so that one call's named
/// sizes serve for any.
std::string textOf(const Algebra &algebra, const Slopes &slopes, std::span<const Kernel> kernels);

} // namespace heddle::gradient
