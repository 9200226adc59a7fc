// Two indices that always walk two dimensions, which are neighbours in memory, become one.
// A batch of short rows is then one long row, and a batch of small products one large product.

#include "compiler/equations/Passes.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// The subscripts of a read or a write.
struct Subscripted {
  mlir::OpOperand *tensor;
  mlir::MutableOperandRange subscripts;

  static std::optional<Subscripted> of(Operation *op) {
    if (auto read = dyn_cast<ReadOp>(op))
      return Subscripted{&read.getTensorMutable(), read.getSubscriptsMutable()};
    if (auto write = dyn_cast<WriteOp>(op))
      return Subscripted{&write.getTensorMutable(), write.getSubscriptsMutable()};
    return std::nullopt;
  }

  int positionOf(Value index) const {
    mlir::OperandRange values = subscripts;
    return llvm::count(values, index) == 1 ? llvm::find(values, index) - values.begin() : -1;
  }
};

} // namespace

/// The accesses that use the two indices, if those are their only uses and could be one index.
static SmallVector<Subscripted> findAccesses(Value outer, Value inner, Facts &facts) {
  llvm::SetVector<Operation *> users;
  for (Value index : {outer, inner})
    for (mlir::OpOperand &use : index.getUses()) {
      auto write = dyn_cast<WriteOp>(use.getOwner());
      if (write && &use == &write.getValueMutable())
        return {};
      if (!isAnchor(use))
        users.insert(use.getOwner());
    }
  SmallVector<Subscripted> accesses;
  plan::Expr fits = atMost(extentOf(outer) * extentOf(inner), std::numeric_limits<int32_t>::max());
  SmallVector<plan::Expr> needs{fits};
  for (Operation *user : users) {
    std::optional<Subscripted> access = Subscripted::of(user);
    int d = access ? access->positionOf(outer) : -1, e = access ? access->positionOf(inner) : -1;
    if (d < 0 || e < 0)
      return {};
    TensorType type = tensorTypeOf(access->tensor->get());
    if (type.getSize(d) != extentOf(outer) || type.getSize(e) != extentOf(inner) ||
        (type.isEncoded() && std::max(d, e) + 1 == type.getRank()))
      return {};
    needs.push_back(equal(type.getStride(d), type.getStride(e) * type.getSize(e)));
    accesses.push_back(*access);
  }
  // Ask for the one that fails first, so that a collapse which is not made leaves no guard.
  llvm::stable_sort(needs, [&](auto a, auto b) { return facts.estimate(a) < facts.estimate(b); });
  if (!llvm::all_of(needs, [&](const plan::Expr &need) { return facts.holds(need); }))
    return {};
  return accesses;
}

static Value collapsedView(Value tensor, int outer, int inner) {
  TensorType type = tensorTypeOf(tensor);
  SmallVector<plan::Expr> shape, strides;
  for (int d : llvm::seq(type.getRank()))
    if (d != outer) {
      shape.push_back(d == inner ? type.getSize(outer) * type.getSize(d) : type.getSize(d));
      strides.push_back(type.getStride(d));
    }
  return viewAs(tensor, TensorType::get(shape, strides, type.getElementType(), type.getSparse()));
}

template <typename Loop>
static bool collapseOnePair(Loop loop, Facts &facts) {
  for (BlockArgument outer : loop.getIndices())
    for (BlockArgument inner : loop.getIndices()) {
      auto accesses =
          outer == inner ? SmallVector<Subscripted>() : findAccesses(outer, inner, facts);
      if (accesses.empty())
        continue;
      // The first index anchors the accumulators, so it is the one to stay.
      auto [stays, goes] = std::minmax({outer.getArgNumber(), inner.getArgNumber()});
      for (Subscripted &access : accesses) {
        int d = access.positionOf(outer), e = access.positionOf(inner);
        access.tensor->set(collapsedView(access.tensor->get(), d, e));
        access.subscripts[e].set(loop.getIndices()[stays]);
        access.subscripts.erase(d);
      }
      setExtent(loop.getIndices()[stays], extentOf(outer) * extentOf(inner));
      loop.getIndices()[stays].setLoc(
          mlir::NameLoc::get(Builder(loop).getStringAttr(nameOfIndex(outer) + nameOfIndex(inner))));
      eraseIndex(loop.getIndices()[goes]);
      return true;
    }
  return false;
}

void collapseIndicesOf(EquationOp equation, Facts &facts) {
  while (collapseOnePair(equation, facts))
    ;
}

void collapseIndices(KernelOp kernel, Context &context) {
  auto collapse = [&](auto loop) {
    while (loop->getNumOperands() == 0 && !loop->template getParentOfType<RecurrenceOp>() &&
           !isSettledWork(loop->getParentOp()) && collapseOnePair(loop, context.facts))
      ;
  };
  llvm::for_each(collect<EquationOp>(kernel), collapse);
  llvm::for_each(collect<ReduceOp>(kernel), collapse);
}

} // namespace heddle::compiler
