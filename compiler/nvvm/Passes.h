#pragma once

#include "compiler/analysis/Context.h"

namespace heddle::compiler {

/// Adds a function for each launch to the enclosing module, and erases the kernel.
void lowerToNvvm(expr::KernelOp kernel, Context &context);

} // namespace heddle::compiler
