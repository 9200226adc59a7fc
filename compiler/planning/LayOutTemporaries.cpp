// A temporary's rows start on 16 bytes, which a copy engine needs. But padding keeps indices from
// being joined, and a reduction over short rows then leaves its tiles half empty. So the last
// dimensions are made dense, as far as all readers walk them together.

#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

/// How many of the last subscripts are whole indices of one loop.
static int countWalked(ReadOp read) {
  TensorType type = read.getTensor().getType();
  ValueSet walked;
  for (int d = type.getRank() - 1; d >= 0; --d) {
    Value index = read.getSubscripts()[d];
    if (!isa<BlockArgument>(index) || extentOf(index) != type.getSize(d) ||
        (!walked.empty() && index.getParentBlock() != Value(walked[0]).getParentBlock()) ||
        !walked.insert(index))
      break;
  }
  return walked.size();
}

void layOutTemporaries(KernelOp kernel, Context &) {
  for (auto tensor : kernel.getOps<TensorOp>()) {
    TensorType type = tensor.getType();
    int dense = type.getRank();
    bool isReduced = false;
    for (Operation *user : tensor->getUsers()) {
      auto read = dyn_cast<ReadOp>(user);
      auto equation = user->getParentOfType<EquationOp>();
      if (!equation || !isa<KernelOp>(equation->getParentOp()) ||
          (read && !productsIn(equation).empty()))
        dense = 0;
      else if (read)
        dense = std::min(dense, countWalked(read));
      isReduced |= read && isa<ReduceOp>(read->getParentOp());
    }
    if (tensor.getRole() == Role::Temporary && isReduced && dense > 1)
      tensor.getResult().setType(TensorType::getPadded(
          llvm::map_to_vector(type.getShape(), [](SizeAttr size) { return size.getValue(); }),
          type.getElementType(), dense));
  }
}

} // namespace heddle::compiler
