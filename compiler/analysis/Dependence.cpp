#include "compiler/analysis/Dependence.h"

#include "mlir/Transforms/RegionUtils.h"

namespace heddle::compiler {

using namespace expr;

ValueSet Dependence::of(ValueRange values) {
  ValueSet indices;
  for (Value value : values)
    indices.insert_range(of(value));
  return indices;
}

const ValueSet &Dependence::of(Value value) {
  if (auto found = known.find(value.getAsOpaquePointer()); found != known.end())
    return found->second;
  ValueSet indices;
  Operation *op = value.getDefiningOp();
  if (!op) {
    indices.insert(value);
  } else if (auto loop = dyn_cast<ReduceOp>(op)) {
    indices = of(loop.getBody()->back().getOperand(cast<mlir::OpResult>(value).getResultNumber()));
  } else if (auto mask = dyn_cast<MaskOp>(op)) {
    indices = of(mask.getValue());
    if (mask.getWhere())
      indices.insert_range(of(mask.getWhere()));
  } else {
    indices = of(op->getOperands());
    if (auto across = dyn_cast<AcrossOp>(op))
      indices.remove(across.getAlong());
    if (isa<AccumulateOp>(op)) {
      auto owner = cast<ReduceOp>(op->getParentOp());
      indices.set_subtract(owner.getIndices());
      indices.insert_range(of(owner->getOperands()));
    }
  }
  return known[value.getAsOpaquePointer()] = std::move(indices);
}

void Dependence::separate(Value quotient, Value index) {
  known[quotient.getAsOpaquePointer()].insert(quotient);
  known[index.getAsOpaquePointer()].insert_range(std::array{quotient, index});
}

std::optional<plan::Expr> Dependence::slope(Value value, Value index) {
  if (value == index || !uses(value, index))
    return value == index;
  if (auto conversion = value.getDefiningOp<CastOp>()) {
    DType from = dtypeOf(conversion.getInput());
    bool isExact = !isFloat(from) && (conversion.getExact() || holdsAll(dtypeOf(value), from));
    return isExact ? slope(conversion.getInput(), index) : std::nullopt;
  }
  auto op = value.getDefiningOp<ApplyOp>();
  if (!op || !(op.getExact() || dtypeOf(value) == DType::i64))
    return std::nullopt;
  using enum Function;
  if (!llvm::is_contained({Add, Sub, Mul, Neg}, op.getFunction()))
    return std::nullopt;
  Value a = op.getInputs().front(), b = op.getInputs().back();
  std::optional<plan::Expr> left = slope(a, index), right = a == b ? left : slope(b, index);
  if (!left || !right)
    return std::nullopt;
  switch (op.getFunction()) {
  case Add:
    return *left + *right;
  case Sub:
    return *left - *right;
  case Neg:
    return -*left;
  default:
    if (std::optional<plan::Expr> factor = sizeOf(a))
      return *factor * *right;
    if (std::optional<plan::Expr> factor = sizeOf(b))
      return *factor * *left;
    return std::nullopt;
  }
}

std::optional<plan::Expr> sizeOf(Value value) {
  if (auto size = value.getDefiningOp<SizeOp>())
    return size.getValue();
  std::optional<Number> number = constantOf(value);
  if (number && std::holds_alternative<int64_t>(*number))
    return std::get<int64_t>(*number);
  return std::nullopt;
}

Value limitOf(Value index) {
  auto loop = dyn_cast<ReduceOp>(index.getParentBlock()->getParentOp());
  if (!loop || loop.getLimits().empty())
    return nullptr;
  Value limit = loop.getLimits()[cast<BlockArgument>(index).getArgNumber()];
  return sizeOf(limit) == extentOf(index) ? nullptr : limit;
}

Value withoutCondition(Value subscript) {
  ApplyOp choice = matchApply(subscript, Function::Select);
  return choice && isConstant(choice.getInputs()[2], -1) ? choice.getInputs()[1] : subscript;
}

ValueSet conjunctsOf(Value condition) {
  ValueSet conjuncts, seen;
  for (SmallVector<Value> work{condition}; !work.empty();) {
    Value next = work.pop_back_val();
    if (!next || !seen.insert(next))
      continue;
    if (ApplyOp both = matchApply(next, Function::And))
      llvm::append_range(work, llvm::reverse(both.getInputs()));
    else
      conjuncts.insert(next);
  }
  return conjuncts;
}

SmallVector<Value> inputsOf(Operation *op) {
  SmallVector<Value> inputs(op->getOperands());
  mlir::visitUsedValuesDefinedAbove(op->getRegions(),
                                    [&](mlir::OpOperand *use) { inputs.push_back(use->get()); });
  return inputs;
}

SmallVector<Operation *> coneOf(ValueRange values, Operation *scope,
                                function_ref<bool(Value)> stopsAt) {
  SmallVector<Operation *> cone;
  DenseSet<Operation *> seen;
  auto visit = [&](auto &self, Value value) -> void {
    Operation *op = value.getDefiningOp();
    if (!op || !scope->isProperAncestor(op) || (stopsAt && stopsAt(value)) ||
        !seen.insert(op).second)
      return;
    for (Value input : inputsOf(op))
      self(self, input);
    cone.push_back(op);
  };
  for (Value value : values)
    visit(visit, value);
  return cone;
}

SmallVector<AccumulateOp> productsIn(Operation *scope) {
  return llvm::filter_to_vector(collect<AccumulateOp>(scope),
                                [](AccumulateOp op) { return op.isProduct(); });
}

bool variesByStep(ReadOp read) {
  return llvm::any_of(coneOf(read.getSubscripts(), read->getParentOfType<EquationOp>()),
                      llvm::IsaPred<StepOp>);
}

SmallVector<std::pair<size_t, LaunchOp>> numberLoops(KernelOp kernel) {
  SmallVector<std::pair<size_t, LaunchOp>> numbered;
  for (auto launch : kernel.getOps<LaunchOp>())
    numbered.emplace_back(launch.getInterleaved() ? numbered.back().first : numbered.size(),
                          launch);
  return numbered;
}

} // namespace heddle::compiler
