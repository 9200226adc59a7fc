// Subscripts and indices are `i64` in the language, which costs a GPU two to ten times what `i32`
// does. This pass finds the range of each, in terms of sizes, and moves those that fit to `i32`.

#include "compiler/equations/Passes.h"

namespace heddle::compiler {

using namespace expr;
using plan::Expr;

namespace {

/// An `i32` that equals some `i64`, and its bounds.
struct Narrow {
  Value value;
  Expr low, high;
  /// Bounds grow with each operation, so long chains are left wide.
  int depth = 0;
};

class Narrower {
public:
  explicit Narrower(Facts &facts) : facts(facts) {}
  void visit(Operation *op);

private:
  std::optional<Narrow> narrow(Value value, Builder &b);
  std::optional<Narrow> narrowApply(ApplyOp op, Builder &b);
  bool isNatural(const Narrow &x) { return facts.holds(atMost(0, x.low)); }

  Facts &facts;
  DenseMap<Value, Narrow> known;
};

} // namespace

std::optional<Narrow> Narrower::narrow(Value value, Builder &b) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  if (isa<BlockArgument>(value))
    return Narrow{value, 0, extentOf(value) - 1};
  if (auto step = value.getDefiningOp<StepOp>())
    return Narrow{value, 0, step.getCount() - 1};
  if (std::optional<Expr> size = sizeOf(value)) {
    if (dtypeOf(value) != DType::i32 && !facts.fitsI32(*size, *size))
      return std::nullopt;
    return Narrow{b.size(*size), *size, *size};
  }
  if (auto conversion = value.getDefiningOp<CastOp>();
      conversion && !isFloat(dtypeOf(conversion.getInput())) &&
      holdsAll(dtypeOf(value), dtypeOf(conversion.getInput())))
    return narrow(conversion.getInput(), b);
  if (dtypeOf(value) == DType::i64)
    return std::nullopt;
  auto [low, high] = integerRange(dtypeOf(value));
  return Narrow{b.convert(value, DType::i32), low, high};
}

/// `x`, if `op` is `x << 32 >> 32`, which changes no `x` that fits.
static Value matchWrap(ApplyOp op) {
  if (op.getFunction() != Function::ShiftRight || !isConstant(op.getInputs()[1], 32))
    return nullptr;
  ApplyOp raised = matchApply(op.getInputs()[0], Function::ShiftLeft);
  return raised && isConstant(raised.getInputs()[1], 32) ? raised.getInputs()[0] : nullptr;
}

std::optional<Narrow> Narrower::narrowApply(ApplyOp op, Builder &b) {
  using enum Function;
  constexpr int deepest = 12;
  Function function = op.getFunction();
  if (Value wrapped = matchWrap(op))
    return narrow(wrapped, b);
  if (!llvm::is_contained({Add, Sub, Mul, Neg, Abs, Min, Max, FloorDiv, Mod, Select}, function))
    return std::nullopt;
  std::optional<Narrow> x = narrow(op.getInputs()[function == Select], b);
  std::optional<Narrow> y = x ? narrow(op.getInputs().back(), b) : std::nullopt;
  if (!y || std::max(x->depth, y->depth) > deepest)
    return std::nullopt;

  Expr low = min(x->low, y->low), high = max(x->high, y->high);
  bool mayGrow = true;
  if (function == Add) {
    low = x->low + y->low, high = x->high + y->high;
  } else if (function == Sub) {
    low = x->low - y->high, high = x->high - y->low;
  } else if (function == Neg) {
    low = -x->high, high = -x->low;
  } else if (function == Abs) {
    low = 0, high = max(x->high, -x->low);
  } else if (function == Mul) {
    if (!isNatural(*x) || !isNatural(*y))
      return std::nullopt;
    low = x->low * y->low, high = x->high * y->high;
  } else if (function == FloorDiv || function == Mod) {
    if (!facts.holds(less(0, y->low)))
      return std::nullopt;
    bool natural = isNatural(*x);
    low = function == Mod || natural ? 0 : x->low;
    high = function == Mod ? y->high - 1 : max(floorDiv(x->high, y->low), 0);
    function = !natural ? function : function == Mod ? Remainder : Quotient;
    mayGrow = false;
  } else {
    low = function == Max ? max(x->low, y->low) : low;
    high = function == Min ? min(x->high, y->high) : high;
    mayGrow = false;
  }
  if (mayGrow && !facts.fitsI32(low, high))
    return std::nullopt;

  SmallVector<Value> inputs(op.getInputs());
  inputs[function == Select] = x->value;
  inputs.back() = y->value;
  return Narrow{b.apply(function, inputs, /*isExact=*/mayGrow), low, high,
                std::max(x->depth, y->depth) + 1};
}

void Narrower::visit(Operation *op) {
  Builder b(op);
  auto isWide = [](Value value) { return value.getType().isInteger(64); };
  auto apply = dyn_cast<ApplyOp>(op);
  if (apply && isWide(apply)) {
    if (std::optional<Narrow> result = narrowApply(apply, b))
      known[apply] = *result;
    return;
  }
  // These take either width, provided that their wide operands change together.
  if (!isa<ReadOp, CastOp>(op) && !(apply && givesBool(apply.getFunction())))
    return;
  SmallVector<Value> operands(op->getOperands());
  for (Value &operand : operands) {
    std::optional<Narrow> narrower = isWide(operand) ? narrow(operand, b) : std::nullopt;
    if (narrower)
      operand = narrower->value;
    else if (apply)
      return;
  }
  op->setOperands(operands);
}

void narrowIntegers(KernelOp kernel, Context &context) {
  for (EquationOp equation : collect<EquationOp>(kernel)) {
    Narrower narrower(context.facts);
    equation.walk([&](Operation *op) { narrower.visit(op); });
    simplify(equation);
  }
}

} // namespace heddle::compiler
