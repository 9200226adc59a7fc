#pragma once

#include "compiler/gradient/Slopes.h"

/// Which parts of a kernel's expressions get equations of their own.
namespace heddle::gradient {

/// Gives each reduction, softmax and rank one. Only casts stay around a sum or a mean.
Stages nameReductions(Algebra &algebra, const Stages &stages);

/// Names what would otherwise be printed at length more than once, or nest too deeply.
Stages nameRepeats(Algebra &algebra, const Slopes &slopes, const Stages &stages);

/// Undoes `nameReductions` for those of these tensors that are read just once.
Stages inlineSingleReads(Algebra &algebra, Stages stages, const std::set<TensorId> &inlinable);

/// The equations that these tensors need.
Stages neededFor(const Algebra &algebra, Stages stages, const std::vector<TensorId> &results);

/// The left side for a new tensor that an equation reads at its own point: these indices, in the
/// equation's order. Within a cycle it also has all up to the last that is swept.
Indices leftSideFor(const Equation &reader, std::span<const frontend::Sweep> sweeps,
                    const Indices &free);

} // namespace heddle::gradient
