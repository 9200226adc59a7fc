// Where two products are added, the sum of one can start from the result of the other. They then
// need the registers of one accumulator, as in a low-rank update or a recurrent cell.

#include "compiler/mapping/LoopNest.h"
#include "compiler/planning/Passes.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

/// The product that `value` is, if its loop does nothing else and nothing else needs it.
static AccumulateOp productOf(Value value) {
  auto loop = value.getDefiningOp<ReduceOp>();
  if (!loop || !loop->hasOneUse() || collect<AccumulateOp>(loop).size() != 1)
    return nullptr;
  AccumulateOp sum = *loop.getOps<AccumulateOp>().begin();
  return sum.isProduct() && sum.getCombiner() == Combiner::Sum ? sum : nullptr;
}

/// FP8 is added in few bits, which a large start would use up. A sum that leaks may be computed
/// again, and would have to keep its start until then.
static bool canContinue(Value value) {
  AccumulateOp sum = productOf(value);
  return sum && !sum.getStart() && !sum.getLeaks() && llvm::none_of(sum.getTerms(), [](Value term) {
           return isFloat(dtypeOf(term)) && storageBits(dtypeOf(term)) == 8;
         });
}

/// A product, perhaps times one number for all its results.
static bool canLead(Value value, Dependence &dependence) {
  if (ApplyOp scaled = matchApply(value, Function::Mul); scaled && scaled->hasOneUse())
    for (int side : {0, 1})
      if (dependence.of(scaled.getInputs()[side]).empty())
        return bool(productOf(scaled.getInputs()[1 - side]));
  return bool(productOf(value));
}

static bool isInnerAddition(Value value) {
  auto user = value.hasOneUse() ? dyn_cast<ApplyOp>(*value.user_begin()) : nullptr;
  return matchApply(value, Function::Add) && user && user.getFunction() == Function::Add;
}

static SmallVector<Value> addendsOf(ApplyOp addition) {
  SmallVector<Value> addends, work(llvm::reverse(addition.getInputs()));
  while (!work.empty())
    if (Value next = work.pop_back_val(); isInnerAddition(next))
      llvm::append_range(work, llvm::reverse(next.getDefiningOp()->getOperands()));
    else
      addends.push_back(next);
  return addends;
}

static bool continueOnePair(ApplyOp addition) {
  Dependence dependence;
  SmallVector<Value> addends = addendsOf(addition);
  for (Value second : llvm::reverse(addends))
    for (Value first : addends) {
      const ValueSet &indices = dependence.of(second);
      if (first == second || !canContinue(second) || !canLead(first, dependence) ||
          indices.size() != dependence.of(first).size() ||
          !llvm::set_is_subset(indices, dependence.of(first)))
        continue;
      productOf(second).getStartMutable().assign(first);
      Builder b(addition);
      Value total;
      for (Value addend : addends)
        if (addend != first)
          total = total ? b.apply(Function::Add, {total, addend}) : addend;
      addition.getResult().replaceAllUsesWith(total);
      return true;
    }
  return false;
}

void continueSums(KernelOp kernel, Context &context) {
  for (auto equation : kernel.getOps<EquationOp>()) {
    if (productsIn(equation).size() < 2 || LoopNest(equation, context).orientations().empty())
      continue;
    auto continues = [](ApplyOp op) {
      return op.getFunction() == Function::Add && !isInnerAddition(op) && continueOnePair(op);
    };
    while (llvm::any_of(equation.getOps<ApplyOp>(), continues)) {
      mlir::sortTopologically(equation.getBody());
      simplify(equation);
    }
  }
}

} // namespace heddle::compiler
