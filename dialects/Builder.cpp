#include "dialects/Builder.h"

namespace heddle {

using expr::Function;

Value Builder::constant(Number value, DType type) {
  return expr::ConstantOp::create(*this, expr::numberAttr(value, typeOf(type)));
}

Value Builder::size(const plan::Expr &value, DType type) {
  if (value.constant())
    return constant(*value.constant(), type);
  return expr::SizeOp::create(*this, typeOf(type), value);
}

Value Builder::apply(Function function, ValueRange inputs, bool isExact) {
  SmallVector<tile::Axis> axes;
  for (Value input : inputs)
    axes.append(tile::axesOf(input));
  DType type = resultTypeOf(function, expr::dtypeOf(inputs.back()));
  return createOrFold<expr::ApplyOp>(tile::tileOf(axes, typeOf(type)), function, inputs, isExact,
                                     /*coarse=*/false);
}

Value Builder::convert(Value value, DType type, bool isExact) {
  return createOrFold<expr::CastOp>(tile::tileOf(tile::axesOf(value), typeOf(type)), value,
                                    isExact);
}

Value Builder::reapply(Operation *op, ValueRange inputs) {
  if (auto conversion = dyn_cast<expr::CastOp>(op))
    return convert(inputs.front(), expr::dtypeOf(conversion.getType()), conversion.getExact());
  auto original = cast<expr::ApplyOp>(op);
  Value result = apply(original.getFunction(), inputs, original.getExact());
  if (auto made = expr::matchApply(result, original.getFunction()); made && original.getCoarse())
    made.setCoarse(true);
  return result;
}

Value Builder::isInRange(Value subscript, const plan::Expr &extent) {
  return apply(Function::Below, {subscript, size(extent, expr::dtypeOf(subscript))});
}

Value Builder::broadcast(Value value, Type type) {
  return value.getType() == type ? value : tile::BroadcastOp::create(*this, type, value);
}

static mlir::ArrayAttr extentsOf(Builder &b, ArrayRef<Builder::IndexSpec> indices) {
  return b.getArrayAttr(llvm::map_to_vector(indices, [&](const auto &index) -> Attribute {
    return expr::SizeAttr::get(b.getContext(), index.extent);
  }));
}

static void startBody(Builder &b, mlir::Region &region, ArrayRef<Builder::IndexSpec> indices) {
  Block *body = b.createBlock(&region);
  for (const Builder::IndexSpec &index : indices)
    body->addArgument(b.getI32Type(), mlir::NameLoc::get(b.getStringAttr(index.name)));
}

expr::EquationOp Builder::equation(ArrayRef<IndexSpec> indices) {
  auto op = expr::EquationOp::create(*this, extentsOf(*this, indices), nullptr, nullptr, false);
  startBody(*this, op.getRegion(), indices);
  return op;
}

expr::ReduceOp Builder::reduction(ArrayRef<IndexSpec> indices, mlir::TypeRange results) {
  auto op = expr::ReduceOp::create(*this, results, extentsOf(*this, indices), Value(), Value(),
                                   ValueRange(), nullptr);
  startBody(*this, op.getRegion(), indices);
  return op;
}

Value Builder::mask(Value value, Number neutral, Value where) {
  return expr::MaskOp::create(*this, value, constant(neutral, expr::dtypeOf(value)),
                              getBlock()->getArgument(0), where);
}

Value Builder::finishReduction(expr::ReduceOp loop, expr::Combiner combiner, Value term,
                               Value where) {
  Value masked = mask(term, neutralOf(combiner, expr::dtypeOf(term)), where);
  auto accumulator =
      expr::AccumulateOp::create(*this, term.getType(), term.getType(), combiner, masked,
                                 loop.getIndices().front(), where, Value(), Value(), nullptr);
  expr::YieldOp::create(*this, accumulator.getNow());
  setInsertionPointAfter(loop);
  return loop.getResult(0);
}

expr::TensorOp Builder::temporary(const llvm::Twine &name, ArrayRef<plan::Expr> shape,
                                  Type element) {
  InsertionGuard guard(*this);
  Operation *parent = getBlock()->getParentOp();
  while (!isa<expr::KernelOp>(parent))
    parent = parent->getParentOp();
  setInsertionPointToStart(cast<expr::KernelOp>(parent).getBody());
  return expr::TensorOp::create(*this, expr::TensorType::getPadded(shape, element),
                                expr::Role::Temporary, name.str());
}

} // namespace heddle
