// Several launches compute the same products for each point of a plane, and each sums something of
// them along one of its axes, as the gradients of attention do. One launch can serve them all:
//
//     y[j, d] = sum[i](f(s[i, j]) * P[i, d])      the host
//     z[j, d] = sum[i](g(s[i, j]) * Q[i, d])      along the same axis: one more accumulator
//     x[i, d] = sum[j](f(s[i, j]) * K[j, d])      along the other: an `expr.across`

#include "compiler/analysis/Context.h"
#include "compiler/equations/Rewriting.h"
#include "compiler/equations/SplitIndices.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Moves.h"
#include "compiler/planning/Passes.h"

#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

/// The one reduction of an equation that does nothing but multiply the results of products.
static ReduceOp loopOf(EquationOp equation) {
  auto loops = llvm::to_vector(equation.getOps<ReduceOp>());
  auto isPlainProduct = [](AccumulateOp sum) {
    return sum.isProduct() && sum.getCombiner() == Combiner::Sum && !sum.getRescale() &&
           !sum->getParentOp()->getNumOperands();
  };
  bool suits = loops.size() == 1 && !loops[0].getOps<ReduceOp>().empty() && !loops[0].getChunk() &&
               loops[0].getOps<AcrossOp>().empty() && collect<StepOp>(equation).empty() &&
               llvm::all_of(collect<AccumulateOp>(equation), isPlainProduct);
  return suits ? loops[0] : nullptr;
}

/// Whether two values are computed alike, once `same` maps the indices of the first to the
/// second's.
static bool unify(Value x, Value y, IRMapping &same, Facts &facts) {
  if (same.contains(x) || isa<TensorType>(x.getType()))
    return same.lookupOrDefault(x) == y;
  Operation *a = x.getDefiningOp(), *b = y.getDefiningOp();
  if (!a && !b && facts.holds(equal(extentOf(x), extentOf(y)))) {
    same.map(x, y);
    return true;
  }
  return a && b && !a->getNumRegions() && a->getName() == b->getName() &&
         x.getType() == y.getType() && a->getAttrDictionary() == b->getAttrDictionary() &&
         llvm::equal(a->getOperands(), b->getOperands(),
                     [&](Value p, Value q) { return unify(p, q, same, facts); });
}

/// Maps the inner products of the guest to equal ones of the host, and its indices to the host's.
static std::optional<IRMapping> match(EquationOp guest, EquationOp host, Facts &facts) {
  IRMapping same;
  auto tryMatch = [&](Value own, ReduceOp other) {
    auto sumOf = [](Value result) {
      Block *body = cast<ReduceOp>(result.getDefiningOp()).getBody();
      return body->back()
          .getOperand(cast<mlir::OpResult>(result).getResultNumber())
          .getDefiningOp<AccumulateOp>();
    };
    for (Value result : other.getResults())
      for (int first : {0, 1})
        if (IRMapping trial = same;
            unify(sumOf(own).getTerms()[0], sumOf(result).getTerms()[first], trial, facts) &&
            unify(sumOf(own).getTerms()[1], sumOf(result).getTerms()[1 - first], trial, facts) &&
            !sumOf(own).getWhere() && !sumOf(result).getWhere() &&
            own.getType() == result.getType() &&
            llvm::equal(cast<ReduceOp>(own.getDefiningOp()).getIndices(), other.getIndices(),
                        [&](Value x, Value y) { return unify(x, y, trial, facts); })) {
          same = trial;
          same.map(own, result);
          return true;
        }
    return false;
  };
  for (auto inner : loopOf(guest).getOps<ReduceOp>())
    for (Value own : inner.getResults())
      if (llvm::none_of(loopOf(host).getOps<ReduceOp>(),
                        [&](ReduceOp other) { return tryMatch(own, other); }))
        return std::nullopt;

  // The products say nothing of the columns, which must be all that is left on both sides.
  ValueSet free(llvm::from_range, host.getIndices());
  free.insert_range(loopOf(host).getIndices());
  auto isIdle = [](Value index) {
    return extentOf(index) == 1 && isa<ReduceOp>(index.getParentBlock()->getParentOp()) &&
           llvm::all_of(index.getUses(), isAnchor);
  };
  SmallVector<Value> left;
  for (Value index : llvm::concat<BlockArgument>(guest.getIndices(), loopOf(guest).getIndices()))
    if (!same.contains(index) && isIdle(index))
      same.map(index, loopOf(host).getIndices().front());
    else if (!same.contains(index))
      left.push_back(index);
    else if (!free.remove(same.lookup(index)))
      return std::nullopt;
  free.remove_if(isIdle);
  bool areColumns = left.size() == 1 && free.size() == 1 && left[0] == guest.getIndices().back() &&
                    free[0] == host.getIndices().back() && unify(left[0], free[0], same, facts);
  return areColumns ? std::optional(same) : std::nullopt;
}

/// Ties what has moved in to its new loop, and starts the products only when all operands are
/// there.
static void settle(ReduceOp loop) {
  anchorTo(loop);
  for (AccumulateOp sum : llvm::to_vector(loop.getOps<AccumulateOp>()))
    sum->moveBefore(&loop.getBody()->back());
  simplify(loop->getParentOp());
}

static void joinAlong(EquationOp guest, EquationOp host, IRMapping same) {
  ReduceOp old = loopOf(host);
  Operation *yield = &old.getBody()->back();
  Builder b(yield);
  IRMapping inside = same;
  for (Value sum : loopOf(guest).getBody()->back().getOperands())
    yield->insertOperands(yield->getNumOperands(), rebuild(b, sum, guest, inside));

  b.setInsertionPoint(old);
  ReduceOp loop =
      b.reduction(llvm::map_to_vector(old.getIndices(), Builder::specOf), yield->getOperandTypes());
  loop.getRegion().takeBody(old.getRegion());
  old.replaceAllUsesWith(loop.getResults().take_front(old.getNumResults()));
  same.map(loopOf(guest).getResults(), loop.getResults().drop_front(old.getNumResults()));
  old.erase();

  b.setInsertionPointToEnd(host.getBody());
  for (auto write : guest.getOps<WriteOp>()) {
    for (Value operand : write->getOperands())
      rebuild(b, operand, guest, same);
    b.clone(*write, same);
  }
  settle(loop);
}

static Value buildZeros(EquationOp before, StringRef name, ArrayRef<Builder::IndexSpec> specs,
                        DType type) {
  Builder b(before);
  Value tensor = b.temporary(
      name, llvm::map_to_vector(specs, [](auto &spec) { return spec.extent; }), b.typeOf(type));
  EquationOp fill = b.equation(specs);
  fill.setNote("clears what the blocks of a later launch add to");
  WriteOp::create(b, b.constant(0.0, type), tensor, fill.getIndices());
  return tensor;
}

/// A term that is left out adds 0 times its second factor to the totals. Where some such factor is
/// not finite, the guest still makes its own sum; elsewhere its loop takes no step.
static Value keepForLeaks(EquationOp guest, ReadOp factor, Value total) {
  ReduceOp loop = loopOf(guest);
  Value summed = loop.getIndices().front(), columns = guest.getIndices().back();
  SmallVector<Value> others(Dependence().of(factor).getArrayRef());
  llvm::erase_if(others, [&](Value index) { return index == summed || index == columns; });

  Builder b(guest);

  auto reduceAlong = [&](Value index, ValueRange kept, function_ref<Value(IRMapping &)> termAt) {
    b.setInsertionPoint(guest);
    Value tensor = b.temporary("ends", llvm::map_to_vector(kept, extentOf), b.getI32Type());
    EquationOp table = b.equation(llvm::map_to_vector(kept, Builder::specOf));
    table.setNote("looks for factors that are not finite");
    ReduceOp all = b.reduction(Builder::specOf(index), b.getI32Type());
    IRMapping mapping;
    mapping.map(kept, table.getIndices());
    mapping.map(index, all.getIndices().front());
    WriteOp::create(b, b.finishReduction(all, Combiner::Max, termAt(mapping)), tensor,
                    table.getIndices());
    return tensor;
  };
  SmallVector<Value> row(others);
  row.push_back(summed);
  Value byRow = reduceAlong(columns, row, [&](IRMapping &mapping) {
    Value size = b.apply(Function::Abs, b.convert(rebuild(b, factor, guest, mapping), DType::f32));
    return b.select(b.less(size, b.like(size, HUGE_VAL)), b.size(0), b.size(extentOf(summed)));
  });
  Value ends = reduceAlong(summed, others, [&](IRMapping &mapping) -> Value {
    return ReadOp::create(b, b.getI32Type(), byRow, llvm::map_to_vector(row, [&](Value index) {
                            return mapping.lookup(index);
                          }));
  });

  b.setInsertionPoint(loop);
  Value end = ReadOp::create(b, b.getI32Type(), ends, others);
  AccumulateOp sum = *loop.getOps<AccumulateOp>().begin();
  b.setInsertionPointToStart(loop.getBody());
  Value isKept = b.less(summed, end);
  b.setInsertionPoint(sum);
  sum.getWhereMutable().assign(b.both(sum.getWhere(), isKept));
  loop.setChunkAttr(SizeAttr::get(b.getContext(), 1));
  b.setInsertionPointAfterValue(total);
  return b.select(b.less(b.size(0), end), loop.getResult(0), total);
}

/// Leaves the guest, which stands just after the host, only to finish its results.
static bool joinAcross(EquationOp guest, EquationOp host, IRMapping same) {
  ReduceOp own = loopOf(guest), loop = loopOf(host);
  Value rows = same.lookup(own.getIndices().front());
  AccumulateOp sum = *own.getOps<AccumulateOp>().begin();
  auto isPlain = [](Value term) {
    return term.getDefiningOp<MaskOp>().getValue().getDefiningOp<ReadOp>();
  };
  if (own.getIndices().size() != 1 || own.getNumResults() != 1 ||
      !llvm::is_contained(host.getIndices(), rows) || !llvm::all_of(sum.getTerms(), [](Value term) {
        return term.getDefiningOp<MaskOp>() && storageBits(dtypeOf(term)) == 16;
      }))
    return false;
  int side = !isPlain(sum.getTerms()[0]);
  ReadOp factor = isPlain(sum.getTerms()[side]);
  auto weight = sum.getTerms()[1 - side].getDefiningOp<MaskOp>();
  if (!factor || !llvm::set_is_subset(conjunctsOf(sum.getWhere()), conjunctsOf(weight.getWhere())))
    return false;

  // A counter for each warp, which has 16 rows of a tile that may overhang, and one for tickets.
  plan::Expr counters = ceilDiv(extentOf(rows), 16) + 8;
  for (Value index : host.getIndices().drop_back())
    counters = counters * (index == rows ? 1 : extentOf(index));
  Value totals = buildZeros(host, "totals",
                            llvm::map_to_vector(guest.getIndices(), Builder::specOf), DType::f32);
  Value turns = buildZeros(host, "turns", Builder::IndexSpec{"warp", counters + 1}, DType::i32);

  Builder b(&loop.getBody()->back());
  Value a = rebuild(b, weight, guest, same), other = rebuild(b, factor, guest, same);
  auto across = AcrossOp::create(b, b.getF32Type(), a, other, rows, turns);
  auto write = WriteOp::create(
      b, across, totals,
      llvm::map_to_vector(guest.getIndices(), [&](Value index) { return same.lookup(index); }));
  settle(loop);
  // Its result is then stored while the last product runs.
  AccumulateOp last = collect<AccumulateOp>(loop).back();
  across->moveBefore(last);
  write->moveAfter(last);

  b.setInsertionPointAfter(own);
  Value total = ReadOp::create(b, b.getF32Type(), totals, guest.getIndices());
  if (sum.getWhere())
    total = keepForLeaks(guest, factor, total);
  own.getResult(0).replaceAllUsesExcept(total, total.getDefiningOp());
  simplify(guest);
  // The host may skip only steps that the guest would skip too.
  return llvm::any_of(loop.getOps<AccumulateOp>(), [&](AccumulateOp each) {
    return llvm::set_is_subset(conjunctsOf(each.getWhere()),
                               conjunctsOf(across.getA().getDefiningOp<MaskOp>().getWhere()));
  });
}

/// Tries it on copies, and gives the equation that takes the host's place, if that is faster.
static EquationOp tryJoin(EquationOp guest, EquationOp host, bool isAcross, Context &context) {
  std::optional<IRMapping> same = match(guest, host, context.facts);
  auto isSummedThere = [&](Value index) {
    return llvm::is_contained(loopOf(host).getIndices(), same->lookup(index));
  };
  if (!same ||
      isAcross == (llvm::all_of(loopOf(guest).getIndices(), isSummedThere) &&
                   llvm::none_of(guest.getIndices(), isSummedThere)) ||
      writesFor(guest, host) || writesFor(host, guest))
    return nullptr;
  EquationOp place = findMeetingPlace({host, guest});
  if (!place)
    return nullptr;
  Operation *before = place->getPrevNode();
  Builder b(place);
  auto joined = cast<EquationOp>(b.clone(*host)), rest = cast<EquationOp>(b.clone(*guest));
  addCovered(joined, coveredBy(guest));
  bool isJoined = true;
  if (isAcross) {
    isJoined = joinAcross(rest, joined, *match(rest, joined, context.facts));
  } else {
    joinAlong(rest, joined, *match(rest, joined, context.facts));
    rest.erase();
  }

  SmallVector<Operation *> made(llvm::make_pointer_range(
      llvm::make_range(std::next(before->getIterator()), place->getIterator())));
  SmallVector<Operation *> old{guest, host};
  auto secondsOf = [&](ArrayRef<Operation *> all) {
    return llvm::sum_of(
        llvm::map_range(all,
                        [&](Operation *each) {
                          return context.estimator->estimate(each, shareScores).seconds;
                        }),
        0.0);
  };
  isJoined = isJoined && !context.estimator->estimate(joined, shareScores).isRefused &&
             secondsOf(made) < secondsOf(old);
  for (Operation *loser : isJoined ? old : made)
    loser->erase();
  return isJoined ? joined : nullptr;
}

/// Where a host sums over a group of heads, a guest that has them all in one index splits that.
static void splitLike(EquationOp guest, EquationOp host, Facts &facts) {
  for (ApplyOp op : collect<ApplyOp>(guest)) {
    Value index = op.getInputs().front();
    auto isGroup = [&](Value summed) { return extentOf(summed) == sizeOf(op.getInputs().back()); };
    auto isShared = [&](Operation *user) {
      return isa<ReadOp>(user) &&
             llvm::is_contained(inputsOf(host), cast<ReadOp>(user).getTensor());
    };
    if (op.getFunction() == Function::Quotient && llvm::is_contained(guest.getIndices(), index) &&
        llvm::any_of(loopOf(host).getIndices(), isGroup) &&
        llvm::any_of(op->getUsers(), isShared)) {
      splitIndex(guest, cast<BlockArgument>(index), *sizeOf(op.getInputs().back()), facts);
      return simplify(guest);
    }
  }
}

void shareScores(KernelOp kernel, Context &context) {
  auto candidates = llvm::filter_to_vector(kernel.getOps<EquationOp>(),
                                           [](EquationOp each) { return bool(loopOf(each)); });
  for (bool isAcross : {false, true}) {
    // A host with more accumulators has more to share, and it goes first.
    llvm::stable_sort(candidates, [](EquationOp x, EquationOp y) {
      return productsIn(x).size() > productsIn(y).size();
    });
    for (EquationOp &host : candidates)
      for (EquationOp &guest : candidates)
        if (host && guest && host != guest && loopOf(host) && loopOf(guest)) {
          splitLike(guest, host, context.facts);
          if (EquationOp joined = tryJoin(guest, host, isAcross, context))
            host = joined, guest = nullptr;
        }
    llvm::erase(candidates, nullptr);
  }
  for (TensorOp tensor : llvm::to_vector(kernel.getOps<TensorOp>()))
    if (tensor.getRole() == Role::Temporary && tensor->use_empty())
      tensor.erase();
}

} // namespace heddle::compiler
