#pragma once

#include "compiler/analysis/Context.h"
#include "compiler/equations/Rewriting.h"

/// The passes that write a block's program. `Pipeline.cpp` says what each does.
namespace heddle::compiler {

void buildTiles(expr::KernelOp kernel, Context &context);
void assignLayouts(expr::KernelOp kernel, Context &context);
void formChannels(expr::KernelOp kernel, Context &context);
void loadAhead(expr::KernelOp kernel, Context &context);
void overlapProducts(expr::KernelOp kernel, Context &context);
void peelEdges(expr::KernelOp kernel, Context &context);
void allocateShared(expr::KernelOp kernel, Context &context);

} // namespace heddle::compiler
