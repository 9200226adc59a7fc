#pragma once

#include "compiler/gradient/Algebra.h"

namespace heddle::gradient {

/// A gradient: `value` where all the conditions hold, and 0 elsewhere, whatever `value` is there.
/// Keeping them apart is what makes a branch not taken give 0 and never NaN.
struct Adjoint {
  Nodes conditions;
  NodeId value;
};

/// What an equation's read hands to one point of the tensor that it reads: `outer`'s value summed
/// over some indices, if `outer`'s conditions hold.
struct Transposed {
  Indices summed;
  Nodes where;
  Adjoint outer;
  /// Whether `where` has a condition of the user's, and not only those of subscripts.
  bool isMasked = false;
  /// Sizes that it divides by, which must not be 0.
  std::set<plan::Expr> divisors;
};

struct Access {
  /// The indices of the reader's left side, and of its reduction.
  Indices left, reduced;
  Nodes subscripts;
  /// An index for each dimension of the tensor.
  Indices point;
  /// Dimensions to solve first, so that a recurrence still steps by literals in them.
  std::vector<frontend::Sweep> sweeps;
};

/// Solves `subscripts == point` for as many of the reader's indices as it can.
Transposed transpose(Algebra &algebra, const Access &access, const Adjoint &adjoint);

} // namespace heddle::gradient
