#include "compiler/frontend/Builtins.h"
#include "compiler/frontend/Limits.h"
#include "compiler/frontend/TokenStream.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <cmath>

namespace heddle::frontend::syntax {
namespace {

/// Python's, loosest first.
enum class Precedence : std::uint8_t {
  // clang-format off
  Or, And, Not, Comparison, BitOr, BitXor, BitAnd, Shift, Sum, Product, Unary, Power,
  // clang-format on
};

Precedence tighterThan(Precedence precedence) { return Precedence(int(precedence) + 1); }

struct BinaryOperator {
  std::string_view text;
  Precedence precedence;
  Function function;
};

constexpr BinaryOperator binaryOperators[] = {
    {"or", Precedence::Or, Function::Or},
    {"and", Precedence::And, Function::And},
    {"==", Precedence::Comparison, Function::Equal},
    {"!=", Precedence::Comparison, Function::NotEqual},
    {"<", Precedence::Comparison, Function::Less},
    {"<=", Precedence::Comparison, Function::LessEqual},
    {">", Precedence::Comparison, Function::Less},
    {">=", Precedence::Comparison, Function::LessEqual},
    {"|", Precedence::BitOr, Function::Or},
    {"^", Precedence::BitXor, Function::Xor},
    {"&", Precedence::BitAnd, Function::And},
    {"<<", Precedence::Shift, Function::ShiftLeft},
    {">>", Precedence::Shift, Function::ShiftRight},
    {"+", Precedence::Sum, Function::Add},
    {"-", Precedence::Sum, Function::Sub},
    {"*", Precedence::Product, Function::Mul},
    {"/", Precedence::Product, Function::Div},
    {"//", Precedence::Product, Function::FloorDiv},
    {"%", Precedence::Product, Function::Mod},
    {"**", Precedence::Power, Function::Pow},
};

constexpr std::string_view needsParentheses = "'?\?' meets an operator only through parentheses";
constexpr std::string_view guardExample = "write '(A[i] ?? 0) * 2' or 'A[i] ?? (0 * 2)'";
constexpr std::string_view ifExample = "write 'if c then a else b'";

class ExpressionParser {
public:
  explicit ExpressionParser(TokenStream &tokens, int depth = 0) : tokens(tokens), depth(depth) {
    result.start = tokens.peek().span;
  }

  Expression whole() && {
    expression();
    return std::move(result);
  }

  Binder binder() {
    Binder bound{tokens.expectName("an index")};
    if (tokens.accept("<")) {
      ExpressionParser extent(tokens, depth);
      extent.operators(Precedence::Sum);
      bound.extent = std::move(extent.result);
    }
    return bound;
  }

private:
  /// Holds one level of nesting while it lives.
  class Nested {
  public:
    explicit Nested(ExpressionParser &parser) : parser(parser) {
      if (++parser.depth > limits::nesting)
        parser.refuseNesting();
    }
    ~Nested() { --parser.depth; }

  private:
    ExpressionParser &parser;
  };

  [[noreturn]] void refuseNesting() const {
    tokens.source.refuse(tokens.peek().span,
                         concat("this is nested past the limit of ", limits::nesting, " levels"),
                         "give a part of it an equation of its own");
  }

  Step &emit(Opcode opcode, const Token &token, std::uint32_t count = 0, Function function = {}) {
    result.steps.push_back({opcode, {token.text, token.span}, count, function});
    result.steps.back().isInSubscript = openSubscripts > 0;
    return result.steps.back();
  }

  const BinaryOperator *nextOperator() const {
    const auto *found =
        std::ranges::find(binaryOperators, tokens.peek().text, &BinaryOperator::text);
    return found == std::end(binaryOperators) ? nullptr : found;
  }

  bool isAtReduction() const {
    return tokens.peek(1).text == "[" && isReducer(tokens.peek().text) &&
           tokens.peekPastBrackets(1).text == "(";
  }

  bool isAtGuarded() const {
    return tokens.peek().kind == Token::Kind::Name && tokens.peek(1).text == "[" &&
           tokens.peekPastBrackets(1).text == "??";
  }

  void expression() {
    if (tokens.isAt("if"))
      return conditional();
    if (isAtGuarded()) {
      guarded();
      if (nextOperator() || tokens.isAt("??"))
        tokens.source.refuse(tokens.peek().span, needsParentheses, guardExample);
    } else {
      operators(Precedence::Or);
      if (tokens.isAt("??"))
        tokens.source.refuse(tokens.peek().span, "'?\?' must come straight after a read",
                             "write 'A[i] ?? 0'");
    }
    if (tokens.isAt("if"))
      tokens.source.refuse(tokens.peek().span, "'if' cannot follow a value", ifExample);
  }

  void nestedExpression() {
    Nested nested(*this);
    expression();
  }

  void conditional() {
    const Token &keyword = tokens.take();
    nestedExpression();
    tokens.expect("then", tokens.isAt("=") ? "compare with '=='" : ifExample);
    nestedExpression();
    tokens.expect("else", "every 'if' has an 'else'");
    nestedExpression();
    emit(Opcode::Operator, keyword, 3, Function::Select);
  }

  void guarded() {
    const Token &tensor = tokens.take();
    std::uint32_t rank = subscripts(tensor);
    tokens.take();
    Nested nested(*this);
    if (isAtGuarded()) {
      guarded();
    } else if (tokens.isAt("-")) {
      const Token &minus = tokens.take();
      primary();
      emit(Opcode::Operator, minus, 1, Function::Neg);
    } else {
      primary();
    }
    emit(Opcode::Read, tensor, rank).hasOption = true;
  }

  void operators(Precedence loosest) {
    prefixed(loosest);
    for (const BinaryOperator *op; (op = nextOperator()) && op->precedence >= loosest;) {
      if (op->precedence == Precedence::Comparison) {
        comparisons();
        continue;
      }
      const Token &token = tokens.take();
      if (op->precedence == Precedence::Power) {
        Nested nested(*this);
        operators(Precedence::Unary);
      } else {
        operators(tighterThan(op->precedence));
      }
      emit(op->precedence < Precedence::Not ? Opcode::Logic : Opcode::Operator, token, 2,
           op->function);
    }
  }

  /// `a < b <= c` is `a < b and b <= c`, with one `b`.
  void comparisons() {
    std::vector<const Token *> links;
    for (bool goesOn = true; goesOn;) {
      Function function = nextOperator()->function;
      links.push_back(&tokens.take());
      operators(tighterThan(Precedence::Comparison));
      goesOn = nextOperator() && nextOperator()->precedence == Precedence::Comparison;
      Step &step = emit(Opcode::Operator, *links.back(), 2, function);
      step.isSwapped = step.name.text.starts_with('>');
      step.keepsRight = goesOn;
    }
    for (; links.size() > 1; links.pop_back())
      emit(Opcode::Logic, *links.back(), 2, Function::And);
  }

  void prefixed(Precedence loosest) {
    bool isLogic = tokens.isAt("not") && loosest <= Precedence::Not;
    std::vector<const Token *> prefixes;
    while (isLogic ? tokens.isAt("not") : tokens.isAt("-") || tokens.isAt("~")) {
      if (prefixes.size() == limits::nesting)
        refuseNesting();
      prefixes.push_back(&tokens.take());
    }
    if (prefixes.empty()) {
      if (isAtGuarded())
        tokens.source.refuse(tokens.peekPastBrackets(1).span, needsParentheses,
                             "write '2 * (A[i] ?? 0)'");
      return primary();
    }
    operators(isLogic ? Precedence::Comparison : Precedence::Power);
    for (; !prefixes.empty(); prefixes.pop_back())
      emit(isLogic ? Opcode::Logic : Opcode::Operator, *prefixes.back(), 1,
           prefixes.back()->text == "-" ? Function::Neg : Function::Not);
  }

  void primary() {
    const Token &token = tokens.peek();
    if (token.kind == Token::Kind::Number || token.text == "inf") {
      emit(Opcode::Number, tokens.take()).value = token.text == "inf" ? HUGE_VAL : token.value;
    } else if (token.text == "true" || token.text == "false") {
      emit(Opcode::Truth, tokens.take()).value = Wide(token.text == "true");
    } else if (tokens.accept("(")) {
      nestedExpression();
      tokens.expect(")");
    } else if (token.kind != Token::Kind::Name) {
      if (token.text == "if" || token.text == "not")
        tokens.refuseUnexpected("a value", "put the " + quote(token.text) + " in parentheses");
      tokens.refuseUnexpected("a value", token.text == "where" ? ifExample : "");
    } else if (isAtReduction()) {
      reduction();
    } else {
      named();
    }
  }

  void named() {
    const Token &name = tokens.take();
    if (tokens.isAt("[")) {
      emit(Opcode::Read, name, subscripts(name));
      if (tokens.isAt("["))
        tokens.source.refuse(tokens.peek().span, "a read has one pair of brackets",
                             "write 'A[i, j]'");
      if (tokens.isAt("("))
        tokens.source.refuse(name.span, quote(name.text) + " is not a reducer",
                             suggestReducer(name.text));
    } else if (tokens.accept("(")) {
      std::uint32_t count = tokens.isAt(")") ? 0 : expressions(")");
      tokens.closeList(")");
      emit(Opcode::Call, name, count);
    } else {
      emit(Opcode::Name, name);
    }
  }

  std::uint32_t expressions(std::string_view closer) {
    std::uint32_t count = 0;
    tokens.parseList(closer, [&] {
      nestedExpression();
      ++count;
    });
    return count;
  }

  std::uint32_t subscripts(const Token &tensor) {
    tokens.take();
    ++openSubscripts;
    std::uint32_t count = expressions("]");
    --openSubscripts;
    tokens.closeList("]", tokens.isAt(":")         ? "there are no slices; write 'A[i + 1]'"
                          : isReducer(tensor.text) ? "write 'sum[k where c](term)'"
                                                   : "");
    return count;
  }

  void reduction() {
    const Token &reducer = tokens.take();
    tokens.take();
    std::vector<Binder> bound;
    {
      Nested nested(*this);
      tokens.parseList("]", [&] {
        if (bound.empty() || !tokens.isAt("where"))
          bound.push_back(binder());
      });
    }
    emit(Opcode::Open, reducer, result.binders.size());
    result.binders.push_back(std::move(bound));

    bool hasWhere = tokens.accept("where");
    if (hasWhere)
      nestedExpression();
    tokens.expect("]", tokens.isAt("=") ? "compare with '=='"
                       : hasWhere       ? "join conditions with 'and'"
                                        : "write 'k', 'k < size' or 'k where condition'");
    tokens.take();
    nestedExpression();
    tokens.expect(")");
    emit(Opcode::Close, reducer).hasOption = hasWhere;
  }

  TokenStream &tokens;
  Expression result;
  int depth;
  int openSubscripts = 0;
};

} // namespace

Expression parseExpression(TokenStream &tokens) { return ExpressionParser(tokens).whole(); }

Binder parseBinder(TokenStream &tokens) { return ExpressionParser(tokens).binder(); }

} // namespace heddle::frontend::syntax
