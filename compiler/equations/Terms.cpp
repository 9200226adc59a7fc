#include "compiler/equations/Terms.h"

#include "compiler/analysis/Alignment.h"

namespace heddle::compiler {

using namespace expr;

std::optional<Masked> peelMask(Value value, double neutral) {
  if (auto mask = value.getDefiningOp<MaskOp>(); mask && isConstant(mask.getNeutral(), neutral))
    return Masked{mask.getValue(), conjunctsOf(mask.getWhere())};
  if (ApplyOp select = matchApply(value, Function::Select);
      select && isConstant(select.getInputs()[2], neutral))
    return Masked{select.getInputs()[1], conjunctsOf(select.getInputs()[0])};
  return std::nullopt;
}

Masked peelMasks(Value value, double neutral) {
  Masked masked{value, {}};
  while (std::optional<Masked> inner = peelMask(masked.value, neutral)) {
    masked.value = inner->value;
    masked.conditions.insert_range(inner->conditions);
  }
  return masked;
}

/// Whether a value of another equation, with its indices replaced, is computed as `here` is.
static bool isSame(Value there, Value here, const IRMapping &indices, int depth = 0) {
  constexpr int deepest = 10;
  Operation *x = there.getDefiningOp(), *y = here.getDefiningOp();
  if (!x || !y || x == y)
    return indices.lookupOrDefault(there) == here;
  auto haveSameOperand = [&](Value a, Value b) {
    return mlir::success(isSame(a, b, indices, depth + 1));
  };
  return depth < deepest && !x->getNumRegions() &&
         mlir::OperationEquivalence::isEquivalentTo(x, y, haveSameOperand, nullptr,
                                                    mlir::OperationEquivalence::IgnoreLocations);
}

bool isZeroUnless(Value value, Value condition) {
  IRMapping indices;
  while (true) {
    if (auto conversion = value.getDefiningOp<CastOp>()) {
      value = conversion.getInput();
      continue;
    }
    auto read = value.getDefiningOp<ReadOp>();
    if (!read)
      return llvm::any_of(peelMasks(value, 0).conditions,
                          [&](Value own) { return isSame(own, condition, indices); });
    auto writes = llvm::filter_to_vector(read.getTensor().getUsers(), llvm::IsaPred<WriteOp>);
    if (writes.size() != 1 || !isa<KernelOp>(writes.front()->getParentOp()->getParentOp()))
      return false;
    auto write = cast<WriteOp>(writes.front());
    for (auto [index, subscript] : llvm::zip(write.getSubscripts(), read.getSubscripts()))
      indices.map(index, indices.lookupOrDefault(subscript));
    value = write.getValue();
  }
}

Value narrowest(Value value) {
  while (auto conversion = value.getDefiningOp<CastOp>()) {
    if (!holdsAll(dtypeOf(value), dtypeOf(conversion.getInput())))
      break;
    value = conversion.getInput();
  }
  return value;
}

std::optional<Grouping> findGrouping(EquationOp equation, Facts &facts) {
  auto reads = collect<ReadOp>(equation);
  auto bytesOf = [&](ReadOp read) { return estimateBytes(read.getTensor().getType(), facts); };
  double most = 0;
  for (ReadOp read : reads)
    most = std::max(most, bytesOf(read));
  for (ReadOp read : reads) {
    if (read->getParentOp() == equation || 4 * bytesOf(read) < most)
      continue;
    // A somewhat smaller tensor counts only for groups that lie along its rows.
    ValueRange subscripts = read.getSubscripts();
    for (Operation *op :
         coneOf(bytesOf(read) < most ? subscripts.take_back() : subscripts, equation)) {
      auto quotient = dyn_cast<ApplyOp>(op);
      if (!quotient ||
          !llvm::is_contained({Function::Quotient, Function::FloorDiv}, quotient.getFunction()))
        continue;
      Value index = narrowest(quotient.getInputs()[0]);
      std::optional<plan::Expr> size = sizeOf(quotient.getInputs()[1]);
      if (llvm::is_contained(equation.getIndices(), index) && size && facts.estimate(*size) > 1 &&
          facts.holds(less(0, *size)) && facts.holds(equal(mod(extentOf(index), *size), 0)))
        return Grouping{quotient, cast<BlockArgument>(index), *size};
    }
  }
  return std::nullopt;
}

std::optional<Sides> findSides(ArrayRef<Value> factors, ReduceOp loop, Dependence &dependence) {
  auto covers = [&](Value wide, Value narrow) {
    return llvm::all_of(dependence.of(narrow), [&](Value index) {
      return isDefinedIn(index, loop) || dependence.uses(wide, index);
    });
  };
  for (auto [i, a] : llvm::enumerate(factors))
    for (Value b : factors.drop_front(i + 1)) {
      if (covers(a, b) || covers(b, a) ||
          !llvm::all_of(factors, [&](Value c) { return covers(a, c) || covers(b, c); }))
        continue;
      Sides sides;
      for (Value factor : factors)
        sides[!covers(a, factor)].push_back(factor);
      auto isShared = [&](Value index) {
        return dependence.of(sides[0]).contains(index) && dependence.of(sides[1]).contains(index);
      };
      if (llvm::any_of(loop.getIndices(), isShared))
        return sides;
    }
  return std::nullopt;
}

void changeResult(AccumulateOp accumulator, function_ref<Value(Builder &, Value)> change) {
  Operation *loop = accumulator->getParentOp();
  for (mlir::OpOperand &yielded : accumulator->getBlock()->back().getOpOperands()) {
    if (yielded.get() != accumulator.getNow())
      continue;
    Value result = loop->getResult(yielded.getOperandNumber());
    auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    Builder b(loop->getNextNode());
    Value changed = change(b, result);
    for (mlir::OpOperand *use : uses)
      use->set(changed);
  }
}

/// Beside a product it is stored, since a loop over the mask would cost the launch its form. One
/// around other products, as attention's is, takes it into its own pass.
static Value hasTerms(Builder &b, AccumulateOp sum) {
  auto loop = cast<ReduceOp>(sum->getParentOp());
  Value any;
  if (!sum.getWhere()) {
    for (Value index : loop.getIndices())
      any = b.both(any, b.less(b.size(0), b.size(extentOf(index))));
    return any;
  }
  Builder inner(loop->getNextNode());
  ReduceOp count = inner.reduction(llvm::map_to_vector(loop.getIndices(), Builder::specOf),
                                   inner.typeOf(DType::i32));
  IRMapping mapping;
  mapping.map(loop.getIndices(), count.getIndices());
  Value where = rebuild(inner, sum.getWhere(), loop, mapping);
  any = inner.finishReduction(count, Combiner::Max, inner.size(1), where);
  if (!productsIn(loop->getParentOfType<EquationOp>()).empty() && loop.getOps<ReduceOp>().empty())
    any = outline(any, Dependence().of(any).getArrayRef(), "has_terms");
  return b.less(b.size(0), any);
}

bool isPositive(Value value, Facts &facts) {
  if (std::optional<plan::Expr> size = sizeOf(value))
    return facts.holds(less(0, *size));
  if (std::optional<Number> number = constantOf(value))
    return std::get<double>(*number) > 0 &&
           std::get<double>(*number) < std::numeric_limits<double>::infinity();
  auto isSo = [&](Value input) { return isPositive(input, facts); };
  if (auto conversion = value.getDefiningOp<CastOp>())
    return dtypeOf(value) == DType::f32 && isSo(conversion.getInput());
  using enum Function;
  if (ApplyOp power = matchApply(value, Pow))
    return isSo(power.getInputs()[0]) && isConstant(power.getInputs()[1], -0.5);
  auto op = value.getDefiningOp<ApplyOp>();
  return op && llvm::is_contained({Div, Sqrt, Rsqrt}, op.getFunction()) &&
         llvm::all_of(op.getInputs(), isSo);
}

void scaleResult(AccumulateOp sum, ArrayRef<Scale> scales, bool mayBeEmpty, Facts &facts) {
  changeResult(sum, [&](Builder &b, Value total) {
    Value result = total;
    for (const Scale &scale : scales)
      result = scale.applyTo(b, result);
    if (!mayBeEmpty || !isFloat(dtypeOf(total)))
      return result;
    if (llvm::all_of(scales, [&](const Scale &scale) { return isPositive(scale.value, facts); }))
      return b.select(b.apply(Function::Equal, {total, b.like(total, 0)}), total, result);
    return b.select(hasTerms(b, sum), result, total);
  });
}

bool mayHaveNoPoints(ReduceOp loop, Facts &facts) {
  return !llvm::all_of(loop.getIndices(),
                       [&](Value index) { return facts.holds(less(0, extentOf(index))); });
}

} // namespace heddle::compiler
