#pragma once

#include "compiler/equations/Passes.h"

/// The passes that cut a program into launches. `Pipeline.cpp` says what each does.
namespace heddle::compiler {

/// Null for an input that fusion has dropped, since nothing reads it.
inline expr::TensorOp findParameter(expr::KernelOp kernel, StringRef name) {
  for (auto tensor : kernel.getOps<expr::TensorOp>())
    if (tensor.getRole() != expr::Role::Temporary && tensor.getName() == name)
      return tensor;
  return nullptr;
}

void planRanks(expr::KernelOp kernel, Context &context);
void sortRows(expr::KernelOp kernel, Context &context);
void findScatters(expr::KernelOp kernel, Context &context);
void findUpdates(expr::KernelOp kernel, Context &context);
void findScans(expr::KernelOp kernel, Context &context);
void planRecurrences(expr::KernelOp kernel, Context &context);
void typeOperands(expr::KernelOp kernel, Context &context);
void fuseEquations(expr::KernelOp kernel, Context &context);
void unfoldSteps(expr::KernelOp kernel, Context &context);
void layOutTemporaries(expr::KernelOp kernel, Context &context);
void exposeSemirings(expr::KernelOp kernel, Context &context);
void packOperands(expr::KernelOp kernel, Context &context);
void flattenWindows(expr::KernelOp kernel, Context &context);
void widenBlocks(expr::KernelOp kernel, Context &context);
void joinIndices(expr::KernelOp kernel, Context &context);
void joinReducedIndices(expr::KernelOp kernel, Context &context);
void repackOperands(expr::KernelOp kernel, Context &context);
void unrollPhases(expr::KernelOp kernel, Context &context);
void shareScores(expr::KernelOp kernel, Context &context);
void boundRows(expr::KernelOp kernel, Context &context);
void boundMasks(expr::KernelOp kernel, Context &context);
void expandSquares(expr::KernelOp kernel, Context &context);
void joinAxes(expr::KernelOp kernel, Context &context);
void splitReductions(expr::KernelOp kernel, Context &context);
void splitScans(expr::KernelOp kernel, Context &context);
void foldMerges(expr::KernelOp kernel, Context &context);
void continueSums(expr::KernelOp kernel, Context &context);
void shareEquations(expr::KernelOp kernel, Context &context);
void joinSmallLaunches(expr::KernelOp kernel, Context &context);
void formLaunches(expr::KernelOp kernel, Context &context);
void orderUpdates(expr::KernelOp kernel, Context &context);
void allocateWorkspace(expr::KernelOp kernel, Context &context);

} // namespace heddle::compiler
