// Copies and tables are made for one launch at a time, so the layers of a model each get the same
// ones. Only the first of them stays.

#include "compiler/analysis/Dependence.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

static bool areSame(EquationOp a, EquationOp b) {
  IRMapping same;
  for (auto [x, y] : llvm::zip(collect<WriteOp>(a), collect<WriteOp>(b)))
    if (x.getTensor().getType() == y.getTensor().getType())
      same.map(x.getTensor(), y.getTensor());
  return mlir::OperationEquivalence::isEquivalentTo(
      a, b, [&](Value x, Value y) { return mlir::success(same.lookupOrDefault(x) == y); },
      [&](Value x, Value y) { same.map(x, y); }, mlir::OperationEquivalence::IgnoreLocations);
}

/// Whether the planner made it, and it alone writes its temporaries, once. A copy that a schedule
/// can do without belongs to its one reader.
static bool isShareable(EquationOp equation) {
  return equation.getNote() && collect<StepOp>(equation).empty() &&
         llvm::all_of(collect<WriteOp>(equation), [](WriteOp write) {
           auto tensor = write.getTensor().getDefiningOp<TensorOp>();
           return tensor && tensor.getRole() == Role::Temporary && !tensor.findOriginal() &&
                  llvm::count_if(tensor->getUsers(), llvm::IsaPred<WriteOp>) == 1;
         });
}

void shareEquations(KernelOp kernel, Context &) {
  // A write to any tensor that an equation reads makes it stale.
  DenseMap<Operation *, SmallVector<EquationOp>> readers;
  DenseSet<Operation *> stale;
  for (Operation &work : llvm::make_early_inc_range(*kernel.getBody())) {
    auto equation = dyn_cast<EquationOp>(work);
    auto reads = collect<ReadOp>(&work);
    auto writes = collect<WriteOp>(&work);
    if (equation && !reads.empty() && isShareable(equation)) {
      auto &earlier = readers[declarationOf(reads.front().getTensor())];
      auto *first = llvm::find_if(earlier, [&](EquationOp other) {
        return !stale.contains(other) && areSame(other, equation);
      });
      if (first != earlier.end()) {
        for (auto [kept, own] : llvm::zip(collect<WriteOp>(*first), writes)) {
          TensorOp tensor = declarationOf(own.getTensor());
          // Its views stand behind its declaration, wherever that is.
          if (TensorOp heir = declarationOf(kept.getTensor());
              tensor->isBeforeInBlock(heir) &&
              llvm::any_of(tensor->getUsers(), llvm::IsaPred<ViewOp>))
            heir->moveBefore(tensor);
          tensor.replaceAllUsesWith(kept.getTensor());
          tensor.erase();
        }
        equation.erase();
        continue;
      }
      for (ReadOp read : reads)
        readers[declarationOf(read.getTensor())].push_back(equation);
    }
    for (WriteOp write : writes)
      stale.insert_range(readers.lookup(declarationOf(write.getTensor())));
  }
}

} // namespace heddle::compiler
