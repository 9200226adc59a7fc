#pragma once

#include "compiler/Context.h"
#include "compiler/Rewriting.h"

/// The passes, one file each. `Pipeline.cpp` gives their order and says what each does.
namespace heddle::compiler {

// equations/
void findScatters(expr::KernelOp kernel, Context &context);
void planRecurrences(expr::KernelOp kernel, Context &context);
void exposeProducts(expr::KernelOp kernel, Context &context);
void fuseEquations(expr::KernelOp kernel, Context &context);
void narrowIntegers(expr::KernelOp kernel, Context &context);
void mergeReductions(expr::KernelOp kernel, Context &context);
void splitIndices(expr::KernelOp kernel, Context &context);
void collapseIndices(expr::KernelOp kernel, Context &context);
void exposeSemirings(expr::KernelOp kernel, Context &context);
void packOperands(expr::KernelOp kernel, Context &context);
void repackOperands(expr::KernelOp kernel, Context &context);
void splitReductions(expr::KernelOp kernel, Context &context);
void chainSums(expr::KernelOp kernel, Context &context);
void cheapenArithmetic(expr::KernelOp kernel, Context &context);
void allocateWorkspace(expr::KernelOp kernel, Context &context);

// tiles/
void buildTiles(expr::KernelOp kernel, Context &context);
void assignLayouts(expr::KernelOp kernel, Context &context);
void loadAhead(expr::KernelOp kernel, Context &context);
void overlapProducts(expr::KernelOp kernel, Context &context);
void formChannels(expr::KernelOp kernel, Context &context);
void peelEdges(expr::KernelOp kernel, Context &context);
void allocateShared(expr::KernelOp kernel, Context &context);

// nvvm/
/// Adds a function for each launch to the enclosing module, and erases the kernel.
void lowerToNvvm(expr::KernelOp kernel, Context &context);

} // namespace heddle::compiler
