// Tensor cores multiply `b1`, and on some targets 4-bit, values as they lie in memory. Such a sum
// becomes one over bytes, so that no later pass needs to know; if it cannot, its terms are widened.

#include "compiler/mapping/LoopNest.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

static DType byteTypeFor(DType packed) { return packed == DType::i4 ? DType::i8 : DType::u8; }

static bool tryPack(const Product &product, LoopNest &nest) {
  AccumulateOp sum = product.op;
  ReduceOp loop = product.loop();
  int bits = storageBits(dtypeOf(product.a()));
  SmallVector<ReadOp, 2> reads;
  for (Value term : sum.getTerms()) {
    ReadOp read = nest.findPlainRead(product, term);
    if (!read || read.getSubscripts().back() != product.depth ||
        read.getTensor().getType().getSparse() ||
        llvm::count(read.getSubscripts(), product.depth) != 1 ||
        read.getTensor().getType().getShape().back().getValue() != extentOf(product.depth))
      return false;
    reads.push_back(read);
  }
  // Nothing else may count along the sum: the body is two reads, two masks, the sum and its yield.
  if (loop.getIndices().size() != 1 || loop->getNumOperands() ||
      loop.getBody()->getOperations().size() != 6 ||
      !nest.facts.divides(8 / bits, extentOf(product.depth)))
    return false;

  plan::Expr bytes = floorDiv(extentOf(product.depth), 8 / bits);
  Builder b(loop);
  loop.setExtentsAttr(b.getArrayAttr(SizeAttr::get(b.getContext(), bytes)));
  for (auto [term, read] : llvm::zip(sum.getTermsMutable(), reads)) {
    TensorType type = read.getTensor().getType();
    auto valueOf = [](SizeAttr size) { return size.getValue(); };
    SmallVector<plan::Expr> shape = llvm::map_to_vector(type.getShape(), valueOf);
    shape.back() = bytes;
    Type byte = b.typeOf(byteTypeFor(dtypeOf(read)));
    b.setInsertionPointAfterValue(read.getTensor());
    Value view = ViewOp::create(
        b, TensorType::get(shape, llvm::map_to_vector(type.getStrides(), valueOf), byte),
        read.getTensor(), plan::Expr(0));
    b.setInsertionPoint(sum);
    term.set(b.mask(ReadOp::create(b, byte, view, read.getSubscripts(), read.getGuarded()), 0.0));
  }
  sum.setPacked(bits);
  return true;
}

void packOperands(KernelOp kernel, Context &context) {
  for (auto equation : kernel.getOps<EquationOp>()) {
    auto isNarrow = [](AccumulateOp sum) { return isPacked(dtypeOf(sum.getTerms().front())); };
    if (llvm::none_of(productsIn(equation), isNarrow))
      continue;
    LoopNest nest(equation, context);
    for (const Orientation &orientation : nest.orientations())
      for (const Product &product : orientation.products)
        if (isNarrow(product.op))
          tryPack(product, nest);
    for (AccumulateOp sum : llvm::filter_to_vector(productsIn(equation), isNarrow))
      for (mlir::OpOperand &term : sum.getTermsMutable()) {
        auto mask = term.get().getDefiningOp<MaskOp>();
        Builder b(sum);
        term.set(
            b.mask(b.convert(mask.getValue(), byteTypeFor(dtypeOf(mask))), 0.0, mask.getWhere()));
      }
    simplify(equation);
  }
}

} // namespace heddle::compiler
