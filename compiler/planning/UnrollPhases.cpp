// The phases of a product along its output's rows interleave in memory. Blocks that took one phase
// each would all write parts of the same sectors, which costs several times as much as whole ones.
// So the product is written out for each of those phases, and one tile has them all.

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/LoopNest.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

static void unrollIf(Operation *work, int unrolls, Context &context) {
  auto equation = cast<EquationOp>(work);
  if (!unrolls)
    return;
  Value phase = LoopNest(equation, context).findInterleaved();
  ReduceOp loop = *equation.getOps<ReduceOp>().begin();
  Builder b(loop);
  Value result;
  for (int64_t number : llvm::seq(*extentOf(phase).constant())) {
    IRMapping mapping;
    mapping.map(phase, b.size(number));
    Value own = rebuild(b, loop.getResult(0), equation, mapping);
    result =
        result ? b.select(b.apply(Function::Equal, {phase, b.size(number)}), own, result) : own;
  }
  loop.getResult(0).replaceAllUsesWith(result);
  simplify(equation);
}

void unrollPhases(KernelOp kernel, Context &context) {
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>())) {
    LoopNest nest(equation, context);
    if (collect<AccumulateOp>(equation).size() == 1 && nest.findInterleaved() &&
        !nest.orientations().empty())
      unrollIf(equation, context.estimator->choose(equation, unrollPhases, {0, 1}, unrollIf),
               context);
  }
}

} // namespace heddle::compiler
