#include "compiler/planning/Copies.h"

#include "runtime/plan/Plan.h"

namespace heddle::compiler {

using namespace expr;

void markCopy(EquationOp copy, StringRef why, Location location) {
  copy.setNote(why);
  copy.setCopy(true);
  copy->setLoc(location);
}

/// The first dimensions of a temporary are dense, so one subscript can stand for several.
static Value joinLeading(ReadOp read) {
  TensorType type = read.getTensor().getType();
  int count = type.getRank() - static_cast<int>(plan::maxTensorMapRank) + 1;
  if (count < 2)
    return read;
  Builder b(read);
  SmallVector<plan::Expr> shape{1}, strides{type.getStride(count - 1)};
  SmallVector<Value> subscripts{b.size(0)};
  for (auto [d, subscript] : llvm::enumerate(read.getSubscripts()))
    if (std::cmp_less(d, count)) {
      shape[0] = shape[0] * type.getSize(d);
      subscripts[0] = b.add(b.mul(subscripts[0], b.size(type.getSize(d))), subscript);
    } else {
      shape.push_back(type.getSize(d));
      strides.push_back(type.getStride(d));
      subscripts.push_back(subscript);
    }
  Value view = viewAs(read.getTensor(), TensorType::get(shape, strides, type.getElementType()));
  return ReadOp::create(b, read.getType(), view, subscripts);
}

Value storeOperand(Value value, ArrayRef<Value> indices, const llvm::Twine &name, StringRef why) {
  auto read = outline(value, indices, name).getDefiningOp<ReadOp>();
  auto copy = cast<EquationOp>(read->getParentOfType<EquationOp>()->getPrevNode());
  simplify(copy);
  markCopy(copy, why, value.getLoc());
  return joinLeading(read);
}

} // namespace heddle::compiler
