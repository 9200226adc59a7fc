#pragma once

#include "compiler/planning/Fuser.h"

namespace heddle::compiler {

/// Improves `plan`, which the fuser made of `original` under `decisions`.
void tryAlternatives(expr::KernelOp plan, expr::KernelOp original, const TraitsByName &traits,
                     Decisions decisions, Context &context);

} // namespace heddle::compiler
