#pragma once

#include "compiler/analysis/Context.h"
#include "compiler/equations/Rewriting.h"

/// Algebra on equations, which knows no target. `Pipeline.cpp` says what each pass does.
namespace heddle::compiler {

void exposeProducts(expr::KernelOp kernel, Context &context);
void narrowIntegers(expr::KernelOp kernel, Context &context);
void splitResidues(expr::KernelOp kernel, Context &context);
void splitIndices(expr::KernelOp kernel, Context &context);
void mergeReductions(expr::KernelOp kernel, Context &context);
void mergeReductionsOf(expr::EquationOp equation, Facts &facts);
void collapseIndices(expr::KernelOp kernel, Context &context);
/// For an equation that is made after that pass.
void collapseIndicesOf(expr::EquationOp equation, Facts &facts);
/// Makes one index of any two. Reads that walk both together stay dense, and other uses divide.
Value joinPair(expr::ReduceOp loop, Value outer, Value inner, Facts &facts);
void cheapenArithmetic(expr::KernelOp kernel, Context &context);

} // namespace heddle::compiler
