#pragma once

#include "compiler/frontend/Program.h"

#include <functional>

namespace heddle::frontend {

/// What the names of one program stand for in another.
struct Transplant {
  /// The equations of these are copied, with all that they need.
  std::map<TensorId, TensorId> tensors;
  std::map<std::string, plan::Expr> sizes;
  /// Builds the value of a scalar parameter, anew for each use. Without it, scalars stay.
  std::function<NodeId(std::int32_t)> scalar;
  /// For the names of the other tensors, which become temporaries.
  std::string prefix;
};

/// Appends stages of `from` to `to`.
void transplant(const Program &from, Program &to, const Transplant &names);

/// With only what its outputs need.
Program withoutUnneeded(const Program &program);

} // namespace heddle::frontend
