#pragma once

#include "dialects/expr/Expr.h"

namespace heddle::compiler {

/// About how many instructions an operation takes on each element. Only functions count.
inline int instructionsOf(Operation *op) {
  auto apply = dyn_cast<expr::ApplyOp>(op);
  if (!apply)
    return 0;
  using enum expr::Function;
  switch (apply.getFunction()) {
  case Erf:
    return apply.getCoarse() ? 10 : 20;
  case Random:
    return 20;
  case Exp:
  case Exp2:
  case Rsqrt:
    return 4;
  case Div:
  case Sqrt:
    return apply.getCoarse() ? 4 : 8;
  default:
    return apply.getFunction() < Exp || apply.getFunction() > Tanh ? 1 : apply.getCoarse() ? 4 : 16;
  }
}

} // namespace heddle::compiler
