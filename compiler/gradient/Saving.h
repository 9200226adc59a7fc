#pragma once

#include "compiler/gradient/Reverse.h"

namespace heddle::gradient {

/// How the backward kernel comes by the forward tensors that it reads.
struct Saving {
  /// Outputs and temporaries that it is given.
  std::set<TensorId> saved;
  /// The equations that it repeats.
  Stages repeated;
};

/// Saves reductions and recurrences, and repeats the work between them.
Saving chooseSaved(const Algebra &algebra, const Forward &forward, const Reversed &reversed);

} // namespace heddle::gradient
