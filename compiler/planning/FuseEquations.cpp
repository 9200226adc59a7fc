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

/// A temporary that all its readers round at once is stored rounded.
static void storeRounded(TensorOp tensor) {
  auto reads = llvm::filter_to_vector(tensor->getUsers(), llvm::IsaPred<ReadOp>);
  auto writes = llvm::filter_to_vector(tensor->getUsers(), llvm::IsaPred<WriteOp>);
  SmallVector<CastOp> roundings;
  for (Operation *read : reads)
    llvm::append_range(roundings, llvm::map_range(read->getUsers(), llvm::DynCastTo<CastOp>));
  if (tensor.getRole() != Role::Temporary || !tensor.getType().getElementType().isF32() ||
      writes.size() != 1 || llvm::any_of(tensor->getUsers(), llvm::IsaPred<ViewOp>) ||
      llvm::any_of(tensor->getUsers(), isSettled) || roundings.empty() ||
      !llvm::all_of(roundings, [&](CastOp each) {
        return each && each.getType() == roundings.front().getType() && isFloat(dtypeOf(each)) &&
               storageBits(dtypeOf(each)) == 16;
      }))
    return;

  auto write = cast<WriteOp>(writes.front());
  Builder b(write);
  Type type = roundings.front().getType();
  Value narrow = b.temporary(tensor.getName() + "." + nameOf(dtypeOf(type)),
                             llvm::map_to_vector(tensor.getType().getShape(),
                                                 [](SizeAttr size) { return size.getValue(); }),
                             type);
  declarationOf(narrow).setNoteAttr(tensor.getNoteAttr());
  write.getValueMutable().set(b.convert(write.getValue(), dtypeOf(type)));
  tensor.replaceAllUsesWith(narrow);
  for (Operation *read : reads)
    read->getResult(0).setType(type);
  for (CastOp rounding : roundings) {
    rounding.replaceAllUsesWith(rounding.getInput());
    rounding.erase();
  }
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
  llvm::for_each(llvm::to_vector(kernel.getOps<TensorOp>()), storeRounded);
  for (auto tensor : llvm::make_early_inc_range(kernel.getOps<TensorOp>()))
    if (tensor->use_empty())
      tensor.erase();
}

} // namespace heddle::compiler
