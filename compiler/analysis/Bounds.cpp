#include "compiler/analysis/Bounds.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// `slope * index`, plus something in `rest`.
struct Line {
  int64_t slope = 0;
  Interval rest;
};

class BoundsBuilder {
public:
  BoundsBuilder(Builder &b, Value index, function_ref<std::optional<Interval>(Value)> intervalOf)
      : b(b), index(index), intervalOf(intervalOf) {}
  std::optional<Bounds> run(Value condition);

private:
  Value number(int64_t value) { return b.constant(value, DType::i64); }
  Line scale(const Line &x, int64_t factor);
  Line add(const Line &x, const Line &y);
  std::optional<Line> lineOf(Value value, int depth = 0);
  std::optional<Line> lineOfApply(ApplyOp op, int depth);
  Interval solve(int64_t slope, Value rest);

  Builder &b;
  Value index;
  function_ref<std::optional<Interval>(Value)> intervalOf;
  /// No `i32` operation wraps at any point, so the reasoning on whole numbers applies.
  Value isSound;
};

} // namespace

/// Beyond any index, and far from overflowing.
constexpr int64_t unbounded = int64_t(1) << 40;

Line BoundsBuilder::scale(const Line &x, int64_t factor) {
  Value low = b.mul(x.rest.low, factor), high = b.mul(x.rest.high, factor);
  return {x.slope * factor, factor < 0 ? Interval{high, low} : Interval{low, high}};
}

Line BoundsBuilder::add(const Line &x, const Line &y) {
  return {x.slope + y.slope, {b.add(x.rest.low, y.rest.low), b.add(x.rest.high, y.rest.high)}};
}

std::optional<Line> BoundsBuilder::lineOfApply(ApplyOp op, int depth) {
  using enum Function;
  Function function = op.getFunction();
  if (!llvm::is_contained({Add, Sub, Neg, Mul, Min, Max, FloorDiv, Quotient}, function))
    return std::nullopt;
  Value left = op.getInputs().front(), right = op.getInputs().back();
  std::optional<Line> x = lineOf(left, depth + 1), y = lineOf(right, depth + 1);
  if (!x || !y)
    return std::nullopt;
  if (function == Add || function == Sub || function == Neg)
    return function == Neg ? scale(*x, -1) : add(*x, scale(*y, function == Sub ? -1 : 1));
  auto smallConstant = [](Value value) {
    int64_t constant = sizeOf(value).value_or(0).constant().value_or(0);
    return std::abs(constant) <= 1 << 12 ? constant : 0;
  };
  if (function == Mul && (smallConstant(left) || smallConstant(right)))
    return smallConstant(left) ? scale(*y, smallConstant(left)) : scale(*x, smallConstant(right));
  bool isDivision = function == FloorDiv || function == Quotient;
  if (function == Mul || x->slope || y->slope || (isDivision && smallConstant(right) <= 0))
    return std::nullopt;
  function = isDivision ? FloorDiv : function;
  return Line{0,
              {b.apply(function, {x->rest.low, y->rest.low}),
               b.apply(function, {x->rest.high, y->rest.high})}};
}

std::optional<Line> BoundsBuilder::lineOf(Value value, int depth) {
  constexpr int deepest = 8;
  if (value == index)
    return Line{1, {number(0), number(0)}};
  if (isFloat(dtypeOf(value)) || depth > deepest)
    return std::nullopt;
  std::optional<Line> line;
  bool mayNotFit = dtypeOf(value) == DType::i64;
  auto conversion = value.getDefiningOp<CastOp>();
  if (std::optional<Interval> interval = intervalOf(value)) {
    line = Line{0, *interval};
  } else if (conversion && holdsAll(dtypeOf(value), DType::i32)) {
    line = lineOf(conversion.getInput(), depth + 1);
    mayNotFit = !holdsAll(dtypeOf(value), dtypeOf(conversion.getInput()));
  } else if (auto op = value.getDefiningOp<ApplyOp>()) {
    line = lineOfApply(op, depth);
    mayNotFit |= !op.getExact();
  }
  if (line && mayNotFit) {
    Value end = b.mul(b.size(extentOf(index), DType::i64), line->slope);
    Value low = line->slope < 0 ? b.add(line->rest.low, end) : line->rest.low;
    Value high = line->slope > 0 ? b.add(line->rest.high, end) : line->rest.high;
    auto [least, greatest] = integerRange(DType::i32);
    isSound = b.both(isSound, b.both(b.less(number(least), low), b.less(high, number(greatest))));
  }
  return line;
}

/// The values of the index for which `slope * index + rest <= 0`.
Interval BoundsBuilder::solve(int64_t slope, Value rest) {
  if (slope == 0)
    return {number(-unbounded), b.select(b.less(number(0), rest), number(-1), number(unbounded))};
  Value limit = b.sub(number(0), rest);
  if (std::abs(slope) > 1)
    limit = b.apply(Function::FloorDiv, {limit, number(std::abs(slope))});
  return slope > 0 ? Interval{number(-unbounded), limit}
                   : Interval{b.sub(number(0), limit), number(unbounded)};
}

std::optional<Bounds> BoundsBuilder::run(Value condition) {
  ApplyOp comparison = matchApply(condition, Function::Less);
  int64_t strictness = comparison != nullptr;
  comparison = comparison ? comparison : matchApply(condition, Function::LessEqual);
  if (!comparison)
    return std::nullopt;
  // |x| < y is x < y and -x < y.
  ApplyOp magnitude = matchApply(comparison.getInputs()[0], Function::Abs);
  std::optional<Line> left = lineOf((magnitude ? magnitude : comparison).getInputs()[0]);
  std::optional<Line> right = left ? lineOf(comparison.getInputs()[1]) : std::nullopt;
  if (!right)
    return std::nullopt;

  Interval everything{number(-unbounded), number(unbounded)};
  Bounds bounds{everything, everything};
  auto narrow = [&](Interval &x, Interval y) { x = {b.max(x.low, y.low), b.min(x.high, y.high)}; };
  for (int sign = 1; sign >= (magnitude ? -1 : 1); sign -= 2) {
    Line excess = add(add(scale(*left, sign), scale(*right, -1)),
                      {0, {number(strictness), number(strictness)}});
    bounds.hasEnd |= excess.slope > 0;
    narrow(bounds.some, solve(excess.slope, excess.rest.low));
    narrow(bounds.all, solve(excess.slope, excess.rest.high));
  }
  if (isSound) {
    bounds.some = {b.select(isSound, bounds.some.low, everything.low),
                   b.select(isSound, bounds.some.high, everything.high)};
    bounds.all.high = b.select(isSound, bounds.all.high, number(-1));
  }
  return bounds;
}

std::optional<Clamp> matchClamp(Value value) {
  constexpr int64_t leastGranule = 32;
  ApplyOp upper = matchApply(value, Function::Min);
  ApplyOp lower = upper ? matchApply(upper.getInputs()[0], Function::Max) : nullptr;
  auto low = lower ? lower.getInputs()[1].getDefiningOp<ReadOp>() : nullptr;
  auto high = low ? upper.getInputs()[1].getDefiningOp<ReadOp>() : nullptr;
  if (!high || low.getSubscripts().empty() ||
      !llvm::equal(low.getSubscripts(), high.getSubscripts()))
    return std::nullopt;
  ApplyOp block = matchApply(low.getSubscripts().back(), Function::Quotient);
  Value index = block ? block.getInputs()[0] : nullptr;
  int64_t granule = block ? sizeOf(block.getInputs()[1]).value_or(0).constant().value_or(0) : 0;
  if (granule < leastGranule || !isa<BlockArgument>(index) ||
      Dependence().of(low.getSubscripts().drop_back()).contains(index))
    return std::nullopt;
  return Clamp{low, high, index, granule};
}

std::optional<Bounds> buildBounds(Builder &b, Value condition, Value index,
                                  function_ref<std::optional<Interval>(Value)> intervalOf) {
  return BoundsBuilder(b, index, intervalOf).run(condition);
}

} // namespace heddle::compiler
