// Gives the two terms of each product the narrowest types that the target can multiply.

#include "compiler/equations/Terms.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

/// Whether it is made from an exponential, as a softmax's weights are, with no product in between.
static bool isWeight(Value value, int depth = 0) {
  constexpr int deepest = 2;
  auto launch = value.getParentRegion()->getParentOfType<EquationOp>();
  auto isReduced = [](Value input) { return bool(input.getDefiningOp<ReduceOp>()); };
  auto writesWeight = [&](Operation *user) {
    auto write = dyn_cast<WriteOp>(user);
    return write && isWeight(write.getValue(), depth + 1);
  };
  return llvm::any_of(coneOf(value, launch, isReduced), [&](Operation *op) {
    if (auto read = dyn_cast<ReadOp>(op))
      return depth < deepest && llvm::any_of(read.getTensor().getUsers(), writesWeight);
    return matchApply(op->getResult(0), Function::Exp) ||
           matchApply(op->getResult(0), Function::Exp2);
  });
}

/// The types in which the target multiplies values of the types `a` and `b` into `sum`.
static std::array<DType, 2> operandTypes(DType a, DType b, DType sum, const Target &target) {
  using enum DType;
  auto firstHolding = [&](std::initializer_list<DType> choices, DType x, DType y) {
    const DType *found =
        llvm::find_if(choices, [&](DType type) { return holdsAll(type, x) && holdsAll(type, y); });
    return found == choices.end() ? sum : *found;
  };
  auto isFp8 = [](DType type) { return type == e4m3 || type == e5m2; };
  if (sum == f32 && isFp8(a) && isFp8(b) && target.multiplies(a))
    return {a, b};
  if (sum == i32 && storageBits(a) <= 8 && storageBits(b) <= 8) {
    if (a == b && target.multiplies(a))
      return {a, b};
    return {firstHolding({i8, u8}, a, a), firstHolding({i8, u8}, b, b)};
  }
  DType common = sum == f32 ? firstHolding({f16, bf16, tf32}, a, b) : sum;
  return {common, common};
}

static void narrowOperands(AccumulateOp product, const Target &target) {
  SmallVector<Masked, 2> sides;
  for (Value term : product.getTerms()) {
    Masked side = peelMasks(narrowest(term), 0);
    side.value = narrowest(side.value);
    sides.push_back(side);
  }
  auto types = operandTypes(dtypeOf(sides[0].value), dtypeOf(sides[1].value),
                            dtypeOf(product.getNow()), target);
  // Tensor cores take such weights in pieces, which is slower than rounding them but as exact.
  for (int side : {0, 1})
    if (dtypeOf(sides[side].value) == DType::f32 && dtypeOf(sides[1 - side].value) == DType::bf16 &&
        types[side] == DType::f32 && isWeight(sides[side].value))
      types[1 - side] = DType::bf16;
  Builder b(product);
  for (auto [term, side, type] : llvm::zip(product.getTermsMutable(), sides, types))
    term.set(b.mask(b.convert(side.value, type), 0.0, conjunctionOf(b, side.conditions)));
}

void typeOperands(KernelOp kernel, Context &context) {
  for (auto equation : kernel.getOps<EquationOp>()) {
    SmallVector<AccumulateOp> products = productsIn(equation);
    for (AccumulateOp product : products)
      narrowOperands(product, context.target);
    if (!products.empty())
      simplify(equation);
  }
}

} // namespace heddle::compiler
