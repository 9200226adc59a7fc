#include "compiler/frontend/Builtins.h"
#include "compiler/frontend/Limits.h"
#include "compiler/frontend/TokenStream.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <cmath>

namespace heddle::frontend::syntax {
namespace {

constexpr std::string_view kernelExample =
    "write 'kernel twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }'";

class FileParser {
public:
  explicit FileParser(const Source &source) : source(source), tokens(source) {}

  File run() {
    File file;
    while (tokens.peek().kind != Token::Kind::End) {
      if (tokens.accept("def"))
        file.defs.push_back(def());
      else if (tokens.accept("kernel"))
        file.kernels.push_back(kernel());
      else if (tokens.accept("import"))
        file.imports.push_back(path());
      else
        tokens.refuseUnexpected("'kernel' or 'def'",
                                tokens.isAt("//")
                                    ? "a comment starts with '#'"
                                    : suggest(tokens.peek().text, {"kernel", "def", "import"}));
    }
    file.end = tokens.peek().span;
    return file;
  }

private:
  Name path() {
    if (tokens.peek().kind != Token::Kind::String)
      tokens.refuseUnexpected("a file's name", "write 'import \"blocks.hd\"'");
    const Token &quoted = tokens.take();
    tokens.accept(";");
    return {quoted.text.substr(1, quoted.text.size() - 2), quoted.span};
  }

  Def def() {
    Def result{tokens.expectName("the name of the def")};
    tokens.expect("(");
    if (!tokens.isAt(")"))
      tokens.parseList(")", [&] { result.parameters.push_back(tokens.expectName("a parameter")); });
    tokens.closeList(")", tokens.isAt(":") ? "the parameters of a def have no types" : "");
    tokens.expect("=", "write 'def square(x) = x * x'");
    result.body = parseExpression(tokens);
    return result;
  }

  Kernel kernel() {
    Kernel result{tokens.expectName("the name of the kernel")};
    parameters(result, /*areOutputs=*/false);
    tokens.expect("->", kernelExample);
    parameters(result, /*areOutputs=*/true);
    tokens.expect("{");
    while (!tokens.accept("}")) {
      if (result.equations.size() == limits::equations)
        source.refuse(tokens.peek().span,
                      concat("too many equations; the limit is ", limits::equations));
      result.equations.push_back(equation());
      if (const auto &steps = result.equations.back().value.steps;
          !tokens.accept(";") && !steps.empty())
        refuseRunOn(steps.back());
    }
    return result;
  }

  void parameters(Kernel &kernel, bool areOutputs) {
    tokens.expect("(", kernelExample);
    if (areOutputs && tokens.isAt(")"))
      source.refuse(tokens.peek().span, "a kernel needs at least one output");
    if (!tokens.isAt(")"))
      tokens.parseList(")", [&] { kernel.parameters.push_back(parameter(areOutputs)); });
    tokens.closeList(")");
  }

  Parameter parameter(bool isOutput) {
    Parameter result{.name = tokens.expectName("a parameter"), .isOutput = isOutput};
    tokens.expect(":", "write 'x: f32[N]'");
    Name typeName = tokens.expectName("a type");
    std::optional<DType> type = parseDType(typeName.text);
    if (!type)
      source.refuse(typeName.span, "unknown type " + quote(typeName.text),
                    suggestType(typeName.text));
    result.type = *type;

    if (tokens.accept("[")) {
      if (tokens.isAt("]"))
        tokens.refuseUnexpected("a size", "a single value has no brackets");
      tokens.parseList("]", [&] {
        checkRank(result.shape.size());
        result.shape.push_back(parseExpression(tokens));
      });
      tokens.closeList("]");
    }
    bool isInputTensor = !isOutput && !result.shape.empty();
    if (isPacked(*type) && !isInputTensor)
      source.refuse(typeName.span, quote(typeName.text) + " is only for input tensors",
                    "use " + quote(nameOf(unpacked(*type))));
    if (tokens.isAt("sparse") && !isInputTensor)
      source.refuse(tokens.peek().span, "only an input tensor can be 'sparse'");
    result.isSparse = tokens.accept("sparse");
    if (tokens.isAt("=") && (isOutput || isInputTensor))
      source.refuse(tokens.peek().span, "only a scalar input can have a default");
    if (tokens.accept("="))
      result.defaultValue = defaultValue(*type);
    return result;
  }

  Number defaultValue(DType type) {
    bool isNegative = tokens.accept("-");
    const Token &token = tokens.peek();
    Literal value = token.value;
    if (token.text == "inf")
      value = HUGE_VAL;
    else if (token.text == "true" || token.text == "false")
      value = Wide(token.text == "true");
    else if (token.kind != Token::Kind::Number)
      tokens.refuseUnexpected("a number");
    tokens.take();
    if (isNegative)
      value = std::visit([](auto number) { return Literal(-number); }, value);
    if (!isFloat(type) && !holdsExactly(type, value))
      source.refuse(token.span, concat("the default ", isNegative ? "-" : "", token.text,
                                       " is not a value of ", nameOf(type)));
    return convertLiteral(value, type);
  }

  Equation equation() {
    bool startsDeclaration =
        (tokens.isAt("kernel") || tokens.isAt("def")) && tokens.peek(1).kind == Token::Kind::Name;
    if (startsDeclaration || tokens.peek().kind == Token::Kind::End)
      tokens.refuseUnexpected("'}'", tokens.isAt("def") ? "a def stands outside any kernel" : "");
    if (tokens.isAt("import") && tokens.peek(1).kind == Token::Kind::String)
      tokens.refuseUnexpected("'}'", "an import stands outside any kernel");
    Equation result{tokens.expectName("an equation or '}'")};
    if (std::size_t place = tokens.place(); tokens.isAt(",") || isAtWholeCall()) {
      result.call = call(result.tensor);
      if (result.call->results.size() > 1 ||
          std::ranges::any_of(result.call->arguments,
                              [](auto &each) { return each.keyword.has_value(); }))
        return result;
      tokens.goBackTo(place);
    }
    if (tokens.accept("[")) {
      constexpr std::string_view hint = "a left side holds only indices, as in 'y[i, j < N]'";
      tokens.parseList("]", [&] {
        checkRank(result.indices.size());
        if (tokens.peek().kind == Token::Kind::Number)
          tokens.refuseUnexpected("an index", hint);
        result.indices.push_back(parseBinder(tokens));
      });
      tokens.closeList("]", hint);
    }
    tokens.expect("=", tokens.isAt(":") ? "a temporary takes the type of its right side"
                       : result.tensor.text == "return"
                           ? "a kernel gives its outputs by assigning them"
                           : "");
    result.value = parseExpression(tokens);
    return result;
  }

  /// Whether `= name(...)` follows, and no operator after it.
  bool isAtWholeCall() const {
    if (!tokens.isAt("=") || tokens.peek(1).kind != Token::Kind::Name || tokens.peek(2).text != "(")
      return false;
    const Token &next = tokens.peekPastBrackets(2);
    return next.kind == Token::Kind::Name || next.text == ";" || next.text == "}";
  }

  Call call(Name firstResult) {
    constexpr std::string_view hint = "several results come from a kernel: 'y, scale = norm(x)'";
    Call result{{firstResult}};
    while (tokens.accept(",") && !tokens.isAt("="))
      result.results.push_back(tokens.expectName("the name of a result"));
    tokens.expect("=", hint);
    result.callee = tokens.expectName("the name of a kernel");
    tokens.expect("(", hint);
    if (!tokens.isAt(")"))
      tokens.parseList(")", [&] {
        std::optional<Name> keyword;
        if (tokens.peek(1).text == "=") {
          keyword = tokens.expectName("the name of a parameter");
          tokens.take();
        }
        result.arguments.push_back({keyword, parseExpression(tokens)});
      });
    tokens.closeList(")");
    return result;
  }

  /// Nothing ends an equation, so a missing operator would look like a faulty next one.
  void refuseRunOn(const Step &last) const {
    if (tokens.isAt("where"))
      tokens.refuseUnexpected("an operator or the next equation",
                              "'where' belongs in a reduction; elsewhere write 'if' or '?\?'");
    const Token &afterLeftSide =
        tokens.peek(1).text == "[" ? tokens.peekPastBrackets(1) : tokens.peek(1);
    bool isOnSameLine = tokens.peek().span.position.line == last.name.span.position.line;
    if (isOnSameLine && tokens.peek().kind == Token::Kind::Name && afterLeftSide.text != "=" &&
        afterLeftSide.text != ",")
      tokens.refuseUnexpected("an operator or the next equation",
                              isReducer(last.name.text) && last.opcode == Opcode::Read
                                  ? "a reduction's term goes in parentheses"
                                  : "");
  }

  void checkRank(std::size_t dimensionsSoFar) const {
    if (dimensionsSoFar == limits::rank)
      source.refuse(tokens.peek().span, concat("too many dimensions; the limit is ", limits::rank));
  }

  const Source &source;
  TokenStream tokens;
};

} // namespace

File parse(const Source &source) { return FileParser(source).run(); }

} // namespace heddle::frontend::syntax
