#include "runtime/emulator/Syntax.h"

#include "runtime/emulator/Fault.h"

#include <algorithm>
#include <charconv>

namespace heddle::emulator::syntax {
namespace {

bool isDigit(char c) { return c >= '0' && c <= '9'; }

bool isWordCharacter(char c) {
  return isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' ||
         c == '%' || c == '.';
}

/// Splits PTX into words, strings and single marks. An opcode with its modifiers is one word.
class Lexer {
public:
  explicit Lexer(std::string_view text) : rest(text) { advance(); }

  std::string_view token;
  int line = 1;

  std::string_view advance() {
    std::string_view previous = token;
    skipBlanks();
    token = rest.substr(0, tokenLength());
    rest.remove_prefix(token.size());
    return previous;
  }

  [[noreturn]] void expected(std::string_view what) const {
    refuse(CUDA_ERROR_INVALID_PTX, "PTX line ", line, ": expected ", what, ", found ",
           token.empty() ? "the end of the text" : concat("'", token, "'"));
  }

private:
  void skipBlanks() {
    while (!rest.empty()) {
      size_t length = 1;
      if (rest.starts_with("//"))
        length = std::min(rest.find('\n'), rest.size());
      else if (rest.starts_with("/*"))
        length = std::min(rest.find("*/", 2), rest.size() - 2) + 2;
      else if (rest[0] != ' ' && rest[0] != '\t' && rest[0] != '\n' && rest[0] != '\r')
        return;
      line += static_cast<int>(std::count(rest.begin(), rest.begin() + length, '\n'));
      rest.remove_prefix(length);
    }
  }

  size_t tokenLength() const {
    if (rest.starts_with('"'))
      return std::min(rest.find('"', 1), rest.size() - 1) + 1;
    if (rest.empty() || !isWordCharacter(rest[0]))
      return 1;
    bool isDirective = rest[0] == '.', isReal = false;
    size_t length = 1;
    for (; length < rest.size(); ++length) {
      char c = rest[length];
      isReal |= c == '.' && isDigit(rest[0]);
      bool isExponentSign = isReal && (c == '-' || c == '+') && (rest[length - 1] | ' ') == 'e';
      if (c == ':' && rest.substr(length).starts_with("::"))
        ++length;
      else if ((!isWordCharacter(c) && !isExponentSign) || (isDirective && c == '.'))
        break;
    }
    return length;
  }

  std::string_view rest;
};

class Parser : Lexer {
public:
  using Lexer::Lexer;

  Module parseModule() {
    Module module;
    if (token != ".version")
      expected("'.version', with which PTX text begins");
    while (!token.empty()) {
      if (take(".target"))
        parseTarget(module);
      else if (take(".address_size"))
        expect("64");
      else if (take(".version"))
        advance();
      else if (take(".visible") || take(".extern") || take(".weak") || skipAnnotation())
        continue;
      else if (token == ".entry" || token == ".func")
        parseFunction(module);
      else
        parseDeclaration(module.variables);
    }
    if (module.target == 0)
      expected("a '.target'");
    return module;
  }

private:
  static constexpr int deepestNesting = 16;
  static constexpr uint64_t largestVariable = uint64_t{1} << 30;

  bool take(std::string_view text) {
    if (token != text)
      return false;
    advance();
    return true;
  }

  void expect(std::string_view text) {
    if (!take(text))
      expected(concat("'", text, "'"));
  }

  bool atNumber() const { return !token.empty() && isDigit(token[0]); }

  std::string parseName() {
    if (token.empty() || !isWordCharacter(token[0]) || token[0] == '.' || atNumber())
      expected("a name");
    return std::string(advance());
  }

  Operand parseNumber() {
    bool isNegative = take("-");
    isNegative ^= take("-");
    if (!atNumber())
      expected("a number");
    Operand number{Operand::Integer};
    const char *first = token.data(), *last = first + token.size() - token.ends_with('U');
    char prefix = token.size() > 2 && token[0] == '0' ? token[1] | ' ' : 0;
    std::from_chars_result result;
    if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
      number.kind = prefix == 'f' ? Operand::Single : prefix == 'd' ? Operand::Double : number.kind;
      result = std::from_chars(first + 2, last, number.bits, prefix == 'b' ? 2 : 16);
    } else if (token.find('.') != token.npos) {
      double value = 0;
      result = std::from_chars(first, last, value);
      number.kind = Operand::Double;
      number.bits = std::bit_cast<uint64_t>(value);
    } else {
      result = std::from_chars(first, last, number.bits, token[0] == '0' ? 8 : 10);
    }
    if (result.ec != std::errc() || result.ptr != last)
      expected("a number");
    advance();
    if (isNegative && number.kind == Operand::Integer)
      number.bits = -number.bits;
    else if (isNegative)
      number.bits ^= uint64_t{1} << (number.kind == Operand::Single ? 31 : 63);
    return number;
  }

  uint32_t parseCount() {
    Operand number = parseNumber();
    if (number.kind != Operand::Integer || number.bits > largestVariable)
      expected("a smaller count before this");
    return number.bits;
  }

  Operand parseOperand(int depth = 0) {
    if (depth > deepestNesting)
      expected("an operand that is less deeply nested");
    if (token == "{" || token == "(" || token == "[") {
      std::string_view close = token == "{" ? "}" : token == "(" ? ")" : "]";
      Operand list{advance() == "[" ? Operand::Address : Operand::List};
      list.parts = parseOperands(close, depth + 1);
      return list;
    }
    Operand operand;
    if (atNumber() || token == "-") {
      operand = parseNumber();
    } else {
      operand.isNegated = take("!");
      operand.name = parseName();
    }
    while (take("+") || token == "-")
      operand.bits += parseNumber().bits;
    if (take("|"))
      return {.kind = Operand::Pair, .parts = {operand, parseOperand(depth + 1)}};
    return operand;
  }

  std::vector<Operand> parseOperands(std::string_view close, int depth = 0) {
    std::vector<Operand> operands;
    if (token != close)
      do
        operands.push_back(parseOperand(depth));
      while (take(","));
    expect(close);
    return operands;
  }

  void parseTarget(Module &module) {
    if (!token.starts_with("sm_"))
      expected("a target such as sm_90a");
    std::from_chars(token.data() + 3, token.data() + token.size(), module.target);
    module.isTargetSpecific = advance().ends_with('a');
    while (take(","))
      advance();
  }

  /// Skips what only a debugger or the optimiser reads.
  bool skipAnnotation() {
    if (token == ".loc" || token == ".file") {
      for (int start = line; line == start && !token.empty();)
        advance();
      return true;
    }
    std::string_view end = token == ".pragma" ? ";" : token == ".section" ? "}" : "";
    while (!end.empty() && !token.empty() && advance() != end)
      continue;
    return !end.empty();
  }

  /// The part of a declaration before its names.
  Variable parseVariableType() {
    static constexpr std::pair<std::string_view, Space> spaces[] = {
        {".reg", Space::Register},  {".global", Space::Global}, {".const", Space::Global},
        {".shared", Space::Shared}, {".local", Space::Local},   {".param", Space::Param}};
    const auto *space = std::ranges::find(spaces, token, [](auto entry) { return entry.first; });
    if (space == std::end(spaces))
      expected("a declaration");
    advance();
    Variable variable{space->second};
    if (take(".align"))
      variable.alignment = parseCount();
    std::optional<Type> type = token.starts_with('.') ? Type::named(token.substr(1)) : std::nullopt;
    if (!type || !std::has_single_bit(variable.alignment))
      expected(type ? "an alignment that is a power of two" : "a type");
    advance();
    variable.type = *type;
    variable.bytes = type->bytes();
    variable.alignment = std::max(variable.alignment, variable.bytes);
    if (take(".ptr")) {
      if (token.starts_with('.') && token != ".align")
        advance();
      if (take(".align"))
        parseCount();
    }
    return variable;
  }

  Variable parseDeclarator(Variable variable) {
    variable.name = parseName();
    if (take("<")) {
      variable.registerCount = parseCount();
      expect(">");
    }
    while (take("[")) {
      variable.bytes *= token == "]" ? 0 : parseCount();
      if (variable.bytes > largestVariable)
        expected("a smaller array");
      expect("]");
    }
    if (take("=")) {
      Operand value = parseOperand();
      variable.initializer = value.kind == Operand::List ? value.parts : std::vector{value};
      variable.bytes =
          std::max<uint64_t>(variable.bytes, variable.initializer.size() * variable.type.bytes());
    }
    return variable;
  }

  void parseDeclaration(std::vector<Variable> &variables) {
    Variable type = parseVariableType();
    do
      variables.push_back(parseDeclarator(type));
    while (take(","));
    expect(";");
  }

  std::vector<Variable> parseParameters() {
    std::vector<Variable> parameters;
    if (!take("(") || take(")"))
      return parameters;
    do
      parameters.push_back(parseDeclarator(parseVariableType()));
    while (take(","));
    expect(")");
    return parameters;
  }

  Statement parseStatement() {
    Statement statement{.line = line};
    if (token == "{" || token == "}") {
      statement.kind = advance() == "{" ? Statement::OpenScope : Statement::CloseScope;
    } else if (token.starts_with('.')) {
      statement.kind = Statement::Declaration;
      parseDeclaration(statement.variables);
    } else {
      if (take("@")) {
        statement.guard.isNegated = take("!");
        statement.guard.name = parseName();
      }
      statement.name = parseName();
      if (take(":"))
        statement.kind = take(".branchtargets") ? Statement::BranchTargets : Statement::Label;
      if (statement.kind != Statement::Label)
        statement.operands = parseOperands(";");
    }
    return statement;
  }

  void parseFunction(Module &module) {
    Function function{.isEntry = advance() == ".entry"};
    function.results = parseParameters();
    function.name = parseName();
    function.parameters = parseParameters();
    while (token.starts_with('.')) {
      if (skipAnnotation())
        continue;
      std::vector<uint32_t> &values = function.directives[std::string(advance())];
      while (atNumber()) {
        values.push_back(parseCount());
        take(",");
      }
    }
    if (take(";"))
      return;
    if (token != "{")
      expected("'{'");
    int depth = 0;
    do {
      if (skipAnnotation() || take(";"))
        continue;
      depth += (token == "{") - (token == "}");
      function.body.push_back(parseStatement());
    } while (depth > 0);
    module.functions.push_back(std::move(function));
  }
};

} // namespace

uint64_t Operand::constant(Type type) const {
  if (kind == Integer || !type.isFloat() || type.count > 1)
    return bits;
  if (kind == Single)
    return type.bits == 32 ? bits : type.format->encode(f32Format.decode(bits));
  return type.format->encode(f64Format.decode(bits));
}

Module parse(std::string_view text) { return Parser(text).parseModule(); }

} // namespace heddle::emulator::syntax
