/// The operations that are not polynomial. Each folds what ranges and divisors can decide, and
/// otherwise makes an atom in one canonical form.

#include "runtime/plan/Polynomial.h"

#include <algorithm>
#include <utility>

namespace heddle::plan {
namespace {

using Bound = std::optional<Wide>;

Wide gcd(Wide a, Wide b) {
  while (b != 0)
    a = std::exchange(b, compute(Operation::Mod, a, b));
  return a < 0 ? compute(Operation::Multiply, a, -1) : a;
}

Bound add(Bound a, Bound b) {
  Wide sum = 0;
  return a && b && !__builtin_add_overflow(*a, *b, &sum) ? Bound(sum) : std::nullopt;
}

Bound multiply(Bound a, Bound b) {
  Wide product = 0;
  return a && b && !__builtin_mul_overflow(*a, *b, &product) ? Bound(product) : std::nullopt;
}

Bound ifBoth(Operation operation, Bound a, Bound b) {
  return a && b ? Bound(compute(operation, *a, *b)) : std::nullopt;
}

Bound ifEither(Operation operation, Bound a, Bound b) {
  return a && b ? ifBoth(operation, a, b) : a ? a : b;
}

bool isNonNegative(const Range &range) { return range.low && *range.low >= 0; }

Range rangeOf(const Term &term) {
  Range range{1, 1};
  if (term.factors.size() == 1)
    range = term.factors.front()->range;
  else
    for (const auto &atom : term.factors) {
      if (!isNonNegative(atom->range))
        return {};
      range = {multiply(range.low, atom->range.low), multiply(range.high, atom->range.high)};
    }
  range = {multiply(range.low, term.coefficient), multiply(range.high, term.coefficient)};
  return term.coefficient > 0 ? range : Range{range.high, range.low};
}

Range rangeOf(const Expr &expr) {
  Range sum{0, 0};
  for (const Term &term : expr.polynomial().terms) {
    Range range = rangeOf(term);
    sum = {add(sum.low, range.low), add(sum.high, range.high)};
  }
  return sum;
}

Wide divisorOf(const Term &term) {
  Wide divisor = term.coefficient;
  for (const auto &atom : term.factors)
    divisor = multiply(divisor, atom->divisor).value_or(divisor);
  return divisor;
}

Wide divisorOf(const Expr &expr) {
  Wide divisor = 0;
  for (const Term &term : expr.polynomial().terms)
    divisor = gcd(divisor, divisorOf(term));
  return divisor;
}

Wide constantTerm(const Expr &expr) {
  const auto &terms = expr.polynomial().terms;
  return !terms.empty() && terms.back().factors.empty() ? terms.back().coefficient : 0;
}

Bound valueOf(const Expr &expr) {
  const auto &terms = expr.polynomial().terms;
  return terms.empty() || terms.front().factors.empty() ? Bound(constantTerm(expr)) : std::nullopt;
}

/// The atom, if the term is a multiple of one that does this operation.
const Atom *match(const Term &term, Operation operation) {
  bool matches = term.factors.size() == 1 && term.factors.front()->operation == operation;
  return matches ? term.factors.front().get() : nullptr;
}

const Atom *match(const Expr &expr, Operation operation) {
  const auto &terms = expr.polynomial().terms;
  return terms.size() == 1 && terms[0].coefficient == 1 ? match(terms[0], operation) : nullptr;
}

/// Looks through a few `min` and `max` by trying each side, so that `min(i, N) <= N` is seen.
bool provesNonNegative(const Expr &expr, int splits = 3) {
  if (isNonNegative(rangeOf(expr)))
    return true;
  if (splits == 0)
    return false;
  const Term *outermost = nullptr;
  for (const Term &term : expr.polynomial().terms)
    if ((match(term, Operation::Min) || match(term, Operation::Max)) &&
        (!outermost || term.factors[0]->depth > outermost->factors[0]->depth))
      outermost = &term;
  if (!outermost)
    return false;
  const Atom &atom = *outermost->factors[0];
  Expr rest = expr - fromTerms({*outermost});
  auto holdsFor = [&](const Expr &side) {
    return provesNonNegative(rest + wideConstant(outermost->coefficient) * side, splits - 1);
  };
  bool takesLower = (atom.operation == Operation::Min) == (outermost->coefficient > 0);
  return takesLower ? std::ranges::all_of(atom.operands, holdsFor)
                    : std::ranges::any_of(atom.operands, holdsFor);
}

/// The common factor of `start` and the coefficients of all terms but the constant.
Wide commonFactor(const Expr &expr, Wide start) {
  for (const Term &term : expr.polynomial().terms)
    if (!term.factors.empty())
      start = gcd(start, term.coefficient);
  return start;
}

Expr divideCoefficients(const Expr &expr, Wide divisor) {
  std::vector<Term> terms = expr.polynomial().terms;
  for (Term &term : terms)
    term.coefficient = compute(Operation::FloorDiv, term.coefficient, divisor);
  return fromTerms(std::move(terms));
}

/// Gives q and r with `expr == divisor * q + r`, where q takes every term that it can take whole.
std::pair<Expr, Expr> splitMultiples(const Expr &expr, Wide divisor) {
  std::vector<Term> whole;
  for (const Term &term : expr.polynomial().terms)
    if (term.factors.empty() || term.coefficient % divisor == 0)
      whole.push_back(term);
  Expr quotient = divideCoefficients(fromTerms(std::move(whole)), divisor);
  return {quotient, expr - quotient * wideConstant(divisor)};
}

Expr extremum(Operation operation, const Expr &a, const Expr &b) {
  bool isMin = operation == Operation::Min;
  if (provesNonNegative(b - a))
    return isMin ? a : b;
  if (provesNonNegative(a - b))
    return isMin ? b : a;
  // min(min(x, 8), 4) is min(x, 4).
  for (auto [nested, other] : {std::pair(&a, &b), std::pair(&b, &a)})
    if (const Atom *inner = match(*nested, operation))
      for (int side : {0, 1})
        if (Bound gap = valueOf(inner->operands[side] - *other); gap && (*gap > 0) == isMin)
          return extremum(operation, inner->operands[1 - side], *other);

  Range x = rangeOf(a), y = rangeOf(b);
  Range range = {(isMin ? ifBoth : ifEither)(operation, x.low, y.low),
                 (isMin ? ifEither : ifBoth)(operation, x.high, y.high)};
  return intern(
      {operation, {}, {a < b ? a : b, a < b ? b : a}, range, gcd(divisorOf(a), divisorOf(b))});
}

} // namespace

std::int64_t Expr::knownDivisor() const {
  Wide divisor = divisorOf(*this);
  return narrow(divisor > INT64_MAX ? gcd(divisor, Wide(1) << 62) : divisor);
}

Expr floorDiv(const Expr &a, const Expr &b) {
  Bound divisor = valueOf(b);
  if (a == 0 || divisor == 0)
    return 0;
  if (!divisor)
    return intern({Operation::FloorDiv, {}, {a, b}});
  if (*divisor < 0)
    return floorDiv(-a, -b);

  auto [quotient, rest] = splitMultiples(a, *divisor);
  if (Wide factor = commonFactor(rest, *divisor); factor > 1)
    return quotient + floorDiv(divideCoefficients(rest, factor), wideConstant(*divisor / factor));

  Expr offset = wideConstant(constantTerm(rest));
  Expr varying = rest - offset;
  if (const Atom *inner = match(varying, Operation::FloorDiv)) {
    const Expr &innerDivisor = inner->operands[1];
    if (multiply(valueOf(innerDivisor), divisor))
      return quotient + floorDiv(inner->operands[0] + offset * innerDivisor, innerDivisor * b);
  }

  Range range = rangeOf(rest);
  range = {ifBoth(Operation::FloorDiv, range.low, divisor),
           ifBoth(Operation::FloorDiv, range.high, divisor)};
  if (range.low && range.low == range.high)
    return quotient + wideConstant(*range.low);
  Wide known = divisorOf(rest);
  known = known != 0 && known % *divisor == 0 ? known / *divisor : 1;
  return quotient + intern({Operation::FloorDiv, {}, {rest, b}, range, known});
}

Expr mod(const Expr &a, const Expr &b) {
  Bound divisor = valueOf(b);
  if (a == 0 || a == b || divisor == 0)
    return 0;
  if (!divisor)
    return intern({Operation::Mod, {}, {a, b}});
  if (*divisor < 0)
    return -mod(-a, -b);

  std::vector<Term> terms = a.polynomial().terms;
  std::erase_if(terms, [&](const Term &term) { return divisorOf(term) % *divisor == 0; });
  Expr rest = splitMultiples(fromTerms(std::move(terms)), *divisor).second;
  if (Range range = rangeOf(rest); isNonNegative(range) && range.high && *range.high < *divisor)
    return rest;
  if (const Atom *inner = match(rest, Operation::Mod))
    if (Bound innerDivisor = valueOf(inner->operands[1]);
        innerDivisor && *innerDivisor % *divisor == 0)
      return mod(inner->operands[0], b);
  Wide known = gcd(divisorOf(rest), *divisor);
  return intern({Operation::Mod, {}, {rest, b}, {0, *divisor - known}, known});
}

Expr min(const Expr &a, const Expr &b) { return extremum(Operation::Min, a, b); }
Expr max(const Expr &a, const Expr &b) { return extremum(Operation::Max, a, b); }

Expr select(const Expr &condition, const Expr &ifTrue, const Expr &ifFalse) {
  if (Bound known = valueOf(condition))
    return *known != 0 ? ifTrue : ifFalse;
  if (ifTrue == ifFalse)
    return ifTrue;
  Range x = rangeOf(ifTrue), y = rangeOf(ifFalse);
  return intern({Operation::Select,
                 {},
                 {condition, ifTrue, ifFalse},
                 {ifBoth(Operation::Min, x.low, y.low), ifBoth(Operation::Max, x.high, y.high)},
                 gcd(divisorOf(ifTrue), divisorOf(ifFalse))});
}

Expr bitWidth(const Expr &a) {
  if (Bound known = valueOf(a))
    return wideConstant(compute(Operation::BitWidth, *known));
  return intern({Operation::BitWidth, {}, {a}, {0, 127}});
}

Expr atMost(const Expr &a, const Expr &b) {
  Expr slack = b - a;
  if (provesNonNegative(slack))
    return 1;
  if (provesNonNegative(-slack - 1))
    return 0;
  slack = divideCoefficients(slack, commonFactor(slack, 0));
  return intern({Operation::IsNonNegative, {}, {slack}, {0, 1}});
}

Expr equal(const Expr &a, const Expr &b) {
  Expr difference = a - b;
  if (difference == 0)
    return 1;
  if (provesNonNegative(difference - 1) || provesNonNegative(-difference - 1))
    return 0;
  Wide factor = commonFactor(difference, 0);
  if (constantTerm(difference) % factor != 0)
    return 0;
  bool leadsNegative = difference.polynomial().terms.front().coefficient < 0;
  difference = divideCoefficients(difference, leadsNegative ? -factor : factor);
  return intern({Operation::IsZero, {}, {difference}, {0, 1}});
}

Expr build(Operation operation, const std::vector<Expr> &operands) {
  switch (operation) {
  case Operation::FloorDiv:
    return floorDiv(operands[0], operands[1]);
  case Operation::Mod:
    return mod(operands[0], operands[1]);
  case Operation::Min:
  case Operation::Max:
    return extremum(operation, operands[0], operands[1]);
  case Operation::Select:
    return select(operands[0], operands[1], operands[2]);
  case Operation::BitWidth:
    return bitWidth(operands[0]);
  case Operation::IsNonNegative:
    return atMost(0, operands[0]);
  case Operation::IsZero:
    return equal(0, operands[0]);
  case Operation::Multiply:
    return operands[0] * operands[1];
  case Operation::Add:
    return operands[0] + operands[1];
  case Operation::Variable:
    break;
  }
  return operands[0];
}

} // namespace heddle::plan
