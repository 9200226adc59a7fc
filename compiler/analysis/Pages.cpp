#include "compiler/analysis/Pages.h"

namespace heddle::compiler {

using namespace expr;

std::optional<PageSplit> matchPageSplit(Value value, Function function) {
  ApplyOp op = matchApply(value, function);
  std::optional<plan::Expr> size = op ? sizeOf(op.getInputs().back()) : std::nullopt;
  if (!size || !isa<BlockArgument>(op.getInputs().front()))
    return std::nullopt;
  return PageSplit{op.getInputs().front(), *size};
}

std::optional<plan::Expr> findPage(ReadOp read, Value index, Dependence &dependence) {
  auto loop = dyn_cast<ReduceOp>(index.getParentBlock()->getParentOp());
  std::optional<plan::Expr> size;
  SmallVector<Value> others;
  for (Value subscript : read.getSubscripts()) {
    std::optional<PageSplit> offset = matchPageSplit(subscript, Function::Remainder);
    if (!size && offset && offset->index == index)
      size = offset->size;
    else
      others.push_back(subscript);
  }
  if (!loop || !size || llvm::is_contained(others, index))
    return std::nullopt;
  auto isSettled = [&](Value value) {
    std::optional<PageSplit> number = matchPageSplit(value, Function::Quotient);
    return !dependence.uses(value, index) || (number && number->size == *size);
  };
  auto seesIndex = [&](Operation *op) { return llvm::is_contained(inputsOf(op), index); };
  return llvm::any_of(coneOf(others, loop, isSettled), seesIndex) ? std::nullopt : size;
}

int findPageStep(ReadOp read, Value index, Dependence &dependence, Facts &facts) {
  constexpr int shortest = 16, longest = 256;
  std::optional<plan::Expr> size = findPage(read, index, dependence);
  if (size && storageBits(dtypeOf(read)) == 16 && facts.holds(less(0, *size)))
    for (int step = longest; step >= shortest; step /= 2)
      if (facts.happensToDivide(step, *size))
        return step;
  return 0;
}

} // namespace heddle::compiler
