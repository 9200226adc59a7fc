#include "compiler/frontend/Lexer.h"

#include "compiler/frontend/Limits.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <charconv>

namespace heddle::frontend {
namespace {

constexpr std::string_view byteOrderMark = "\ufeff";
constexpr std::string_view spaces[] = {" ",      "\t",     "\f",     "\v",
                                       "\u00a0", "\u2007", "\u202f", byteOrderMark};
constexpr std::string_view keywords[] = {"if",  "then",  "else", "and",  "or",
                                         "not", "where", "inf",  "true", "false"};
/// Longer ones first.
constexpr std::string_view symbols[] = {
    "->", "??", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "(", ")", "[", "]", "{", "}",
    ",",  ";",  ":",  "=",  "<",  ">",  "+",  "-",  "*",  "/",  "%", "&", "|", "^", "~"};

/// What people bring from other languages and from typeset text.
constexpr std::pair<std::string_view, std::string_view> foreignSymbols[] = {
    {"&&", "write 'and'"},
    {"||", "write 'or'"},
    {"!", "write 'not'"},
    {"?", "write 'if c then a else b', or '?\?' after a read"},
    {"@", "a matrix product is written 'sum[k](A[m, k] * B[k, n])'"},
    {"+=", "each tensor has one equation; add terms up with 'sum[k](...)'"},
    {"/*", "a comment starts with '#'"},
    {"\\", "a line break needs no mark"},
    {"'", "a file's name stands in straight double quotes"},
    {"\u201c", "a file's name stands in straight double quotes"},
    {"\u2212", "write '-'"},
    {"\u2013", "write '-'"},
    {"\u00d7", "write '*'"},
    {"\u00b7", "write '*'"},
    {"\u2264", "write '<='"},
    {"\u2265", "write '>='"},
    {"\u2260", "write '!='"},
    {"\u2192", "write '->'"},
};

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool isNameCharacter(char c) { return isLetter(c) || isDigit(c) || c == '_'; }
bool isContinuation(char c) { return (c & 0xc0) == 0x80; }

int digitValue(char c) {
  constexpr int noDigit = 99;
  return isDigit(c) ? c - '0' : isLetter(c) ? (c | 0x20) - 'a' + 10 : noDigit;
}

int radixOf(std::string_view number) {
  char mark = number.size() > 1 && number[0] == '0' ? char(number[1] | 0x20) : '\0';
  return mark == 'x' ? 16 : mark == 'o' ? 8 : mark == 'b' ? 2 : 10;
}

class Lexer {
public:
  explicit Lexer(const Source &source) : source(source), rest(source.text) {}

  std::vector<Token> run() {
    if (rest.size() > limits::fileBytes)
      source.refuse(here(0), concat("the file has ", rest.size(), " bytes; the limit is 1 MiB"));
    if (rest.starts_with("\xff\xfe") || rest.starts_with("\xfe\xff"))
      source.refuse(here(0), "the file is in UTF-16", "save it as UTF-8");

    std::vector<Token> tokens;
    Span end = here(0);
    for (skipSpace(); !rest.empty(); skipSpace()) {
      tokens.push_back(next());
      advance(tokens.back().text.size());
      end = here(0);
    }
    tokens.push_back({Token::Kind::End, "", end});
    return tokens;
  }

private:
  Span here(std::size_t length) const {
    return {position, std::uint32_t(source.text.size() - rest.size()), std::uint32_t(length),
            &source};
  }

  Token token(Token::Kind kind, std::size_t length) const {
    return {kind, rest.substr(0, length), here(length)};
  }

  void advance(std::size_t length) {
    if (!rest.starts_with(byteOrderMark))
      position.column += length - std::ranges::count_if(rest.substr(0, length), isContinuation);
    rest.remove_prefix(length);
  }

  /// The length of the first choice that the text goes on with, or 0.
  std::size_t match(std::span<const std::string_view> choices) const {
    for (std::string_view choice : choices)
      if (rest.front() == choice.front() && rest.starts_with(choice))
        return choice.size();
    return 0;
  }

  void skipSpace() {
    while (!rest.empty()) {
      if (rest.front() == '\n' || rest.front() == '\r') {
        advance(rest.starts_with("\r\n") ? 2 : 1);
        position = {position.line + 1, 1, source.number};
      } else if (rest.front() == '#') {
        advance(std::min(rest.find_first_of("\r\n"), rest.size()));
      } else if (std::size_t length = match(spaces)) {
        advance(length);
      } else {
        return;
      }
    }
  }

  Token next() const {
    if (isDigit(rest[0]) || (rest[0] == '.' && rest.size() > 1 && isDigit(rest[1])))
      return number();
    if (isNameCharacter(rest[0])) {
      Token name =
          token(Token::Kind::Name, std::ranges::find_if_not(rest, isNameCharacter) - rest.begin());
      if (std::ranges::count(keywords, name.text) > 0)
        name.kind = Token::Kind::Keyword;
      return name;
    }
    if (rest[0] == '"')
      return string();
    std::size_t length = match(symbols);
    for (auto [symbol, hint] : foreignSymbols)
      if (symbol.size() > length && rest[0] == symbol[0] && rest.starts_with(symbol))
        source.refuse(here(symbol.size()), quote(symbol) + " is not part of the language", hint);
    if (length > 0)
      return token(Token::Kind::Symbol, length);
    if (rest[0] > ' ' && rest[0] <= '~')
      source.refuse(here(1), "unexpected character " + quote(rest.substr(0, 1)));
    source.refuse(here(1), concat("unexpected byte 0x", std::hex, rest[0] & 0xff),
                  "outside comments a program is written in ASCII");
  }

  Token string() const {
    auto ends = [](unsigned char c) { return c == '"' || c < ' '; };
    std::size_t end = std::ranges::find_if(rest.substr(1), ends) - rest.begin();
    if (end == rest.size() || rest[end] != '"')
      source.refuse(here(1), "this quotation mark is not closed on its line");
    return token(Token::Kind::String, end + 1);
  }

  Token number() const {
    int radix = radixOf(rest);
    auto continuesAt = [&](std::size_t i) {
      bool isSign = rest[i] == '+' || rest[i] == '-';
      return isNameCharacter(rest[i]) || rest[i] == '.' ||
             (isSign && radix == 10 && (rest[i - 1] | 0x20) == 'e');
    };
    std::size_t length = 1;
    while (length < rest.size() && continuesAt(length))
      ++length;
    Token result = token(Token::Kind::Number, length);

    std::string digits;
    for (std::size_t i = radix == 10 ? 0 : 2; i < length; ++i) {
      bool separates = rest[i] == '_' && i + 1 < length && digitValue(rest[i + 1]) < radix &&
                       (radix != 10 || isDigit(rest[i - 1]));
      if (!separates)
        digits += rest[i];
    }
    bool isReal = radix == 10 && digits.find_first_of(".eE") != std::string::npos;
    result.value = isReal ? Literal(real(result, digits)) : integer(result, digits, radix);
    return result;
  }

  [[noreturn]] void refuseNumber(const Token &number) const {
    source.refuse(number.span, quote(number.text) + " is not a number",
                  "numbers look like 2, 2., .5, 1e-5 or 0xff, and take no suffix");
  }

  double real(const Token &number, std::string_view digits) const {
    double value = 0;
    auto [end, fault] = std::from_chars(digits.begin(), digits.end(), value);
    if (end != digits.end())
      refuseNumber(number);
    if (fault != std::errc())
      source.refuse(number.span, quote(number.text) + " is outside the range of f64");
    return value;
  }

  Wide integer(const Token &number, std::string_view digits, int radix) const {
    Wide value = 0;
    if (digits.empty())
      refuseNumber(number);
    for (char digit : digits) {
      if (digitValue(digit) >= radix)
        refuseNumber(number);
      if (__builtin_mul_overflow(value, radix, &value) ||
          __builtin_add_overflow(value, digitValue(digit), &value))
        source.refuse(number.span, "this integer is too big", "write a real number, such as 1e40");
    }
    if (radix == 10 && digits.front() == '0' && value != 0)
      source.refuse(number.span, "an integer may not start with 0", "octal is written '0o17'");
    return value;
  }

  const Source &source;
  std::string_view rest;
  Position position{1, 1, source.number};
};

} // namespace

std::vector<Token> tokenize(const Source &source) { return Lexer(source).run(); }

} // namespace heddle::frontend
