#include "compiler/analysis/Bounds.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// `slope * index`, plus something in `rest`.
struct Line {
  int64_t slope = 0;
  Interval rest;
};

/// A line, divided and rounded down.
struct Stairs {
  Line line;
  int64_t divisor = 1;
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
  std::optional<Stairs> stairsOf(Value value);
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

/// 0 for anything else.
static int64_t smallConstant(Value value) {
  int64_t constant = sizeOf(value).value_or(0).constant().value_or(0);
  return std::abs(constant) <= 1 << 12 ? constant : 0;
}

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

std::optional<Stairs> BoundsBuilder::stairsOf(Value value) {
  if (std::optional<Line> line = lineOf(value))
    return Stairs{*line};
  ApplyOp division = matchApply(value, Function::Quotient);
  division = division ? division : matchApply(value, Function::FloorDiv);
  int64_t divisor = division ? smallConstant(division.getInputs()[1]) : 0;
  std::optional<Line> line = divisor > 1 ? lineOf(division.getInputs()[0]) : std::nullopt;
  return line ? std::optional(Stairs{*line, divisor}) : std::nullopt;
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
  Interval everything{number(-unbounded), number(unbounded)};
  // It holds at least where its first half does.
  if (ApplyOp either = matchApply(condition, Function::Or)) {
    Bounds bounds{everything, everything};
    for (Value part : conjunctsOf(either.getInputs()[0])) {
      std::optional<Bounds> own = run(part);
      if (!own)
        return std::nullopt;
      bounds.all = {b.max(bounds.all.low, own->all.low), b.min(bounds.all.high, own->all.high)};
    }
    return bounds;
  }

  ApplyOp comparison = matchApply(condition, Function::Less);
  int64_t strictness = comparison != nullptr;
  comparison = comparison ? comparison : matchApply(condition, Function::LessEqual);
  ApplyOp equality = matchApply(condition, Function::Equal);
  comparison = comparison ? comparison : equality;
  if (!comparison)
    return std::nullopt;
  ApplyOp magnitude = equality ? nullptr : matchApply(comparison.getInputs()[0], Function::Abs);
  std::optional<Stairs> left = stairsOf((magnitude ? magnitude : comparison).getInputs()[0]);
  std::optional<Stairs> right = left ? stairsOf(comparison.getInputs()[1]) : std::nullopt;
  if (!right || (left->divisor > 1 && (magnitude || right->divisor > 1)) ||
      (equality && left->divisor == right->divisor))
    return std::nullopt;

  Bounds bounds{everything, everything};
  auto narrow = [&](Interval &x, Interval y) { x = {b.max(x.low, y.low), b.min(x.high, y.high)}; };
  // x // c <= y is x <= c * y + c - 1, and x <= y // c is c * x <= y.
  auto requireBelow = [&](const Stairs &x, const Stairs &y, int sign) {
    Value margin = number(strictness * x.divisor * y.divisor - (x.divisor - 1));
    Line excess =
        add(add(scale(x.line, sign * y.divisor), scale(y.line, -x.divisor)), {0, {margin, margin}});
    bounds.hasEnd |= excess.slope > 0;
    narrow(bounds.some, solve(excess.slope, excess.rest.low));
    narrow(bounds.all, solve(excess.slope, excess.rest.high));
  };
  requireBelow(*left, *right, 1);
  if (magnitude)
    requireBelow(*left, *right, -1);
  if (equality)
    requireBelow(*right, *left, 1);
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
  auto low = (lower ? lower.getInputs()[1] : value).getDefiningOp<ReadOp>();
  auto high = low && lower ? upper.getInputs()[1].getDefiningOp<ReadOp>() : low;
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
