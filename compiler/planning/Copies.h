#pragma once

#include "compiler/equations/Rewriting.h"

/// Launches that only bring data into the shape that another needs.
namespace heddle::compiler {

/// Says so for `heddle explain`.
void markCopy(expr::EquationOp copy, StringRef why, Location location);

/// Gives a read of a temporary that holds `value`, with few enough dimensions for a copy engine.
Value storeOperand(Value value, ArrayRef<Value> indices, const llvm::Twine &name, StringRef why);

} // namespace heddle::compiler
