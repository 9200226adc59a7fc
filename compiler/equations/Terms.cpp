#include "compiler/equations/Terms.h"

namespace heddle::compiler {

using namespace expr;

std::optional<Masked> peelMask(Value value, double neutral) {
  if (auto mask = value.getDefiningOp<MaskOp>(); mask && isConstant(mask.getNeutral(), neutral))
    return Masked{mask.getValue(), conjunctsOf(mask.getWhere())};
  if (ApplyOp select = matchApply(value, Function::Select);
      select && isConstant(select.getInputs()[2], neutral))
    return Masked{select.getInputs()[1], conjunctsOf(select.getInputs()[0])};
  return std::nullopt;
}

Masked peelMasks(Value value, double neutral) {
  Masked masked{value, {}};
  while (std::optional<Masked> inner = peelMask(masked.value, neutral)) {
    masked.value = inner->value;
    masked.conditions.insert_range(inner->conditions);
  }
  return masked;
}

Value narrowest(Value value) {
  while (auto conversion = value.getDefiningOp<CastOp>()) {
    if (!holdsAll(dtypeOf(value), dtypeOf(conversion.getInput())))
      break;
    value = conversion.getInput();
  }
  return value;
}

void changeResult(AccumulateOp accumulator, function_ref<Value(Builder &, Value)> change) {
  Operation *loop = accumulator->getParentOp();
  for (mlir::OpOperand &yielded : accumulator->getBlock()->back().getOpOperands()) {
    if (yielded.get() != accumulator.getNow())
      continue;
    Value result = loop->getResult(yielded.getOperandNumber());
    auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    Builder b(loop->getNextNode());
    Value changed = change(b, result);
    for (mlir::OpOperand *use : uses)
      use->set(changed);
  }
}

} // namespace heddle::compiler
