#include "compiler/analysis/Alignment.h"

#include "compiler/analysis/Dependence.h"

namespace heddle::compiler {

using namespace expr;

bool isMultiple(Value value, int64_t divisor, Facts &facts, ArrayRef<Value> multiples) {
  if (divisor == 1 || llvm::is_contained(multiples, value))
    return true;
  if (std::optional<plan::Expr> size = sizeOf(value))
    return facts.divides(divisor, *size);
  auto is = [&](Value operand) { return isMultiple(operand, divisor, facts, multiples); };
  if (auto conversion = value.getDefiningOp<CastOp>())
    return (conversion.getExact() || holdsAll(dtypeOf(value), dtypeOf(conversion.getInput()))) &&
           is(conversion.getInput());
  auto op = value.getDefiningOp<ApplyOp>();
  if (!op)
    return false;
  Value a = op.getInputs().front(), b = op.getInputs().back();
  switch (op.getFunction()) {
  case Function::Add:
  case Function::Sub:
  case Function::Min:
  case Function::Max:
    return is(a) && (a == b || is(b));
  case Function::Mul:
    for (auto [factor, rest] : {std::pair(a, b), std::pair(b, a)})
      if (std::optional<plan::Expr> size = sizeOf(factor); size && size->constant())
        return isMultiple(rest, divisor / std::gcd(divisor, *size->constant()), facts, multiples);
    return is(a) || (a != b && is(b));
  default:
    return false;
  }
}

bool countsInRuns(Value tile, StringAttr axis, int width, Facts &facts) {
  if (auto iota = tile.getDefiningOp<tile::IotaOp>())
    return tile::findAxis(tile.getType(), axis) && isMultiple(iota.getOrigin(), width, facts);
  ApplyOp remainder = matchApply(tile, Function::Remainder);
  return remainder && tile::axesOf(remainder.getInputs()[1]).empty() &&
         countsInRuns(remainder.getInputs()[0], axis, width, facts) &&
         isMultiple(remainder.getInputs()[1], width, facts);
}

bool staysInRuns(Value tile, StringAttr axis, int width, Facts &facts) {
  Operation *op = tile.getDefiningOp();
  if (!tile::findAxis(tile.getType(), axis))
    return true;
  if (matchApply(tile, Function::Quotient) && tile::axesOf(op->getOperand(1)).empty() &&
      countsInRuns(op->getOperand(0), axis, width, facts))
    return isMultiple(op->getOperand(1), width, facts);
  return isa_and_present<ApplyOp, CastOp>(op) && llvm::all_of(op->getOperands(), [&](Value input) {
           return staysInRuns(input, axis, width, facts);
         });
}

std::pair<Value, int> splitShift(Value value) {
  auto smallConstant = [](Value number) -> std::optional<int> {
    std::optional<plan::Expr> size = sizeOf(number);
    if (size && size->constant() && *size->constant() > -(1 << 16) && *size->constant() < 1 << 16)
      return *size->constant();
    return std::nullopt;
  };
  if (std::optional<int> shift = smallConstant(value))
    return {nullptr, *shift};
  if (ApplyOp sum = matchApply(value, Function::Add))
    if (std::optional<int> shift = smallConstant(sum.getInputs()[1]))
      return {sum.getInputs()[0], *shift};
  return {value, 0};
}

bool areRowsAligned(Value tensor, int dimension, int bytes, Facts &facts) {
  TensorType type = tensorTypeOf(tensor);
  return facts.divides(bytes, addressOf(tensor)) &&
         llvm::all_of(llvm::seq(type.getRank()), [&](int d) {
           return d == dimension || type.getSize(d) == 1 ||
                  facts.divides(8 * bytes, type.getStrideBits(d));
         });
}

int asyncPieceBytes(Value tensor, int dimension, Facts &facts) {
  for (int bytes : {16, 8, 4})
    if (areRowsAligned(tensor, dimension, bytes, facts))
      return bytes;
  return 0;
}

bool suitsTensorMap(Value tensor, int dimension, Facts &facts) {
  TensorType type = tensorTypeOf(tensor);
  if (type.getRank() > 5 || type.getStride(dimension) != 1 ||
      !areRowsAligned(tensor, dimension, 16, facts))
    return false;
  // An empty temporary still has an address, and its map is given a size of 1.
  if (declarationOf(tensor).getRole() == Role::Temporary)
    return true;
  return llvm::all_of(llvm::seq(type.getRank()), [&](int d) {
    return facts.holds(less(0, type.getSize(d))) &&
           (type.getSize(d) == 1 || facts.holds(less(0, type.getStride(d))));
  });
}

std::optional<int> unitDimension(TensorType type) {
  for (int d = type.getRank() - 1; d >= 0; --d)
    if (type.getStride(d) == 1 && type.getSize(d) != 1)
      return d;
  return std::nullopt;
}

SmallVector<int> dimensionsByDensity(TensorType type, const Facts &facts) {
  SmallVector<int> order = llvm::to_vector(llvm::seq<int>(type.getRank()));
  auto distances = llvm::map_to_vector(order, [&](int d) {
    double bits = std::abs(facts.estimate(type.getStrideBits(d)));
    bool goesNowhere = bits == 0 || facts.estimate(type.getSize(d)) == 1;
    return std::tuple(goesNowhere, bits, -d);
  });
  llvm::sort(order, [&](int a, int b) { return distances[a] < distances[b]; });
  return order;
}

std::optional<int> densestDimension(TensorType type, const Facts &facts,
                                    function_ref<bool(int)> isAllowed) {
  for (int d : dimensionsByDensity(type, facts))
    if (isAllowed(d))
      return d;
  return std::nullopt;
}

double estimateElements(TensorType type, const Facts &facts) {
  double elements = 1;
  for (SizeAttr size : type.getShape())
    elements *= facts.estimate(size.getValue());
  return elements;
}

double estimateBytes(TensorType type, const Facts &facts) {
  double bits = storageBits(dtypeOf(type.getElementType()));
  return estimateElements(type, facts) * (type.getSparse() ? bits / 2 + 1 : bits) / 8;
}

double estimatePoints(ValueRange indices, const Facts &facts) {
  double points = 1;
  for (Value index : indices)
    points *= facts.estimate(extentOf(index));
  return points;
}

double estimateSteps(ValueRange indices, const Facts &facts) {
  double steps = 1;
  for (Value index : indices) {
    auto loop = dyn_cast<ReduceOp>(index.getParentBlock()->getParentOp());
    bool isCut = loop && loop.getChunk() && index == loop.getIndices().back();
    steps *= facts.estimate(isCut ? *loop.getChunk() : extentOf(index));
  }
  return steps;
}

} // namespace heddle::compiler
