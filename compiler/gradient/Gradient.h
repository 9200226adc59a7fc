#pragma once

#include "compiler/frontend/Program.h"

/// Reverse-mode differentiation, from a `Program` to source. The kernels that are compiled come
/// from that source, so what a user reads is what runs.
namespace heddle::gradient {

struct Derived {
  std::string source;
  /// The forward kernel has the original's parameters, and then further outputs. The backward one
  /// takes the inputs, the saved tensors and a gradient for each floating-point output, and gives
  /// one for each of `wrt`.
  frontend::Program forward, backward;
  std::vector<std::string> wrt, saved;
  /// The saved tensors that a temporary of the backward kernel can overwrite.
  std::vector<std::string> reusable;
};

/// With no names in `wrt`, for each input tensor that has a gradient. If it `reuses`, the backward
/// kernel has a further output for each of `reusable`.
Derived derive(const frontend::Program &program, const std::vector<std::string> &wrt,
               bool reuses = false);

} // namespace heddle::gradient
