#pragma once

#include "compiler/analysis/Context.h"
#include "compiler/frontend/Program.h"
#include "dialects/Builder.h"

namespace heddle::compiler {

/// Writes a program in the `expr` dialect, at the end of `module`.
///
/// Each reduction gets an equation of its own, and so does each narrow value that one consumes.
/// These are the places at which a program can be cut into launches, so that planning comes down
/// to one question about each equation: inline it, or store it.
expr::KernelOp importProgram(const frontend::Program &program, const plan::Bindings &fixed,
                             mlir::ModuleOp module, Context &context);

} // namespace heddle::compiler
