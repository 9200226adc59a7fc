#include "compiler/planning/WorkList.h"

#include "compiler/analysis/Bounds.h"
#include "compiler/analysis/Density.h"
#include "compiler/equations/Rewriting.h"

namespace heddle::compiler {

using namespace expr;

static ValueSet conditionsOn(Value summed) {
  return conjunctsOf(
      collect<AccumulateOp>(summed.getParentBlock()->getParentOp()).back().getWhere());
}

/// How many values of `summed` the conditions that vary with nothing but the request let through.
/// Null if data has no say in that.
static Value buildLength(Builder &b, Value requests, Value request, Value summed) {
  Operation *equation = requests.getParentBlock()->getParentOp();
  Dependence dependence;
  IRMapping mapping;
  mapping.map(requests, request);
  auto intervalOf = [&](Value value) -> std::optional<Interval> {
    if (llvm::any_of(dependence.of(value), [&](Value index) { return index != requests; }) ||
        llvm::any_of(coneOf(value, equation), llvm::IsaPred<ReduceOp, StepOp>))
      return std::nullopt;
    Value wide = b.convert(rebuild(b, value, equation, mapping), DType::i64);
    return Interval{wide, wide};
  };
  Value low = b.size(0, DType::i64), high = b.size(extentOf(summed) - 1, DType::i64);
  bool isByData = false;
  for (Value condition : conditionsOn(summed))
    if (std::optional<Bounds> bounds = buildBounds(b, condition, summed, intervalOf)) {
      low = b.max(low, bounds->some.low), high = b.min(high, bounds->some.high);
      isByData |= readsData(condition) && dependence.uses(condition, requests);
    }
  return isByData ? b.max(b.add(b.sub(high, low), b.like(low, 1)), b.like(low, 0)) : nullptr;
}

Value WorkList::findRequests(LoopNest &nest, Value summed) {
  // Each request adds up the lengths of all before it.
  constexpr int mostRequests = 1024;
  Block scratch;
  Builder b(summed.getLoc(), summed.getContext());
  b.setInsertionPointToStart(&scratch);
  for (Value index : nest.equation.getIndices())
    if (nest.pointsOf(index) > 1 && buildLength(b, index, b.size(0), summed) &&
        nest.facts.holds(both(less(0, extentOf(index)), atMost(extentOf(index), mostRequests))))
      return index;
  return nullptr;
}

WorkList::WorkList(Value requests, Value summed, int spare, int mostParts)
    : slots(extentOf(requests) + spare) {
  constexpr int shortestPart = 256;
  Builder b(requests.getParentBlock()->getParentOp());
  Builder::IndexSpec each = Builder::specOf(requests);
  owners = b.temporary("owners", slots, b.getI32Type());
  firsts = b.temporary("firsts", each.extent, b.getI32Type());
  counts = b.temporary("counts", each.extent, b.getI32Type());
  EquationOp list = b.equation({each, {"part", spare + each.extent}});
  list.setNote("deals the parts of sums out by their true lengths");
  Value request = list.getIndices()[0], part = list.getIndices()[1];

  // One pass gives the length of all requests, and of those before this one.
  auto wide = [&](int number) { return b.size(number, DType::i64); };
  ReduceOp all = b.reduction(each, {b.getI64Type(), b.getI64Type()});
  Value other = all.getIndices()[0], length = buildLength(b, requests, other, summed);
  auto sumOf = [&](Value term) -> Value {
    return AccumulateOp::create(b, term.getType(), term.getType(), Combiner::Sum,
                                b.mask(term, int64_t(0)), other, Value(), Value(), Value(), nullptr)
        .getNow();
  };
  YieldOp::create(
      b, ValueRange{sumOf(b.select(b.less(other, request), length, wide(0))), sumOf(length)});
  b.setInsertionPointAfter(all);

  Value before = all.getResult(0), own = buildLength(b, requests, request, summed);
  Value longest =
      b.max(b.add(b.quotient(all.getResult(1), wide(spare)), wide(1)), wide(shortestPart));
  auto slotAfter = [&](Value terms) {
    return b.add(request, b.convert(b.quotient(terms, longest), DType::i32, /*isExact=*/true));
  };
  Value first = slotAfter(before),
        owned = b.add(b.sub(slotAfter(b.add(before, own)), first), b.size(1));
  Value count = b.min(owned, b.size(mostParts));
  WriteOp::create(b, first, firsts, request);
  WriteOp::create(b, count, counts, request);
  // The last request also owns the slots that are left over.
  Value owns =
      b.apply(Function::Or, {b.less(part, owned), b.less(b.size(each.extent - 2), request)});
  WriteOp::create(b, request, owners, b.select(owns, b.add(first, part), b.size(-1)));
  simplify(list);
}

WorkList::Work WorkList::workOf(Builder &b, Value slot) const {
  auto read = [&](Value table, Value place) -> Value {
    return ReadOp::create(b, b.getI32Type(), table, place);
  };
  Value request = read(owners, slot);
  return {request, b.sub(slot, read(firsts, request)), read(counts, request)};
}

std::pair<Value, Value> WorkList::slotsOf(Builder &b, Value request) const {
  return {ReadOp::create(b, b.getI32Type(), firsts, request),
          ReadOp::create(b, b.getI32Type(), counts, request)};
}

} // namespace heddle::compiler
