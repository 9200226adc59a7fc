#pragma once

#include "compiler/gradient/Activity.h"
#include "compiler/gradient/Transpose.h"

namespace heddle::gradient {

/// The sum of some adjoints.
struct Merged {
  /// With the conditions that all have.
  Adjoint adjoint;
  /// Where one of them has its other conditions too. The value is 0 elsewhere.
  std::optional<NodeId> isReached;
};
Merged merge(Algebra &algebra, const std::vector<Adjoint> &parts);

/// Takes the adjoint of an expression that has no reduction to those of its active reads.
std::map<NodeId, Merged> adjointsOfReads(Algebra &algebra, Slopes &slopes, const Activity &activity,
                                         NodeId root, const Adjoint &adjoint);

/// What a value of this type has its gradient worked out in.
inline DType adjointType(DType type) { return type == DType::f64 ? type : DType::f32; }

} // namespace heddle::gradient
