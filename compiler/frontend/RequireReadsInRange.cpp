/// Keeps every read without `??` inside its tensor. Interval arithmetic gives each subscript bounds
/// that are expressions over sizes and scalars; what they leave open, each call must satisfy:
///
///     even[m, j] = A[m, 2 * j]        0 <= 2 * j <= 2 * (K // 2) - 2
///     requires                        2 * (K // 2) - 2 < K, or that M or K // 2 is 0
///
/// A floating-point value is bounded by the whole numbers around it, and may always be NaN.

#include "compiler/frontend/Arithmetic.h"
#include "compiler/frontend/Draft.h"
#include "compiler/frontend/Interval.h"
#include "compiler/frontend/Limits.h"
#include "runtime/plan/Message.h"

#include <cmath>
#include <unordered_map>

namespace heddle::frontend::draft {
namespace {

using plan::Expr;

Bounds fixed(const Interval &interval) { return {interval, interval}; }

/// Stands for infinity. It is past every integer, and its square overflows rather than misleads.
Expr huge() { return plan::wideConstant(Wide(1) << 100); }

Bounds anyValueOf(DType type) {
  return fixed(isFloat(type) ? Interval{-huge(), huge()} : Interval::of(type));
}

Expr contains(const Interval &outer, const Interval &inner) {
  return both(atMost(outer.low, inner.low), atMost(inner.high, outer.high));
}

Bounds combine(Function function, const Bounds &a, const Bounds &b) {
  const Bounds operands[] = {a, b};
  return *boundsOf(function, operands);
}

/// Leaves room for rounding to `f32`, which moves no whole number below 2^24.
Bounds rounded(const Bounds &exact) {
  constexpr std::int64_t exactLimit = 1 << 24;
  auto raise = [](const Expr &bound) {
    return max(bound + 2 * floorDiv(max(bound, 0), exactLimit), -exactLimit);
  };
  auto widen = [&](const Interval &interval) {
    return Interval{-raise(-interval.low), raise(interval.high)};
  };
  if (contains({-exactLimit, exactLimit}, exact.always) == 1)
    return exact;
  return {widen(exact.inCall), widen(exact.always)};
}

/// A result that may not fit 64 bits could be anything.
Bounds wrapped(const Bounds &exact) {
  Interval all = Interval::of(DType::i64);
  if (contains(all, exact.always) == 1)
    return exact;
  Expr fits = contains(all, exact.inCall);
  return {{select(fits, exact.inCall.low, all.low), select(fits, exact.inCall.high, all.high)},
          all};
}

class RangeProof {
public:
  explicit RangeProof(Kernel &kernel) : kernel(kernel) {
    for (const Index &index : kernel.indices) {
      Expr isEmpty = atMost(*index.extent, 0);
      isEmptyWithin.push_back(index.outer == none ? isEmpty
                                                  : either(isEmptyWithin[index.outer], isEmpty));
    }
  }

  void run() {
    for (const Equation &equation : kernel.equations) {
      boundSubscripts(equation);
      for (TermId id : equation.reads)
        if (const Term &read = kernel.terms[id]; !read.hasOption)
          for (std::size_t d = 0; d < read.operands.size(); ++d)
            requireInRange(read, d);
    }
  }

private:
  void boundSubscripts(const Equation &equation) {
    std::vector<bool> isNeeded(equation.endTerm - equation.firstTerm);
    auto needed = [&](TermId id) { return isNeeded[id - equation.firstTerm]; };
    for (TermId id : equation.terms() | std::views::reverse) {
      const Term &term = kernel.terms[id];
      if (term.form == Form::Read && term.hasOption) {
        if (needed(id))
          needed(term.operands.back()) = true;
      } else if (term.form == Form::Read || needed(id)) {
        for (TermId operand : term.operands)
          needed(operand) = true;
      }
    }
    known.clear();
    for (TermId id : equation.terms())
      if (needed(id))
        known.emplace(id, boundSafely(kernel.terms[id]));
  }

  /// Gives up precision, never soundness, where the expressions grow too large.
  Bounds boundSafely(const Term &term) const {
    try {
      Bounds bounds = bound(term);
      if (term.size)
        bounds.inCall = {*term.size, *term.size};
      bool isSmall = isManageable(bounds.inCall.low) && isManageable(bounds.inCall.high);
      return isSmall ? bounds : fixed(bounds.always);
    } catch (const Error &) {
      return anyValueOf(term.type.element);
    }
  }

  Bounds bound(const Term &term) const {
    DType type = term.type.element;
    if (term.form == Form::Literal)
      return boundLiteral(term.literal);
    if (term.form == Form::Scalar && !isFloat(type)) {
      Expr value = Expr::variable(kernel.signature.parameters[term.subject].name);
      return {{value, value}, Interval::of(type)};
    }
    if (type == DType::boolean)
      return anyValueOf(type);
    switch (term.form) {
    case Form::Size:
      return fixed({0, limits::largestDimension});
    case Form::Index:
      return boundIndex(term.subject);
    case Form::Read:
      return boundRead(term);
    case Form::Cast:
      return converted(term.operands[0], type);
    case Form::Clamp:
      return combine(
          Function::Min,
          combine(Function::Max, operand(term.operands[0], type), operand(term.operands[1], type)),
          operand(term.operands[2], type));
    case Form::Apply:
      return hasFixedTypes(term.function) ? anyValueOf(type) : boundApply(term);
    case Form::Rank: {
      Bounds last = boundIndex(term.subject);
      return {{0, last.inCall.high + term.hasOption}, {0, last.always.high + term.hasOption}};
    }
    case Form::Reduce:
      if (term.reducer == Reducer::ArgMax || term.reducer == Reducer::ArgMin) {
        Bounds found = boundIndex(term.subject);
        return {{term.hasOption ? Expr(-1) : min(found.inCall.high, 0), found.inCall.high},
                {-1, found.always.high}};
      }
      [[fallthrough]];
    default:
      return anyValueOf(type);
    }
  }

  static Bounds boundLiteral(Literal literal) {
    constexpr double largest = 0x1p63;
    if (const Wide *integer = std::get_if<Wide>(&literal))
      return fixed({plan::wideConstant(*integer), plan::wideConstant(*integer)});
    double real = std::get<double>(literal);
    if (!(std::abs(real) < largest))
      return anyValueOf(DType::f64);
    return rounded(fixed({std::int64_t(std::floor(real)), std::int64_t(std::ceil(real))}));
  }

  Bounds boundIndex(IndexId index) const {
    const Expr &extent = *kernel.indices[index].extent;
    std::int64_t largest = extent.constant().value_or(limits::largestDimension);
    return {{0, extent - 1}, {0, std::max<std::int64_t>(largest - 1, 0)}};
  }

  Bounds boundRead(const Term &read) const {
    if (isFloat(read.type.element))
      return anyValueOf(read.type.element);
    Bounds element = anyValueOf(kernel.tensors[read.subject].type);
    if (!read.hasOption)
      return element;
    const Bounds &fallback = known.at(read.operands.back());
    return {hull(element.inCall, fallback.inCall), hull(element.always, fallback.always)};
  }

  /// An operand, once widened to the type of its operation.
  Bounds operand(TermId id, DType type) const {
    const Term &term = kernel.terms[id];
    if (!isFloat(type) || isFloat(term.type.element))
      return known.at(id);
    return term.hasPower ? anyValueOf(type) : rounded(known.at(id));
  }

  Bounds converted(TermId id, DType type) const {
    if (isFloat(type))
      return type == DType::f32 || type == DType::f64 ? rounded(operand(id, type))
                                                      : anyValueOf(type);
    Bounds value = known.at(id);
    if (isFloat(kernel.terms[id].type.element))
      value = {hull(value.inCall, {0, 0}), hull(value.always, {0, 0})};
    Interval range = Interval::of(type);
    if (contains(range, value.always) == 1)
      return value;
    return combine(Function::Min, combine(Function::Max, value, fixed({range.low, range.low})),
                   fixed({range.high, range.high}));
  }

  Bounds boundApply(const Term &term) const {
    using enum Function;
    DType type = term.type.element;
    Function function = term.function;
    std::vector<Bounds> operands;
    for (TermId id : term.operands)
      operands.push_back(operand(id, type));
    if (!isFloat(type)) {
      std::optional<Bounds> exact = boundsOf(function, operands);
      return exact ? wrapped(*exact) : anyValueOf(type);
    }

    // A real divisor could be -0.
    bool dividesPositives = function == Div && operands[0].isNonNegative() &&
                            operands[1].isNonNegative() &&
                            !isFloat(kernel.terms[term.operands[1]].type.element);
    if (dividesPositives || function == Sqrt || function == Exp || function == Exp2)
      return fixed({0, huge()});
    bool rounds = function == Add || function == Sub || function == Mul;
    bool hasRule = function != FloorDiv && function != Mod && function != Pow;
    std::optional<Bounds> exact = hasRule ? boundsOf(function, operands) : std::nullopt;
    return !exact ? anyValueOf(type) : rounds ? rounded(*exact) : *exact;
  }

  void requireInRange(const Term &read, std::size_t d) {
    const Tensor &tensor = kernel.tensors[read.subject];
    const Bounds &bounds = known.at(read.operands[d]);
    const auto &[low, high] = bounds.inCall;
    Expr isEmpty = read.scope == none ? Expr(0) : isEmptyWithin[read.scope];
    Expr fits =
        atMost(limits::largestDimension, high) == 1
            ? Expr(0)
            : both(bounds.isNonNegative() ? Expr(1) : atMost(0, low), less(high, tensor.shape[d]));
    if (fits == 1 || isEmpty == 1)
      return;
    // A read that fits only when it never runs is a fault of the program, not of one call.
    Expr holds = fits == 0 ? fits : either(isEmpty, fits);
    if (kernel.required.contains(holds))
      return;

    constexpr std::size_t longestShown = 100;
    std::string values = low == high ? "is " + low.str() : concat("runs from ", low, " to ", high);
    kernel.require(holds, read.token.span,
                   concat("this read of ", quote(tensor.name.text),
                          " can be out of range: subscript ", d, ' ',
                          values.size() > longestShown ? "may not fit" : values,
                          ", and the dimension is ", tensor.shape[d]),
                   concat("say what to use there, as in '", tensor.name.text,
                          "[...] ?? 0', or clamp the subscript; an 'if' or a 'where' does not "
                          "guard a read"));
  }

  Kernel &kernel;
  /// For each index, whether it or one around it has extent 0.
  std::vector<Expr> isEmptyWithin;
  std::unordered_map<TermId, Bounds> known;
};

} // namespace

void requireReadsInRange(Kernel &kernel) { RangeProof(kernel).run(); }

} // namespace heddle::frontend::draft
