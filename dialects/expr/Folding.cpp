// Constants, and the folders of the `expr` dialect. Sizes count as constants: arithmetic on them
// alone folds to another size, which the host computes.

#include "dialects/expr/Expr.h"

#include <cmath>

using namespace mlir;
using namespace heddle;
using namespace heddle::expr;

TypedAttr expr::numberAttr(Number value, Type type) {
  value = convert(value, dtypeOf(type));
  if (isa<FloatType>(type))
    return FloatAttr::get(type, std::get<double>(value));
  return IntegerAttr::get(type, APInt(type.getIntOrFloatBitWidth(), std::get<int64_t>(value),
                                      /*isSigned=*/true, /*implicitTrunc=*/true));
}

static std::optional<Number> numberOf(Attribute attribute) {
  if (auto real = dyn_cast_if_present<FloatAttr>(attribute))
    return real.getValueAsDouble();
  if (auto integer = dyn_cast_if_present<IntegerAttr>(attribute)) {
    bool isSigned = integerRange(dtypeOf(integer.getType())).first < 0;
    return isSigned ? integer.getValue().getSExtValue()
                    : static_cast<int64_t>(integer.getValue().getZExtValue());
  }
  return std::nullopt;
}

std::optional<Number> expr::constantOf(Value value) {
  auto constant = value.getDefiningOp<ConstantOp>();
  return constant ? numberOf(constant.getValue()) : std::nullopt;
}

bool expr::isConstant(Value value, double number) {
  std::optional<Number> constant = constantOf(value);
  return constant && std::get<double>(convert(*constant, DType::f64)) == number;
}

Operation *ExprDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                            Location location) {
  if (auto size = dyn_cast<SizeAttr>(value))
    return SizeOp::create(builder, location, type, size);
  return ConstantOp::create(builder, location, cast<TypedAttr>(value));
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }
OpFoldResult SizeOp::fold(FoldAdaptor) { return getValueAttr(); }

static std::optional<double> foldReal(Function function, double a, double b) {
  switch (function) {
  case Function::Add:
    return a + b;
  case Function::Sub:
    return a - b;
  case Function::Mul:
    return a * b;
  case Function::Div:
    return a / b;
  case Function::Neg:
    return -a;
  case Function::Sqrt:
    return std::sqrt(a);
  case Function::Rsqrt:
    return 1 / std::sqrt(a);
  case Function::Pow:
    return std::pow(a, b);
  default:
    return std::nullopt;
  }
}

/// Small enough that neither the host's arithmetic nor an `i32` overflows on two such values.
static bool isSmall(const plan::Expr &size) {
  return size.constant() && std::abs(*size.constant()) < (1 << 15);
}

static std::optional<plan::Expr> compare(Function function, int64_t a, int64_t b) {
  switch (function) {
  case Function::Less:
    return a < b;
  case Function::LessEqual:
    return a <= b;
  case Function::Equal:
    return a == b;
  case Function::NotEqual:
    return a != b;
  case Function::Below:
    return 0 <= a && a < b;
  default:
    return std::nullopt;
  }
}

static std::optional<plan::Expr> foldInteger(ApplyOp op, const plan::Expr &a, const plan::Expr &b) {
  bool isExact = op.getExact() || (isSmall(a) && isSmall(b));
  bool areConstant = a.constant() && b.constant();
  switch (op.getFunction()) {
  case Function::Add:
    return isExact ? std::optional(a + b) : std::nullopt;
  case Function::Sub:
    return isExact ? std::optional(a - b) : std::nullopt;
  case Function::Mul:
    return isExact ? std::optional(a * b) : std::nullopt;
  case Function::Quotient:
    return floorDiv(a, b);
  case Function::Remainder:
    return mod(a, b);
  case Function::Min:
    return min(a, b);
  case Function::Max:
    return max(a, b);
  case Function::Neg:
    return isExact ? std::optional(0 - a) : std::nullopt;
  case Function::Abs:
    return isExact ? std::optional(max(a, 0 - a)) : std::nullopt;
  case Function::FloorDiv:
    return areConstant && *b.constant() > 0 ? std::optional(floorDiv(a, b)) : std::nullopt;
  case Function::Mod:
    return areConstant && *b.constant() > 0 ? std::optional(mod(a, b)) : std::nullopt;
  case Function::Not:
    return areConstant && op.getType().isInteger(1) ? std::optional(1 - a) : std::nullopt;
  default:
    return areConstant ? compare(op.getFunction(), *a.constant(), *b.constant()) : std::nullopt;
  }
}

static Attribute foldConstants(ApplyOp op, ArrayRef<Attribute> inputs) {
  Type type = op.getType();
  if (!type.isIntOrFloat() || inputs.size() > 2 || llvm::is_contained(inputs, nullptr))
    return {};
  if (auto real = dyn_cast<FloatAttr>(inputs.front())) {
    std::optional<double> result = foldReal(op.getFunction(), real.getValueAsDouble(),
                                            cast<FloatAttr>(inputs.back()).getValueAsDouble());
    return result ? numberAttr(*result, type) : nullptr;
  }
  auto sizeOf = [](Attribute input) -> plan::Expr {
    auto size = dyn_cast<SizeAttr>(input);
    return size ? size.getValue() : std::get<int64_t>(*numberOf(input));
  };
  std::optional<plan::Expr> result = foldInteger(op, sizeOf(inputs.front()), sizeOf(inputs.back()));
  if (!result)
    return {};
  if (result->constant())
    return numberAttr(*result->constant(), type);
  return SizeAttr::get(op.getContext(), *result);
}

/// The operand that the result equals, if there is one.
static Value foldIdentity(ApplyOp op) {
  Value a = op.getInputs().front(), b = op.getInputs().back();
  bool isInteger = !isFloat(dtypeOf(b)), isBool = dtypeOf(b) == DType::boolean;
  auto otherThan = [&](double neutral) -> Value {
    return isConstant(b, neutral) ? a : isConstant(a, neutral) ? b : nullptr;
  };
  auto absorbing = [&](double number) -> Value {
    return isConstant(a, number) ? a : isConstant(b, number) ? b : otherThan(1 - number);
  };
  switch (op.getFunction()) {
  case Function::Add:
    return isInteger ? otherThan(0) : nullptr;
  case Function::Sub:
    return isInteger && isConstant(b, 0) ? a : nullptr;
  case Function::Mul:
    return isInteger ? absorbing(0) : otherThan(1);
  case Function::Div:
  case Function::Quotient:
    return isConstant(b, 1) ? a : nullptr;
  case Function::And:
    return isBool ? absorbing(0) : nullptr;
  case Function::Or:
    return isBool ? absorbing(1) : nullptr;
  case Function::Select:
    return isConstant(a, 1) ? op.getInputs()[1] : isConstant(a, 0) ? b : nullptr;
  default:
    return nullptr;
  }
}

OpFoldResult ApplyOp::fold(FoldAdaptor adaptor) {
  if (Value same = foldIdentity(*this); same && same.getType() == getType())
    return same;
  if (getFunction() == Function::Remainder && isConstant(getInputs()[1], 1) &&
      getType().isInteger())
    return numberAttr(int64_t(0), getType());
  return foldConstants(*this, adaptor.getInputs());
}

OpFoldResult CastOp::fold(FoldAdaptor adaptor) {
  if (getInput().getType() == getType())
    return getInput();
  if (std::optional<Number> number = numberOf(adaptor.getInput()))
    return numberAttr(*number, getType());
  DType from = dtypeOf(getInput()), to = dtypeOf(getType());
  if (isa_and_present<SizeAttr>(adaptor.getInput()) &&
      (to == DType::i64 || (to == DType::i32 && getExact())))
    return adaptor.getInput();

  // A cast that loses nothing can be skipped by the next, unless that one saturates an infinity.
  auto inner = getInput().getDefiningOp<CastOp>();
  if (!inner || !(inner.getExact() || holdsAll(from, dtypeOf(inner.getInput()))))
    return {};
  if (inner.getInput().getType() == getType())
    return to == DType::e5m2 ? nullptr : OpFoldResult(inner.getInput());
  getInputMutable().assign(inner.getInput());
  return getResult();
}
