#pragma once

#include "compiler/analysis/Dependence.h"

namespace heddle::compiler {

/// Whether `user` reads or writes a tensor that `writer` writes.
bool writesFor(Operation *writer, Operation *user);

/// One of the equations that all the others can move to, past whatever lies between; or null.
expr::EquationOp findMeetingPlace(ArrayRef<expr::EquationOp> equations);

/// Ties the masks and accumulators that have moved into a reduction to its first index.
void anchorTo(expr::ReduceOp loop);

} // namespace heddle::compiler
