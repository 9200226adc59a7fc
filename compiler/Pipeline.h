#pragma once

#include "compiler/Context.h"
#include "dialects/expr/Expr.h"

namespace heddle::compiler {

struct Pass {
  llvm::StringLiteral name;
  void (*run)(expr::KernelOp, Context &);
  /// The level that the IR is at afterwards.
  Level level;
  llvm::StringLiteral summary;
};

/// All passes, in the order in which they run.
ArrayRef<Pass> pipeline();

/// The dialects that the passes use, and their translations to LLVM IR.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace heddle::compiler
