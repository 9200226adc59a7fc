// Two indices that always walk two dimensions, which are neighbours in memory, become one.
// A batch of short rows is then one long row, and a batch of small products one large product.

#include "compiler/equations/Passes.h"

namespace heddle::compiler {

using namespace expr;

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

  /// What must hold for two indices to walk it as one would; nothing if they cannot.
  std::optional<plan::Expr> needToCollapse(Value outer, Value inner) const {
    int d = positionOf(outer), e = positionOf(inner);
    TensorType type = tensorTypeOf(tensor->get());
    if (d < 0 || e < 0 || type.getSize(d) != extentOf(outer) ||
        type.getSize(e) != extentOf(inner) ||
        (type.isEncoded() && std::max(d, e) + 1 == type.getRank()))
      return std::nullopt;
    return equal(type.getStride(d), type.getStride(e) * type.getSize(e));
  }

  void collapse(Value outer, Value inner, Value joined) {
    int d = positionOf(outer), e = positionOf(inner);
    tensor->set(collapsedView(tensor->get(), d, e));
    subscripts[e].set(joined);
    subscripts.erase(d);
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
    std::optional<plan::Expr> need = access ? access->needToCollapse(outer, inner) : std::nullopt;
    if (!need)
      return {};
    needs.push_back(*need);
    accesses.push_back(*access);
  }
  // Ask for the one that fails first, so that a collapse which is not made leaves no guard.
  llvm::stable_sort(needs, [&](auto a, auto b) { return facts.estimate(a) < facts.estimate(b); });
  if (!llvm::all_of(needs, [&](const plan::Expr &need) { return facts.holds(need); }))
    return {};
  return accesses;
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
      for (Subscripted &access : accesses)
        access.collapse(outer, inner, loop.getIndices()[stays]);
      setExtent(loop.getIndices()[stays], extentOf(outer) * extentOf(inner));
      loop.getIndices()[stays].setLoc(
          mlir::NameLoc::get(Builder(loop).getStringAttr(nameOfIndex(outer) + nameOfIndex(inner))));
      eraseIndex(loop.getIndices()[goes]);
      return true;
    }
  return false;
}

Value joinPair(ReduceOp loop, Value outer, Value inner, Facts &facts) {
  Value joined =
      addIndex(loop, nameOfIndex(outer) + nameOfIndex(inner), extentOf(outer) * extentOf(inner));
  for (ReadOp read : collect<ReadOp>(loop)) {
    Subscripted access{&read.getTensorMutable(), read.getSubscriptsMutable()};
    if (auto need = access.needToCollapse(outer, inner); need && facts.holds(*need))
      access.collapse(outer, inner, joined);
  }
  replaceByDigits({outer, inner}, joined);
  return joined;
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
