#pragma once

#include "compiler/equations/Rewriting.h"

namespace heddle::compiler {

/// Replaces a read by the body of the equation that defines its tensor.
Value inlineAt(expr::EquationOp equation, expr::ReadOp read);

/// Inlines the small elementwise temporaries that a recurrence, a scatter or a sort reads.
void inlineElementwise(Operation *scope, Value except = nullptr);

/// If a temporary's only reader is a plain copy, erases that and gives its target; else `tensor`.
Value skipSoleCopy(Value tensor);

/// Of a recurrence as it was imported, with each reduction in an equation of its own: moves those
/// that do not read `members` in front of it, and inlines the others.
void settleHelpers(expr::RecurrenceOp recurrence, const DenseSet<Value> &members);

} // namespace heddle::compiler
