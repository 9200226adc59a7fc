#pragma once

#include "compiler/analysis/Facts.h"
#include "compiler/analysis/Options.h"
#include "compiler/targets/Target.h"
#include "dialects/expr/Expr.h"

namespace heddle::compiler {

class Estimator;

/// What the passes share while they work on one kernel.
struct Context {
  Target target;
  Options options;
  Facts facts;
  /// Tells the planner what an alternative would cost.
  Estimator *estimator = nullptr;
  /// What the passes leave besides the IR.
  plan::Variant variant;
  /// For the code of one launch: whether it takes the argument `besideVariable`.
  bool mayRunBeside = false;
};

using PassFunction = void (*)(expr::KernelOp, Context &);

} // namespace heddle::compiler
