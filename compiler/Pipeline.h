#pragma once

#include "compiler/Compiler.h"
#include "compiler/analysis/Context.h"

namespace heddle::compiler {

struct Pass {
  llvm::StringLiteral name;
  PassFunction run;
  /// The level that the IR is at afterwards.
  Level level;
  llvm::StringLiteral summary;
};

/// All passes, in the order in which they run. Those of the level `Expr` plan a whole program. The
/// mapper then gives each launch a schedule, and the others compile one launch at a time.
ArrayRef<Pass> pipeline();

/// The passes through which the planner puts an alternative, to see what launches it would give.
SmallVector<PassFunction> trialPasses();

/// The dialects that the passes use, and their translations to LLVM IR.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace heddle::compiler
