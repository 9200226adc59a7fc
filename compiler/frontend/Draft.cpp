#include "compiler/frontend/Draft.h"

#include "compiler/frontend/Arithmetic.h"
#include "compiler/frontend/Limits.h"
#include "runtime/plan/Message.h"

#include <algorithm>

namespace heddle::frontend::draft {
namespace {

using plan::Expr;

Literal clampLiterals(const std::vector<Literal> &values) {
  Literal raised[] = {*fold(Function::Max, std::span(values).first(2)), values[2]};
  return *fold(Function::Min, raised);
}

std::optional<Literal> foldLiterals(const Term &term, const std::vector<Literal> &values) {
  if (term.form == Form::Cast)
    return Wide(realOf(values[0]) != 0);
  if (term.form == Form::Clamp)
    return clampLiterals(values);
  if (term.isLogical && term.function == Function::Not)
    return Wide(realOf(values[0]) == 0);
  if (term.function != Function::Min && term.function != Function::Max)
    return fold(term.function, values);
  Literal extreme = values[0];
  for (Literal value : values) {
    Literal pair[] = {extreme, value};
    extreme = *fold(term.function, pair);
  }
  return extreme;
}

/// Whether a function of literals gives `true` or `false`, and not a number.
bool givesTruth(const Term &term, bool operandsAreTruths) {
  using enum Function;
  Function function = term.function;
  return term.isLogical || isComparison(function) || function == IsNan ||
         (operandsAreTruths &&
          (function == And || function == Or || function == Xor || function == Select));
}

std::optional<Expr> foldSizes(const Term &term, const std::vector<Expr> &values) {
  using enum Function;
  constexpr std::int64_t largestExponent = 8, largestShift = 62;
  const Expr &a = values.front(), &b = values.back();
  std::int64_t count = b.constant().value_or(-1);
  if (term.form == Form::Cast)
    return isFalse(equal(a, 0));
  if (term.form == Form::Clamp)
    return min(max(a, values[1]), b);
  if (term.isLogical)
    return term.function == Not ? isFalse(a) : term.function == And ? both(a, b) : either(a, b);
  if ((term.function == ShiftLeft || term.function == ShiftRight) && count >= 0 &&
      count <= largestShift) {
    Expr factor = std::int64_t{1} << count;
    return term.function == ShiftLeft ? a * factor : floorDiv(a, factor);
  }
  if (term.function == Pow && count >= 0 && count <= largestExponent) {
    Expr power = 1;
    while (count-- > 0)
      power = power * a;
    return power;
  }
  if (term.function == Min || term.function == Max) {
    Expr extreme = a;
    for (const Expr &value : values)
      extreme = term.function == Min ? min(extreme, value) : max(extreme, value);
    return extreme;
  }
  // clang-format off
  switch (term.function) {
  case Add:       return a + b;
  case Sub:       return a - b;
  case Mul:       return a * b;
  case FloorDiv:  return floorDiv(a, b);
  case Mod:       return mod(a, b);
  case Neg:       return -a;
  case Abs:       return max(a, -a);
  case Equal:     return equal(a, b);
  case NotEqual:  return isFalse(equal(a, b));
  case Less:      return less(a, b);
  case LessEqual: return atMost(a, b);
  case Select:    return select(a, values[1], b);
  default:        return std::nullopt;
  }
  // clang-format on
}

void foldIfLiteral(const Kernel &kernel, Term &term) {
  std::vector<Literal> values;
  bool areTruths = true;
  for (TermId id : term.operands) {
    const Term &operand = kernel.terms[id];
    if (operand.form != Form::Literal)
      return;
    values.push_back(operand.literal);
    areTruths &= operand.type.element == DType::boolean;
  }
  if (term.function == Function::Not && !term.isLogical && areTruths)
    return; // `~true`, which the types refuse.
  try {
    if (std::optional<Literal> folded = foldLiterals(term, values)) {
      term.type.element = givesTruth(term, areTruths) ? DType::boolean : DType::i64;
      term.form = Form::Literal;
      term.literal = *folded;
      term.operands.clear();
    }
  } catch (const Error &) {
    kernel.source.refuse(term.token.span, "this integer is too big",
                         "write a real number, such as 1e40");
  }
}

std::optional<Expr> valueOverSizes(const Kernel &kernel, const Term &term) {
  std::vector<Expr> values;
  for (TermId id : term.operands) {
    const Term &operand = kernel.terms[id];
    const Wide *integer = std::get_if<Wide>(&operand.literal);
    if (operand.form == Form::Literal && integer)
      values.push_back(plan::wideConstant(*integer));
    else if (operand.size)
      values.push_back(*operand.size);
    else
      return std::nullopt;
  }
  try {
    std::optional<Expr> value = foldSizes(term, values);
    return value && isManageable(*value) ? value : std::nullopt;
  } catch (const Error &) {
    return std::nullopt; // Too large for an expression, so the kernel computes it.
  }
}

} // namespace

bool Term::picksExtreme() const {
  return form == Form::Clamp ||
         (form == Form::Apply && (function == Function::Min || function == Function::Max));
}

bool Term::compares() const {
  return picksExtreme() || (form == Form::Apply && isComparison(function));
}

bool isManageable(const Expr &expr) {
  constexpr std::size_t mostTerms = 64;
  constexpr int deepest = 48;
  const auto &terms = expr.polynomial().terms;
  return terms.size() <= mostTerms && std::ranges::all_of(terms, [](const plan::Term &term) {
           return std::ranges::all_of(term.factors,
                                      [](const auto &atom) { return atom->depth <= deepest; });
         });
}

void Kernel::require(const Expr &holds, Span at, std::string_view message, std::string_view hint) {
  if (holds == 0)
    source.refuse(at, message, hint);
  if (holds != 1 && required.insert(holds).second)
    signature.requirements.push_back({holds, source.describe(at, message, hint)});
}

void Kernel::requireValidSize(const Expr &size, Span at) {
  std::string subject = "the size " + quote(size.str());
  require(atMost(0, size), at, subject + " is negative");
  require(atMost(size, limits::largestDimension), at,
          subject + " is too large; the limit is 2^31 - 1");
}

std::vector<TensorId> Kernel::inputsOf(const Equation &equation) const {
  std::vector<TensorId> inputs;
  for (TermId read : equation.reads)
    inputs.push_back(terms[read].subject);
  if (const std::optional<Call> &call = equation.call)
    for (std::size_t i = 0; i < call->tensors.size(); ++i)
      if (call->tensors[i] != none && !call->parameters()[i].isOutput)
        inputs.push_back(call->tensors[i]);
  return inputs;
}

TermId Kernel::add(Term term) {
  bool isFunction = term.form == Form::Apply || term.form == Form::Clamp || term.isLogical;
  if (isFunction)
    foldIfLiteral(*this, term);
  if (term.form == Form::Literal)
    term.type = {std::holds_alternative<double>(term.literal) ? DType::f32 : term.type.element,
                 true};
  else if (isFunction)
    term.size = valueOverSizes(*this, term);
  terms.push_back(std::move(term));
  return TermId(terms.size() - 1);
}

} // namespace heddle::frontend::draft
