#include "compiler/equations/EquationBuilder.h"

namespace heddle::compiler {

using namespace expr;

Value EquationBuilder::declare(StringRef name, ArrayRef<IndexSpec> indices) {
  auto shape = llvm::map_to_vector(indices, [](const IndexSpec &index) { return index.extent; });
  return temporary(prefix + "." + name, shape, getI32Type());
}

EquationOp EquationBuilder::start(ArrayRef<IndexSpec> indices, function_ref<Operation *()> around) {
  setInsertionPoint(user);
  if (around)
    createBlock(&around()->getRegion(0));
  EquationOp made = equation(indices);
  made.setNote(note);
  return made;
}

Value EquationBuilder::define(StringRef name, ArrayRef<IndexSpec> indices,
                              function_ref<Value(ValueRange)> body) {
  EquationOp made = start(indices);
  Value tensor = declare(name, indices);
  WriteOp::create(*this, body(made.getIndices()), tensor, made.getIndices());
  simplify(made);
  setInsertionPoint(user);
  return tensor;
}

Value EquationBuilder::reduce(Combiner combiner, const plan::Expr &extent,
                              function_ref<Term(Value)> termAt) {
  ReduceOp loop = reduction(IndexSpec{"j", extent}, getI32Type());
  auto [value, where] = termAt(loop.getIndices().front());
  return finishReduction(loop, combiner, value, where);
}

Value EquationBuilder::read(Value tensor, ValueRange first, ValueRange rest) {
  SmallVector<Value> subscripts(first);
  llvm::append_range(subscripts, rest);
  bool isInside = llvm::all_of(llvm::enumerate(subscripts), [&](auto each) {
    return isa<BlockArgument>(each.value()) &&
           extentOf(each.value()) == tensorTypeOf(tensor).getSize(each.index());
  });
  return ReadOp::create(*this, getI32Type(), tensor, subscripts, /*guarded=*/!isInside);
}

} // namespace heddle::compiler
