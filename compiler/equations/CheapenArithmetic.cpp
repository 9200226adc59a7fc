// Takes the liberties with `f32` that the language grants: a product and a sum become one
// instruction, and functions may be coarse if their results are about to be rounded to 16 bits.
//
// A division has liberties only if it comes here `coarse`, as the front end decides. It then
// becomes a multiplication if its divisor is a root or varies less often than its dividend, and
// stays coarse only as other functions become so.

#include "compiler/equations/Passes.h"

namespace heddle::compiler {

using namespace expr;

static void replace(Operation *op, Value value) {
  op->getResult(0).replaceAllUsesWith(value);
  op->erase();
}

static void useReciprocal(ApplyOp division, Dependence &dependence) {
  Value dividend = division.getInputs()[0], divisor = division.getInputs()[1];
  // People expect 49 / 49 to be 1.
  auto conversion = dividend.getDefiningOp<CastOp>();
  if (conversion && !isFloat(dtypeOf(conversion.getInput())))
    return;
  Builder b(division);
  // An exact root branches, which keeps a thread's elements from overlapping. One that never varies
  // costs nothing, and may be a softmax's scale, which must be the same number wherever it is used.
  if (ApplyOp root = matchApply(divisor, Function::Sqrt); root && !dependence.of(divisor).empty())
    return division.getResult().replaceAllUsesWith(
        b.mul(dividend, b.apply(Function::Rsqrt, root.getInputs())));
  if (llvm::all_of(dependence.of(dividend), [&](Value i) { return dependence.uses(divisor, i); }))
    return;
  division.getResult().replaceAllUsesWith(
      b.mul(dividend, b.reapply(division, {b.like(divisor, 1), divisor})));
}

/// A difference that is exponentiated must be exactly 0 where its operands are equal, and it would
/// not be if one of them went unrounded.
static void fuseMultiplyAdd(ApplyOp sum) {
  if (sum.getFunction() != Function::Add)
    return;
  for (int side : {0, 1})
    if (ApplyOp product = matchApply(sum.getInputs()[side], Function::Mul);
        product && product->hasOneUse() && product->getBlock() == sum->getBlock()) {
      Builder b(sum);
      return replace(sum, b.apply(Function::Fma, {product.getInputs()[0], product.getInputs()[1],
                                                  sum.getInputs()[1 - side]}));
    }
}

/// A bound on the magnitude of an integer that is computed from narrow ones.
static double magnitudeOf(Value value, int depth = 0) {
  constexpr int deepest = 4;
  if (std::optional<Number> number = constantOf(value))
    return std::abs(std::get<double>(convert(*number, DType::f64)));
  if (auto conversion = value.getDefiningOp<CastOp>();
      conversion && !isFloat(dtypeOf(conversion.getInput())))
    value = conversion.getInput();
  if (auto op = value.getDefiningOp<ApplyOp>();
      op && depth < deepest && llvm::is_contained({Function::Add, Function::Sub}, op.getFunction()))
    return magnitudeOf(op.getInputs()[0], depth + 1) + magnitudeOf(op.getInputs()[1], depth + 1);
  return std::ldexp(1, storageBits(dtypeOf(value)));
}

/// An integer of 22 bits becomes an `f32` by additions alone.
static void markSmall(CastOp conversion) {
  if (conversion.getType().isF32() && conversion.getInput().getType().isInteger(32))
    conversion.setExact(magnitudeOf(conversion.getInput()) < 1 << 22);
}

static void markCoarse(EquationOp equation) {
  using enum Function;
  // A difference would magnify the error of a coarse function, but a division's is too small for
  // that.
  DenseSet<Operation *> endsRounded, endsRoundedAfterDifference;
  equation.walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([&](Operation *op) {
    if (isa<CastOp>(op) && isFloat(dtypeOf(op->getResult(0))) &&
        storageBits(dtypeOf(op->getResult(0))) <= 16)
      endsRounded.insert(op), endsRoundedAfterDifference.insert(op);
    auto apply = dyn_cast<ApplyOp>(op);
    if (!apply)
      return;
    Function function = apply.getFunction();
    auto passOn = [&](DenseSet<Operation *> &set, bool passes) {
      bool isRounded = llvm::all_of(op->getUsers(), [&](auto *user) { return set.contains(user); });
      if (isRounded && passes)
        set.insert(op);
      return isRounded && apply.getType().isF32();
    };
    bool isBenign = llvm::is_contained({Add, Mul, Fma, Neg, Min, Max, Select}, function);
    bool isCoarseFunction = passOn(endsRounded, isBenign) && (function == Tanh || function == Erf);
    bool isCoarseDivision =
        passOn(endsRoundedAfterDifference, isBenign || function == Sub) && apply.getCoarse();
    apply.setCoarse(isCoarseFunction || isCoarseDivision);
  });
}

void cheapenArithmetic(KernelOp kernel, Context &) {
  for (EquationOp equation : collect<EquationOp>(kernel)) {
    Dependence dependence;
    for (ApplyOp op : collect<ApplyOp>(equation))
      if (op.getFunction() == Function::Div && op.getCoarse())
        useReciprocal(op, dependence);
    simplify(equation);
    for (ApplyOp op : collect<ApplyOp>(equation))
      if (isFloat(dtypeOf(op.getType())))
        fuseMultiplyAdd(op);
    simplify(equation);
    markCoarse(equation);
    equation.walk(markSmall);
  }
}

} // namespace heddle::compiler
