// A sum whose terms count only where a subscript divides evenly would compute them all and mask
// most. Splitting the index by its residue, or phase, leaves just the terms that count:
//
//     Y[y] = sum[r where (y + 1 - r) % 2 == 0](X[(y + 1 - r) // 2] * W[r])
//     Y[2 * y + p] = sum[r < limit(p)](X[y + shift(p) - r] * W[first(p) + 2 * r])

#include "compiler/analysis/Linear.h"
#include "compiler/equations/Passes.h"

#include <numeric>

namespace heddle::compiler {

using namespace expr;

namespace {

/// `condition` is `(index + offset - dilation * tap) % stride == 0`. There may be no tap. The index
/// is the equation's, or that of a reduction around the tap's.
struct Residue {
  Value condition, dividend;
  BlockArgument index, tap;
  int64_t stride, dilation;
  plan::Expr offset;
};

} // namespace

/// Division and remainder have two spellings each, for any and for natural dividends.
static ApplyOp matchEither(Value value, Function signedOne, Function naturalOne) {
  ApplyOp op = matchApply(value, signedOne);
  return op ? op : matchApply(value, naturalOne);
}

static SmallVector<ApplyOp> quotientsOf(Value dividend, Value divisor) {
  SmallVector<ApplyOp> quotients;
  for (Operation *user : dividend.getUsers())
    if (auto op = dyn_cast<ApplyOp>(user);
        op && matchEither(op, Function::FloorDiv, Function::Quotient) &&
        op.getInputs()[0] == dividend && sizeOf(op.getInputs()[1]) == sizeOf(divisor))
      quotients.push_back(op);
  return quotients;
}

/// Whether points past the index's end can be dropped: by the writes, or by the masks of its terms.
static bool canOverhang(Value index) {
  Block *body = index.getParentBlock();
  return !limitOf(index) && llvm::none_of(body->getOps<AccumulateOp>(), [](AccumulateOp op) {
    return op.isProduct();
  }) && llvm::all_of(body->getOps<WriteOp>(), [&](WriteOp write) {
    return llvm::is_contained(write.getSubscripts(), index);
  });
}

static std::optional<Residue> matchResidue(ApplyOp test, Facts &facts) {
  constexpr int longestStride = 16;
  if (test.getFunction() != Function::Equal || !isConstant(test.getInputs()[1], 0))
    return std::nullopt;
  ApplyOp remainder = matchEither(test.getInputs()[0], Function::Mod, Function::Remainder);
  if (!remainder || dtypeOf(remainder.getType()) != DType::i32)
    return std::nullopt;
  Value dividend = remainder.getInputs()[0], divisor = remainder.getInputs()[1];
  std::optional<Linear> sum = linearOf(dividend);
  std::optional<plan::Expr> size = sizeOf(divisor);
  if (!sum || !size || quotientsOf(dividend, divisor).empty() ||
      facts.estimate(*size) > longestStride)
    return std::nullopt;
  Residue residue{.condition = test, .dividend = dividend, .offset = sum->offset};
  plan::Expr dilation = 0;
  for (auto [index, slope] : sum->slopes) {
    bool isOwn = !index.getParentBlock()->getOps<ReduceOp>().empty();
    BlockArgument &place = isOwn ? residue.index : residue.tap;
    if (place || (isOwn && slope != 1))
      return std::nullopt;
    place = cast<BlockArgument>(index);
    dilation = isOwn ? dilation : -slope;
  }
  // The other taps are left out, so every accumulator must do without them.
  auto needsIt = [&](AccumulateOp op) { return conjunctsOf(op.getWhere()).contains(test); };
  if (!residue.index || !canOverhang(residue.index) ||
      (residue.tap && (limitOf(residue.tap) ||
                       !llvm::all_of(residue.tap.getOwner()->getOps<AccumulateOp>(), needsIt))))
    return std::nullopt;
  residue.stride = facts.fix(*size).value_or(0);
  residue.dilation = facts.fix(dilation).value_or(0);
  return residue.stride > 1 && bool(residue.tap) == (residue.dilation > 0) ? std::optional(residue)
                                                                           : std::nullopt;
}

static void setLimit(Value index, Value limit) {
  auto loop = cast<ReduceOp>(index.getParentBlock()->getParentOp());
  Builder b(loop);
  for (Value other : loop.getIndices().drop_front(loop.getLimits().size()))
    loop.getLimitsMutable().append(b.size(extentOf(other)));
  loop.getLimitsMutable()[cast<BlockArgument>(index).getArgNumber()].set(limit);
}

/// Makes `first + factor * index` stand for the index wherever it is used as a number.
static Value stretch(Builder &b, Value index, Value first, int64_t factor) {
  auto uses = llvm::to_vector(llvm::make_pointer_range(index.getUses()));
  Value stretched = b.add(b.mul(index, factor), first);
  for (mlir::OpOperand *use : uses)
    if (!isAnchor(*use))
      use->set(stretched);
  return stretched;
}

static void split(const Residue &residue, Builder &b, Value phase) {
  Value stride = b.size(residue.stride), moved = b.add(phase, b.size(residue.offset));
  // dilation * tap = moved (mod stride) has a solution in each period, if it has any.
  int64_t common = std::gcd(residue.dilation, residue.stride), period = residue.stride / common,
          inverse = 0;
  while (inverse * (residue.dilation / common) % period != 1 % period)
    ++inverse;
  Value isMet =
      b.apply(Function::Equal, {b.apply(Function::Mod, {moved, b.size(common)}), b.size(0)});
  Value first = b.remainder(
      b.mul(b.apply(Function::Mod,
                    {b.apply(Function::FloorDiv, {moved, b.size(common)}), b.size(period)}),
            inverse),
      b.size(period));
  Value shift = b.apply(Function::FloorDiv, {b.sub(moved, b.mul(first, residue.dilation)), stride});

  SmallVector<ApplyOp> quotients = quotientsOf(residue.dividend, stride);
  Value whole = stretch(b, residue.index, phase, residue.stride);
  if (plan::Expr extent = extentOf(residue.index); extent.knownDivisor() % residue.stride)
    for (auto accumulator : phase.getParentBlock()->getOps<AccumulateOp>()) {
      auto mask = accumulator.getTerms().front().getDefiningOp<MaskOp>();
      Builder before(mask);
      mask.getWhereMutable().assign(before.both(mask.getWhere(), before.isInRange(whole, extent)));
    }
  setExtent(residue.index, ceilDiv(extentOf(residue.index), residue.stride));
  Value quotient = b.add(residue.index, shift);
  Value condition = residue.condition;
  condition.replaceAllUsesWith(residue.tap ? b.constant(int64_t(1), DType::boolean) : isMet);
  if (residue.tap) {
    auto loop = cast<ReduceOp>(residue.tap.getOwner()->getParentOp());
    plan::Expr taps = extentOf(residue.tap);
    Value limit = b.quotient(b.sub(b.size(taps + period - 1), first), b.size(period));
    Builder inside = Builder::atStart(loop.getBody());
    stretch(inside, residue.tap, first, period);
    quotient = inside.sub(quotient, inside.mul(residue.tap, residue.dilation / common));
    setExtent(residue.tap, ceilDiv(taps, period));
    if (common > 1 || taps.knownDivisor() % period)
      setLimit(residue.tap, b.select(isMet, limit, b.size(0)));
  }
  for (ApplyOp op : quotients)
    op.replaceAllUsesWith(quotient);
}

/// A reduction whose result counts only in some phases has no terms in the others.
static void skipUnused(ReduceOp loop, const ValueSet &phases) {
  auto choice = loop->hasOneUse() ? dyn_cast<ApplyOp>(*loop->user_begin()) : nullptr;
  if (!choice || choice.getFunction() != Function::Select ||
      choice.getInputs()[1].getDefiningOp() != loop)
    return;
  Builder b(loop);
  Dependence dependence;
  Value counts;
  IRMapping mapping;
  for (Value condition : conjunctsOf(choice.getInputs()[0]))
    if (dependence.of(condition).size() == 1 && phases.contains(dependence.of(condition)[0]))
      counts = b.both(counts, rebuild(b, condition, loop->getParentOp(), mapping));
  if (counts)
    setLimit(addIndex(loop, "once", 1), b.convert(counts, DType::i32));
}

/// Forgets the conditions that have become true.
static void dropTruths(EquationOp equation) {
  equation.walk([](Operation *op) {
    TypeSwitch<Operation *>(op).Case<MaskOp, AccumulateOp>([](auto guarded) {
      if (guarded.getWhere() && isConstant(guarded.getWhere(), 1))
        guarded.getWhereMutable().clear();
    });
    if (auto sum = dyn_cast<AccumulateOp>(op); sum && !sum.getWhere())
      sum.setLeaks(false);
  });
}

void splitResidues(KernelOp kernel, Context &context) {
  for (auto equation : kernel.getOps<EquationOp>()) {
    SmallVector<Residue> residues;
    ValueSet taken;
    for (ApplyOp op :
         equation.getOps<ReduceOp>().empty() ? SmallVector<ApplyOp>() : collect<ApplyOp>(equation))
      if (std::optional<Residue> residue = matchResidue(op, context.facts);
          residue && taken.insert(residue->index) && (!residue->tap || taken.insert(residue->tap)))
        residues.push_back(*residue);
    if (residues.empty())
      continue;
    ValueSet phases;
    for (const Residue &residue : residues) {
      Block *body = residue.index.getOwner();
      Builder b = Builder::atStart(body);
      phases.insert(
          addIndex(body->getParentOp(), nameOfIndex(residue.index) + ".phase", residue.stride));
      split(residue, b, phases.back());
    }
    simplify(equation);
    dropTruths(equation);
    for (ReduceOp loop : collect<ReduceOp>(equation))
      skipUnused(loop, phases);
    simplify(equation);
  }
}

} // namespace heddle::compiler
