#include "compiler/equations/Rewriting.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace heddle::compiler {

using namespace expr;

static void fold(Operation *op) {
  SmallVector<Value> results;
  if (isa<ApplyOp, CastOp>(op) && succeeded(Builder(op).tryFold(op, results)) && !results.empty()) {
    op->replaceAllUsesWith(results);
    op->erase();
  }
}

static void hoist(Operation *op, Operation *scope) {
  if (!isa<ReduceOp>(op->getParentOp()) || isa<YieldOp>(op))
    return;
  SmallVector<Value> inputs = inputsOf(op);
  for (Operation *loop = op->getParentOp(); loop != scope && isa<ReduceOp>(loop);
       loop = op->getParentOp()) {
    if (llvm::any_of(inputs, [&](Value input) { return isDefinedIn(input, loop); }))
      return;
    op->moveBefore(loop);
  }
}

static void hoistAll(Block &block, Operation *scope) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (auto loop = dyn_cast<ReduceOp>(op)) {
      hoist(loop, scope);
      hoistAll(*loop.getBody(), scope);
    }
    hoist(&op, scope);
  }
}

static void eraseUnused(Operation *scope) {
  scope->walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([&](Operation *op) {
    if (op != scope && mlir::isOpTriviallyDead(op))
      op->erase();
  });
}

void simplify(Operation *scope) {
  scope->walk(fold);
  eraseUnused(scope);
  if (isa<EquationOp, ReduceOp>(scope))
    hoistAll(scope->getRegion(0).front(), scope);
  mlir::IRRewriter rewriter(scope->getContext());
  // Reductions are equal only once their bodies are in their final form, so go on to a fixed point.
  for (bool changed = true; changed;) {
    changed = false;
    mlir::DominanceInfo dominance(scope);
    mlir::eliminateCommonSubExpressions(rewriter, dominance, scope, &changed);
  }
}

Value rebuild(Builder &b, Value value, Operation *scope, IRMapping &mapping) {
  for (Operation *op : coneOf(value, scope, [&](Value next) { return mapping.contains(next); }))
    b.clone(*op, mapping);
  return mapping.lookupOrDefault(value);
}

Value outline(Value value, ArrayRef<Value> indices, const llvm::Twine &name) {
  auto home = value.getDefiningOp()->getParentOfType<EquationOp>();
  Builder b(home);
  Value tensor = b.temporary(name, llvm::map_to_vector(indices, extentOf), value.getType());
  EquationOp equation = b.equation(llvm::map_to_vector(indices, Builder::specOf));
  IRMapping mapping;
  mapping.map(indices, equation.getIndices());
  WriteOp::create(b, rebuild(b, value, home, mapping), tensor, equation.getIndices());
  b.setInsertionPointAfterValue(value);
  // A value that was folded may lie outside the loop of an index.
  for (Value index : indices)
    if (!index.getParentRegion()->isAncestor(b.getBlock()->getParent()))
      b.setInsertionPointToStart(index.getParentBlock());
  return ReadOp::create(b, value.getType(), tensor, indices);
}

static void editExtents(Operation *loop, function_ref<void(SmallVector<Attribute> &)> edit) {
  TypeSwitch<Operation *>(loop).Case<EquationOp, ReduceOp>([&](auto typed) {
    SmallVector<Attribute> extents(typed.getExtents().getValue());
    edit(extents);
    typed.setExtentsAttr(Builder(loop).getArrayAttr(extents));
  });
}

void setExtent(Value index, const plan::Expr &extent) {
  editExtents(index.getParentBlock()->getParentOp(), [&](SmallVector<Attribute> &extents) {
    extents[cast<BlockArgument>(index).getArgNumber()] = SizeAttr::get(index.getContext(), extent);
  });
}

Value addIndex(Operation *loop, const llvm::Twine &name, const plan::Expr &extent) {
  Builder b(loop);
  editExtents(loop, [&](SmallVector<Attribute> &extents) {
    extents.push_back(SizeAttr::get(b.getContext(), extent));
  });
  return loop->getRegion(0).addArgument(b.getI32Type(), mlir::NameLoc::get(b.getStringAttr(name)));
}

void eraseIndex(Value index) {
  Block *body = index.getParentBlock();
  unsigned position = cast<BlockArgument>(index).getArgNumber();
  if (!index.use_empty())
    index.replaceAllUsesWith(body->getArgument(1));
  body->eraseArgument(position);
  editExtents(body->getParentOp(),
              [&](SmallVector<Attribute> &extents) { extents.erase(extents.begin() + position); });
}

bool isAnchor(mlir::OpOperand &use) {
  if (auto mask = dyn_cast<MaskOp>(use.getOwner()))
    return &use == &mask.getOverMutable();
  auto accumulator = dyn_cast<AccumulateOp>(use.getOwner());
  return accumulator && &use == &accumulator.getOverMutable();
}

Value viewAs(Value tensor, TensorType type) {
  for (Operation *user : tensor.getUsers())
    if (auto view = dyn_cast<ViewOp>(user); view && view.getType() == type && view.getOffset() == 0)
      return view;
  Builder b(tensor.getDefiningOp()->getNextNode());
  return ViewOp::create(b, type, tensor, plan::Expr(0));
}

SmallVector<Value> digitsOf(Builder &b, Value number, ArrayRef<plan::Expr> radices) {
  SmallVector<Value> digits(radices.size(), number);
  for (size_t d = radices.size(); d-- > 1;) {
    Value radix = b.size(max(radices[d], 1));
    digits[d - 1] = b.quotient(digits[d], radix);
    digits[d] = b.remainder(digits[d], radix);
  }
  return digits;
}

void replaceByDigits(ArrayRef<Value> indices, Value joined) {
  Builder b = Builder::atStart(joined.getParentBlock());
  for (auto [old, digit] :
       llvm::zip(indices, digitsOf(b, joined, llvm::map_to_vector(indices, extentOf)))) {
    Value index = old;
    index.replaceUsesWithIf(digit, [](mlir::OpOperand &use) { return !isAnchor(use); });
    eraseIndex(index);
  }
}

Value negate(Builder &b, Value condition, int depth) {
  constexpr int deepest = 4;
  using enum Function;
  auto op = condition.getDefiningOp<ApplyOp>();
  if (!op)
    return b.apply(Not, condition);
  Value x = op.getInputs().front(), y = op.getInputs().back();
  switch (op.getFunction()) {
  case Not:
    return x;
  case NotEqual:
    return b.apply(Equal, {x, y});
  case Or:
    return depth < deepest ? b.both(negate(b, x, depth + 1), negate(b, y, depth + 1))
                           : b.apply(Not, condition);
  case Less:
  case LessEqual:
    if (!isFloat(dtypeOf(x)))
      return b.apply(op.getFunction() == Less ? LessEqual : Less, {y, x});
    [[fallthrough]];
  default:
    return b.apply(Not, condition);
  }
}

Value conjunctionOf(Builder &b, const ValueSet &conditions) {
  Value all;
  for (Value condition : conditions)
    all = b.both(all, condition);
  return all;
}

SmallVector<StringRef> coveredBy(EquationOp equation) {
  auto names = equation.getCoversAttr();
  return names ? llvm::to_vector(names.getAsValueRange<StringAttr>()) : SmallVector<StringRef>();
}

void addCovered(EquationOp equation, ArrayRef<StringRef> names) {
  llvm::SetVector<StringRef> all(names.begin(), names.end());
  all.insert_range(coveredBy(equation));
  if (!all.empty())
    equation.setCoversAttr(Builder(equation).getStrArrayAttr(all.getArrayRef()));
}

} // namespace heddle::compiler
