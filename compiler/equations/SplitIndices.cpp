// Shows the dimensions that subscripts spell out by arithmetic.
//
// `X[q * D + d]` with `d < D` reads a tensor of one more dimension, whose rows a copy engine can
// cut off at their ends. And if the bulk of the data is read at `i // G`, then `i` is two indices:
// the `G` outputs of a group share that data, as the rows or columns of a product.

#include "compiler/equations/SplitIndices.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/equations/Passes.h"
#include "compiler/equations/Terms.h"

namespace heddle::compiler {

using namespace expr;

constexpr int mostDimensions = 5;

static bool canSplit(Value tensor, int dimension, const plan::Expr &inner, Facts &facts) {
  TensorType type = tensorTypeOf(tensor);
  return !type.isEncoded() && facts.holds(less(0, inner)) &&
         facts.holds(equal(mod(type.getSize(dimension), inner), 0));
}

/// Gives an access two subscripts, the second below `inner`, in place of one.
template <typename Access>
static void splitSubscript(Access access, int dimension, const plan::Expr &inner, ValueRange two) {
  TensorType type = access.getTensor().getType();
  SmallVector<plan::Expr> shape, strides;
  for (int d : llvm::seq(type.getRank())) {
    if (d == dimension) {
      shape.push_back(floorDiv(type.getSize(d), inner));
      strides.push_back(type.getStride(d) * inner);
    }
    shape.push_back(d == dimension ? inner : type.getSize(d));
    strides.push_back(type.getStride(d));
  }
  access.getTensorMutable().assign(
      viewAs(access.getTensor(), TensorType::get(shape, strides, type.getElementType())));
  access.getSubscriptsMutable().slice(dimension, 1).assign(two);
}

/// The `q` of `q * factor`.
static Value multipliedBy(Value value, const plan::Expr &factor) {
  ApplyOp product = matchApply(value, Function::Mul);
  for (int side = 0; product && product.getExact() && side < 2; ++side)
    if (sizeOf(product.getInputs()[side]) == factor)
      return product.getInputs()[1 - side];
  return nullptr;
}

/// `(q * G + r) // G` is `q`, for an index `r` below `G`.
static void foldQuotient(ApplyOp op) {
  auto isBelow = [](Value index, std::optional<plan::Expr> size) {
    return isa<BlockArgument>(index) && extentOf(index) == size;
  };
  bool divides = op.getFunction() == Function::Quotient;
  ApplyOp sum = matchApply(divides ? op.getInputs().front() : op, Function::Add);
  for (int side = 1; sum && sum.getExact() && side >= 0; --side) {
    Value inner = sum.getInputs()[side], rest = sum.getInputs()[1 - side];
    if (isBelow(inner, divides ? sizeOf(op.getInputs().back()) : plan::Expr(1)))
      if (Value outer = divides ? multipliedBy(rest, extentOf(inner)) : rest)
        return op.replaceAllUsesWith(outer);
  }
}

/// The `q` of a subscript `q * D + d`, in which `d` is an index below `D`.
static Value outerOf(Value subscript, Value inner, Builder &b) {
  ApplyOp sum = matchApply(subscript, Function::Add);
  for (int side = 0; sum && sum.getExact() && side < 2; ++side) {
    Value own = sum.getInputs()[side], rest = sum.getInputs()[1 - side];
    if (own == inner)
      return multipliedBy(rest, extentOf(inner));
    // As where queries, keys and values lie side by side.
    int64_t length = extentOf(inner).constant().value_or(0);
    std::optional<int64_t> shift = sizeOf(rest) ? sizeOf(rest)->constant() : std::nullopt;
    if (Value outer = length && shift && *shift % length == 0 ? outerOf(own, inner, b) : nullptr)
      return b.add(outer, b.constant(*shift / length, dtypeOf(outer)));
  }
  return nullptr;
}

static bool splitOneDimension(ReadOp read, Facts &facts) {
  for (auto [d, subscript] : llvm::enumerate(read.getSubscripts())) {
    Dependence dependence;
    for (Value inner : dependence.of(subscript)) {
      Builder b(read);
      Value outer = outerOf(subscript, inner, b);
      if (outer && read.getTensor().getType().getRank() < mostDimensions &&
          canSplit(read.getTensor(), d, extentOf(inner), facts)) {
        splitSubscript(read, d, extentOf(inner), {outer, inner});
        return true;
      }
    }
  }
  return false;
}

void splitIndex(EquationOp equation, BlockArgument index, const plan::Expr &group, Facts &facts) {
  auto positionIn = [&](auto access) -> int {
    auto subscripts = access.getSubscripts();
    int d = llvm::find(subscripts, index) - subscripts.begin();
    bool isSplit = llvm::count(subscripts, index) == 1 &&
                   access.getTensor().getType().getSize(d) == extentOf(index) &&
                   canSplit(access.getTensor(), d, group, facts);
    return isSplit ? d : -1;
  };
  SmallVector<std::pair<WriteOp, int>> writes;
  SmallVector<std::pair<ReadOp, int>> reads;
  for (auto write : equation.getOps<WriteOp>())
    if (writes.emplace_back(write, positionIn(write)).second < 0)
      return;
  for (ReadOp read : collect<ReadOp>(equation))
    if (int d = positionIn(read); d >= 0 && read.getTensor().getType().getRank() < mostDimensions)
      reads.emplace_back(read, d);

  Builder b = Builder::atStart(equation.getBody());
  unsigned position = index.getArgNumber();
  SmallVector<Attribute> extents(equation.getExtents().getValue());
  extents.insert(extents.begin() + position,
                 SizeAttr::get(b.getContext(), floorDiv(extentOf(index), group)));
  extents[position + 1] = SizeAttr::get(b.getContext(), group);
  Value outer = equation.getBody()->insertArgument(
      position, b.getI32Type(), mlir::NameLoc::get(b.getStringAttr(nameOfIndex(index) + ".group")));
  equation.setExtentsAttr(b.getArrayAttr(extents));

  auto divisions = llvm::filter_to_vector(collect<ApplyOp>(equation), [&](ApplyOp op) {
    return op.getInputs().front() == index && sizeOf(op.getInputs().back()) == group;
  });
  Value whole = b.add(b.mul(outer, b.size(group)), index);
  index.replaceAllUsesExcept(whole, whole.getDefiningOp());
  for (ApplyOp op : divisions)
    if (op.getFunction() == Function::Quotient || op.getFunction() == Function::Remainder)
      op.replaceAllUsesWith(op.getFunction() == Function::Quotient ? outer : Value(index));
  for (auto [write, d] : writes)
    splitSubscript(write, d, group, {outer, index});
  for (auto [read, d] : reads)
    splitSubscript(read, d, group, {outer, index});
}

void splitIndices(KernelOp kernel, Context &context) {
  for (auto equation : kernel.getOps<EquationOp>()) {
    equation.walk(foldQuotient);
    if (std::optional<Grouping> group = findGrouping(equation, context.facts))
      splitIndex(equation, group->index, group->size, context.facts);
    for (ReadOp read : collect<ReadOp>(equation))
      while (read->getParentOp() != equation && splitOneDimension(read, context.facts))
        ;
    simplify(equation);
  }
}

} // namespace heddle::compiler
