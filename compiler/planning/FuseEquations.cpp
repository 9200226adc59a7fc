// Cuts the program into launches. The fuser proposes a plan from what is possible. Then each
// decision that could cost much is tried the other way, and the mapper says which is faster.

#include "compiler/analysis/Alignment.h"
#include "compiler/planning/Trials.h"

namespace heddle::compiler {

using namespace expr;

/// Decisions are about names, and the importer gives like parts of an equation the same one.
static void nameApart(KernelOp kernel) {
  DenseMap<StringAttr, int> uses;
  auto tensors = llvm::to_vector(kernel.getOps<TensorOp>());
  for (TensorOp tensor : llvm::reverse(tensors))
    if (int count = ++uses[tensor.getNameAttr()]; count > 1)
      tensor.setName((tensor.getName() + "." + llvm::Twine(count)).str());
}

/// Elementwise work is inlined before it is known whether the reduction behind it can follow. Where
/// that was stored after all, the work belongs in its launch: this gives the tensors of `original`
/// to store in its place, each the narrowest of those that follow from it.
static Names findBetterCuts(KernelOp original, KernelOp planned, const Facts &facts) {
  Names kept, cuts;
  for (auto tensor : planned.getOps<TensorOp>())
    if (!tensor->use_empty())
      kept.insert(tensor.getNameAttr());
  auto bitsOf = [](TensorOp tensor) {
    return storageBits(dtypeOf(tensor.getType().getElementType()));
  };
  for (auto equation : original.getOps<EquationOp>()) {
    TensorOp first = declarationOf(soleWriteOf(equation).getTensor()), best = first;
    if (!hasLoop(equation) || first.getRole() != Role::Temporary ||
        !kept.contains(first.getNameAttr()))
      continue;
    for (TensorOp tensor = first;;) {
      auto readers = findReaders(tensor);
      if (readers.size() != 1 || hasLoop(readers[0].first))
        break;
      tensor = declarationOf(soleWriteOf(readers[0].first).getTensor());
      if (kept.contains(tensor.getNameAttr()) ||
          estimateElements(tensor.getType(), facts) != estimateElements(first.getType(), facts))
        break;
      if (bitsOf(tensor) < bitsOf(best) + !productsIn(equation).empty())
        best = tensor;
    }
    if (best != first)
      cuts.insert(best.getNameAttr());
  }
  return cuts;
}

void fuseEquations(KernelOp kernel, Context &context) {
  nameApart(kernel);
  mlir::OwningOpRef<KernelOp> original = kernel.clone();
  TraitsByName traits = findTraits(kernel, context.facts);
  Decisions decisions;
  Fuser(context, traits, decisions).run(kernel);

  if (Decisions cut{findBetterCuts(*original, kernel, context.facts)}; !cut.stored.empty()) {
    mlir::OwningOpRef<KernelOp> other = original->clone();
    Fuser(context, traits, cut).run(*other);
    if (llvm::range_size(other->getOps<EquationOp>()) <=
        llvm::range_size(kernel.getOps<EquationOp>())) {
      kernel->getRegion(0).takeBody((*other)->getRegion(0));
      decisions = cut;
    }
  }
  tryAlternatives(kernel, *original, traits, decisions, context);
  for (auto tensor : llvm::make_early_inc_range(kernel.getOps<TensorOp>()))
    if (tensor->use_empty())
      tensor.erase();
}

} // namespace heddle::compiler
