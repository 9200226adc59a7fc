#include "compiler/analysis/Density.h"

#include "compiler/analysis/Alignment.h"

namespace heddle::compiler {

using namespace expr;

bool readsData(Value value) {
  auto equation = value.getParentRegion()->getParentOfType<EquationOp>();
  return llvm::any_of(coneOf(value, equation), llvm::IsaPred<ReadOp, ScalarOp>);
}

std::optional<int64_t>
evaluateAt(Value value, const DenseMap<Value, int64_t> &indices,
           function_ref<std::optional<int64_t>(const plan::Expr &)> valueOf) {
  Block scratch;
  Builder b(value.getLoc(), value.getContext());
  b.setInsertionPointToStart(&scratch);
  IRMapping known;
  for (auto [index, number] : indices)
    known.map(index, b.size(number));
  for (Operation *op : coneOf(value, value.getParentRegion()->getParentOfType<EquationOp>())) {
    Value result = op->getResult(0);
    auto size = dyn_cast<SizeOp>(op);
    if (std::optional<int64_t> number = size ? valueOf(size.getValue()) : std::nullopt)
      known.map(result, b.constant(*number, dtypeOf(result)));
    else if (isa<ApplyOp, CastOp>(op))
      known.map(result, b.reapply(op, llvm::map_to_vector(op->getOperands(), [&](Value input) {
                                    return known.lookupOrDefault(input);
                                  })));
    else if (!isa<ConstantOp>(op))
      return std::nullopt;
  }
  return sizeOf(known.lookupOrDefault(value)).value_or(plan::Expr::variable("unknown")).constant();
}

static std::optional<int64_t> estimateAt(Value value, const DenseMap<Value, int64_t> &indices,
                                         const Facts &facts) {
  return evaluateAt(value, indices, [&](const plan::Expr &size) {
    return std::get<int64_t>(convert(facts.estimate(size), DType::i64));
  });
}

double estimateLimit(Value index, const Facts &facts) {
  constexpr double mostSamples = 64;
  Value limit = limitOf(index);
  double extent = estimatePoints(index, facts), total = 0;
  if (!limit)
    return extent;
  ValueSet others = Dependence().of(limit);
  int samples = std::clamp(estimatePoints(others.getArrayRef(), facts), 1.0, mostSamples);
  for (int sample : llvm::seq(samples)) {
    DenseMap<Value, int64_t> at;
    for (Value other : others)
      at[other] = sample;
    total += std::clamp<double>(estimateAt(limit, at, facts).value_or(extent), 0, extent);
  }
  return total / samples;
}

double estimateSegments(const ValueSet &conditions, Value index, const Facts &facts) {
  Dependence dependence;
  std::array<ValueSet, 2> tables;
  for (Value part : conditions)
    for (int side = 0;
         (matchApply(part, Function::Less) || matchApply(part, Function::LessEqual)) && side < 2;
         ++side) {
      Value bound = part.getDefiningOp()->getOperand(side);
      while (auto conversion = bound.getDefiningOp<CastOp>())
        bound = conversion.getInput();
      if (auto read = bound.getDefiningOp<ReadOp>();
          read && !read.getSubscripts().empty() && !dependence.uses(bound, index) &&
          dependence.slope(part.getDefiningOp()->getOperand(1 - side), index) == plan::Expr(1))
        tables[side].insert(read.getTensor());
    }
  for (Value table : tables[0])
    if (tables[1].contains(table))
      return std::max(facts.estimate(tensorTypeOf(table).getShape().back().getValue()), 1.0);
  return 1;
}

double estimateDensity(const ValueSet &conditions, const Facts &facts) {
  constexpr int samples = 256;
  if (conditions.empty())
    return 1;
  Dependence dependence;
  // Data can equal only one value of an index.
  double share = 1;
  for (Value part : conditions)
    for (int side = 0; matchApply(part, Function::Equal) && side < 2; ++side) {
      Value index = part.getDefiningOp()->getOperand(side);
      Value data = part.getDefiningOp()->getOperand(1 - side);
      while (auto conversion = index.getDefiningOp<CastOp>())
        index = conversion.getInput();
      if (isa<BlockArgument>(index) && !dependence.uses(data, index) && readsData(data))
        share /= std::max(estimatePoints(index, facts), 1.0);
    }
  ValueSet indices = dependence.of(conditions.getArrayRef());
  int passed = 0;
  for (int sample : llvm::seq(samples)) {
    DenseMap<Value, int64_t> known;
    // Steps of irrational lengths spread the samples evenly.
    for (auto [number, index] : llvm::enumerate(indices)) {
      double place = std::fmod((sample + 0.5) * std::pow(1.324718, -1.0 - number), 1.0);
      known[index] = static_cast<int64_t>(place * estimatePoints(index, facts));
    }
    passed +=
        llvm::all_of(conditions, [&](Value part) { return estimateAt(part, known, facts) != 0; });
  }
  return share * std::max(passed, 1) / samples;
}

} // namespace heddle::compiler
