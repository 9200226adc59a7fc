// The launch that merges the few parts of a small sum takes longer to start and end than to work.
// So the first launch that reads the sum, such as a norm, merges the parts itself, and stores the
// result if others read it too. A merge that is left goes behind the products that do not need it.

#include "compiler/analysis/Alignment.h"
#include "compiler/equations/Inlining.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Fuser.h"
#include "compiler/planning/Moves.h"

namespace heddle::compiler {

using namespace expr;

static bool isSmallMerge(EquationOp equation, const Facts &facts) {
  constexpr double mostParts = 8, mostPoints = 1 << 19;
  auto loops = collect<ReduceOp>(equation);
  auto readsParts = [](ReadOp read) {
    return llvm::any_of(read.getTensor().getUsers(), [](Operation *user) {
      auto write = dyn_cast<WriteOp>(user);
      auto loop = write ? write.getValue().getDefiningOp<ReduceOp>() : nullptr;
      return loop && loop.getPart() && !loop.getParts();
    });
  };
  return loops.size() == 1 && llvm::any_of(loops[0].getOps<ReadOp>(), readsParts) &&
         llvm::hasSingleElement(equation.getOps<WriteOp>()) && !isUpdate(equation) &&
         llvm::equal(soleWriteOf(equation).getSubscripts(), equation.getIndices()) &&
         estimatePoints(loops[0].getIndices(), facts) <= mostParts &&
         estimatePoints(equation.getIndices(), facts) <= mostPoints;
}

/// Tries it on a copy of the reader, which takes the place of both if it is faster.
static void tryFold(EquationOp merge, Context &context) {
  Value tensor = soleWriteOf(merge).getTensor();
  auto readers = findReaders(tensor);
  auto isOther = [&](Operation *user) {
    return isa<ViewOp>(user) || isSettled(user) || (!isa<ReadOp>(user) && launchOf(user) != merge);
  };
  if (readers.empty() || !tensor.getDefiningOp<TensorOp>() ||
      llvm::any_of(tensor.getUsers(), isOther))
    return;
  EquationOp reader = readers.front().first;
  if (!productsIn(reader).empty() || reader.getCopy() ||
      llvm::any_of(reader.getOps<ReduceOp>(), [](ReduceOp loop) { return loop.getPart(); }) ||
      findMeetingPlace({reader, merge}) != reader)
    return;

  auto folded = cast<EquationOp>(Builder(reader).clone(*reader));
  Reads reads = llvm::filter_to_vector(collect<ReadOp>(folded),
                                       [&](ReadOp read) { return read.getTensor() == tensor; });
  if (readers.size() > 1 || declarationOf(tensor).getRole() != Role::Temporary) {
    ReadOp whole = findWholeRead(merge, folded, reads, context.facts);
    if (!whole)
      return folded.erase();
    Builder end = Builder::atEnd(folded.getBody());
    WriteOp::create(end, whole, tensor, whole.getSubscripts());
  }
  for (ReadOp read : reads)
    inlineAt(merge, read);
  simplify(folded);
  auto secondsOf = [&](EquationOp each) {
    return context.estimator->estimate(each, foldMerges).seconds;
  };
  if (!Estimator::isClearlyFaster(secondsOf(folded), secondsOf(merge) + secondsOf(reader)))
    return folded.erase();
  merge.erase();
  reader.erase();
  if (tensor.use_empty())
    tensor.getDefiningOp()->erase();
}

/// Moves a merge past the products behind it, so that those run beside the one before.
static void postpone(EquationOp merge) {
  for (Operation *op = merge->getNextNode(); isa_and_present<EquationOp, TensorOp>(op);
       op = op->getNextNode()) {
    auto next = dyn_cast<EquationOp>(op);
    if (next && (isUpdate(next) || writesFor(merge, next) || writesFor(next, merge)))
      return;
    if (next && !productsIn(next).empty())
      merge->moveAfter(next), op = merge;
  }
}

void foldMerges(KernelOp kernel, Context &context) {
  // From the last, since a fold replaces a later equation.
  auto equations = llvm::to_vector(kernel.getOps<EquationOp>());
  for (EquationOp equation : llvm::reverse(equations))
    if (isSmallMerge(equation, context.facts))
      tryFold(equation, context);
  for (EquationOp equation : llvm::to_vector(kernel.getOps<EquationOp>()))
    if (isSmallMerge(equation, context.facts))
      postpone(equation);
}

} // namespace heddle::compiler
