#pragma once

#include "compiler/gradient/Forward.h"
#include "compiler/gradient/Slopes.h"

namespace heddle::gradient {

/// The backward equations, which may read any forward tensor.
struct Reversed {
  Stages stages;
  /// What they need besides: places of maxima, counts and log-sums, which only the forward reads.
  Stages notes;
  /// Forward tensors that are too large to save, and how to compute each again.
  std::map<TensorId, NodeId> recomputed;
  /// Sizes that must not be 0.
  std::set<plan::Expr> divisors;
};

/// `gradients` has a tensor for each floating-point output, which is given, and for each input that
/// a gradient is wanted for, which gets an equation.
Reversed reverse(Algebra &algebra, Slopes &slopes, const Forward &forward,
                 const std::map<TensorId, TensorId> &gradients);

} // namespace heddle::gradient
