/// Expressions as text, in the language's notation. Manifests store this text, so it is a format:
///
///     text       = { "#" number "=" comparison ";" } comparison
///     comparison = sum [ ( "<=" | "==" ) sum ]
///     sum        = product { ( "+" | "-" ) product }
///     product    = primary { ( "*" | "//" | "%" ) primary }
///     primary    = number | name | "#" number | "-" primary | "(" comparison ")"
///                | ( "min" | "max" | "select" | "bit_width" ) "(" comparison { "," comparison }
///                ")"
///
/// Long parts that occur more than once are written once, under a number.

#include "runtime/plan/Message.h"
#include "runtime/plan/Polynomial.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace heddle::plan {
namespace {

struct Function {
  std::string_view name;
  Operation operation;
  std::size_t arity;
};

constexpr std::array functions = {
    Function{"min", Operation::Min, 2}, Function{"max", Operation::Max, 2},
    Function{"select", Operation::Select, 3}, Function{"bit_width", Operation::BitWidth, 1}};

class Printer {
public:
  std::string print(const Expr &expr) {
    countUses(expr);
    std::string body = textOf(expr).within(Binding::Comparison);
    return definitions + body;
  }

private:
  static constexpr std::size_t longestRepeated = 120;

  /// How tightly a piece of text holds together.
  enum class Binding : std::uint8_t { Comparison, Sum, Quotient, Product, Primary };

  struct Text {
    std::string text;
    Binding binding = Binding::Primary;

    std::string within(Binding needed) const { return binding < needed ? "(" + text + ")" : text; }
  };

  void countUses(const Expr &expr) {
    for (const Term &term : expr.polynomial().terms)
      for (const auto &atom : term.factors)
        if (uses[atom.get()]++ == 0)
          for (const Expr &operand : atom->operands)
            countUses(operand);
  }

  Text magnitudeOf(const Term &term) {
    std::string number = toString(term.coefficient).substr(term.coefficient < 0);
    if (term.factors.empty())
      return {number};
    if (number == "1" && term.factors.size() == 1)
      return textOf(*term.factors.front());
    std::string text = number == "1" ? "" : number;
    for (const auto &atom : term.factors)
      text += (text.empty() ? "" : " * ") + textOf(*atom).within(Binding::Primary);
    return {text, Binding::Product};
  }

  Text textOf(const Expr &expr) {
    std::vector<Term> terms = expr.polynomial().terms;
    if (terms.empty())
      return {"0"};
    if (terms.size() == 1 && terms[0].coefficient > 0)
      return magnitudeOf(terms[0]);
    // `1 - x` reads better than `-x + 1`.
    auto positive = std::ranges::find_if(terms, [](const Term &t) { return t.coefficient > 0; });
    if (positive != terms.end())
      std::rotate(terms.begin(), positive, positive + 1);
    std::string text;
    for (const Term &term : terms) {
      if (text.empty() && term.coefficient < 0)
        text = "-" + magnitudeOf(term).within(Binding::Product);
      else
        text += (text.empty()           ? ""
                 : term.coefficient < 0 ? " - "
                                        : " + ") +
                magnitudeOf(term).within(Binding::Quotient);
    }
    return {text, Binding::Sum};
  }

  Text textOf(const Atom &atom) {
    if (auto found = printed.find(&atom); found != printed.end())
      return found->second;
    Text text = spellOut(atom);
    if (uses[&atom] > 1 && text.text.size() > longestRepeated) {
      std::string label = concat("#", definitionCount++);
      definitions += label + " = " + text.text + "; ";
      text = {label};
    }
    return printed[&atom] = text;
  }

  Text infix(const Expr &a, const char *symbol, const Expr &b, Binding operands, Binding result) {
    std::string left = textOf(a).within(operands);
    return {left + symbol + textOf(b).within(operands), result};
  }

  Text spellOut(const Atom &atom) {
    const std::vector<Expr> &operands = atom.operands;
    switch (atom.operation) {
    case Operation::Variable:
      return {atom.name};
    case Operation::FloorDiv:
      return infix(operands[0], " // ", operands[1], Binding::Primary, Binding::Quotient);
    case Operation::Mod:
      return infix(operands[0], " % ", operands[1], Binding::Primary, Binding::Quotient);
    case Operation::Multiply:
      return infix(operands[0], " * ", operands[1], Binding::Primary, Binding::Quotient);
    case Operation::IsNonNegative:
    case Operation::IsZero: {
      std::vector<Term> terms = operands[0].polynomial().terms;
      std::erase_if(terms, [](const Term &term) { return term.coefficient < 0; });
      Expr positive = fromTerms(std::move(terms)), negative = positive - operands[0];
      return atom.operation == Operation::IsZero
                 ? infix(positive, " == ", negative, Binding::Sum, Binding::Comparison)
                 : infix(negative, " <= ", positive, Binding::Sum, Binding::Comparison);
    }
    default:
      std::string text(std::ranges::find(functions, atom.operation, &Function::operation)->name);
      for (const Expr &operand : operands)
        text += (&operand == operands.data() ? "(" : ", ") + textOf(operand).text;
      return {text + ")"};
    }
  }

  std::map<const Atom *, int> uses;
  std::map<const Atom *, Text> printed;
  std::string definitions;
  int definitionCount = 0;
};

class Parser {
public:
  explicit Parser(std::string_view text) : whole(text), rest(text) {}

  Expr parse() {
    while (accept(concat("#", definitions.size(), " = "))) {
      definitions.push_back(comparison());
      expect(";");
    }
    Expr result = comparison();
    skipSpaces();
    if (!rest.empty())
      refuse("an operator");
    return result;
  }

private:
  static constexpr int maxNesting = 3000;

  [[noreturn]] void refuse(std::string_view wanted) const {
    fail("in the expression '", whole.substr(0, 200), "': expected ", wanted, " at column ",
         whole.size() - rest.size() + 1);
  }

  void skipSpaces() { rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size())); }

  bool accept(std::string_view token) {
    skipSpaces();
    if (!rest.starts_with(token))
      return false;
    rest.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token))
      refuse(concat("'", token, "'"));
  }

  Expr comparison() {
    Expr left = sum();
    if (accept("<="))
      return atMost(left, sum());
    return accept("==") ? equal(left, sum()) : left;
  }

  Expr sum() {
    for (Expr result = product();;) {
      if (accept("+"))
        result = result + product();
      else if (accept("-"))
        result = result - product();
      else
        return result;
    }
  }

  Expr product() {
    for (Expr result = primary();;) {
      if (accept("*"))
        result = result * primary();
      else if (accept("//"))
        result = floorDiv(result, primary());
      else if (accept("%"))
        result = mod(result, primary());
      else
        return result;
    }
  }

  Expr primary() {
    if (++nesting > maxNesting)
      refuse("less nesting");
    Expr result;
    if (accept("-")) {
      result = -primary();
    } else if (accept("(")) {
      result = comparison();
      expect(")");
    } else if (accept("#")) {
      Wide label = number();
      if (label >= Wide(definitions.size()))
        refuse("a number that is defined");
      result = definitions[label];
    } else {
      result = startsWithDigit() ? wideConstant(number()) : nameOrCall();
    }
    --nesting;
    return result;
  }

  bool startsWithDigit() const { return !rest.empty() && rest[0] >= '0' && rest[0] <= '9'; }

  Wide number() {
    if (!startsWithDigit())
      refuse("a number");
    Wide value = 0;
    for (; startsWithDigit(); rest.remove_prefix(1))
      value = compute(Operation::Add, compute(Operation::Multiply, value, 10), rest[0] - '0');
    return value;
  }

  Expr nameOrCall() {
    auto end = std::ranges::find_if_not(rest, [](unsigned char c) {
      return std::isalnum(c) || c == '_' || c == '.' || c == '$' || c >= 0x80;
    });
    std::string_view name(rest.begin(), end);
    if (name.empty())
      refuse("a name or a number");
    rest.remove_prefix(name.size());
    auto function = std::ranges::find(functions, name, &Function::name);
    if (function == functions.end() || !accept("("))
      return Expr::variable(std::string(name));
    std::vector<Expr> operands;
    while (operands.size() < function->arity) {
      operands.push_back(comparison());
      expect(operands.size() < function->arity ? "," : ")");
    }
    return build(function->operation, operands);
  }

  std::string_view whole, rest;
  std::vector<Expr> definitions;
  int nesting = 0;
};

} // namespace

std::string toString(Wide value) {
  std::string digits;
  for (Wide rest = value; rest != 0 || digits.empty(); rest /= 10)
    digits.insert(digits.begin(), static_cast<char>('0' + std::abs(static_cast<int>(rest % 10))));
  return value < 0 ? "-" + digits : digits;
}

std::string Expr::str() const { return Printer().print(*this); }
Expr Expr::parse(std::string_view text) { return Parser(text).parse(); }
std::ostream &operator<<(std::ostream &out, const Expr &expr) { return out << expr.str(); }

} // namespace heddle::plan
