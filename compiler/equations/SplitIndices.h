#pragma once

#include "compiler/analysis/Dependence.h"
#include "compiler/analysis/Facts.h"

namespace heddle::compiler {

/// Makes two indices of one: its quotient by `group`, and the remainder. It does nothing unless
/// what the equation writes can be split so too.
void splitIndex(expr::EquationOp equation, BlockArgument index, const plan::Expr &group,
                Facts &facts);

} // namespace heddle::compiler
