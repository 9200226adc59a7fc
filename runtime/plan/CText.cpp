#include "runtime/plan/CText.h"

#include "runtime/plan/Message.h"

#include <cmath>

namespace heddle::plan::c {
namespace {

bool isPrintable(unsigned char c) { return c >= ' ' && c <= '~'; }

std::string_view patternOf(Operation operation) {
  switch (operation) {
  case Operation::Add:
    return "heddle2_add(A, B, &overflow)";
  case Operation::Multiply:
    return "heddle2_multiply(A, B, &overflow)";
  case Operation::FloorDiv:
    return "heddle2_floor_div(A, B, &overflow)";
  case Operation::Mod:
    return "heddle2_mod(A, B)";
  case Operation::Min:
    return "A < B ? A : B";
  case Operation::Max:
    return "A < B ? B : A";
  case Operation::Select:
    return "A != 0 ? B : C";
  case Operation::BitWidth:
    return "heddle2_bit_width(A)";
  case Operation::IsNonNegative:
    return "A >= 0";
  case Operation::IsZero:
    return "A == 0";
  case Operation::Variable:
    break;
  }
  return "A";
}

} // namespace

std::string stringLiteral(std::string_view text) {
  // C99 promises literals of 4095 characters.
  constexpr std::size_t longest = 4000;
  std::string literal = "\"";
  for (unsigned char c : text.substr(0, longest)) {
    if (c == '\n')
      literal += "\\n";
    else if (!isPrintable(c))
      literal += concat('\\', c >> 6, c >> 3 & 7, c & 7);
    else // Two question marks could start a trigraph.
      literal += concat(c == '"' || c == '\\' || c == '?' ? "\\" : "", c);
  }
  return literal + '"';
}

std::string commentText(std::string_view text) {
  std::string safe;
  for (unsigned char c : text) {
    char last = safe.empty() ? ' ' : safe.back();
    if ((last == '*' && c == '/') || (last == '/' && c == '*') || (last == '?' && c == '?'))
      safe += ' ';
    safe += isPrintable(c) && c != '\\' ? static_cast<char>(c) : ' ';
  }
  return safe;
}

std::string identifier(std::string_view name) {
  std::string safe;
  for (unsigned char c : name) {
    bool isPlain = c == '_' || (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z');
    safe += isPlain ? concat(c) : concat("_x", std::hex, static_cast<int>(c));
  }
  return safe;
}

std::string numberLiteral(Number value) {
  if (const auto *integer = std::get_if<std::int64_t>(&value))
    return *integer == INT64_MIN ? "INT64_MIN" : concat(*integer);
  double real = std::get<double>(value);
  if (std::isnan(real))
    return "__builtin_nan(\"\")";
  return std::isinf(real) ? concat(real < 0 ? "-" : "", "__builtin_inf()")
                          : concat(std::hexfloat, real);
}

std::string wordList(std::string_view bytes) {
  std::ostringstream text;
  text << std::hex;
  for (std::size_t at = 0; at <= bytes.size(); at += 8) {
    std::uint64_t word = 0;
    bytes.copy(reinterpret_cast<char *>(&word), sizeof word, at);
    text << (at % 40 == 0 ? "\n" : "") << "0x" << word << ',';
  }
  return "{" + text.str() + "\n}";
}

std::string Block::nameOf(Tape::Slot slot) const {
  if (slot < tape.inputs().size())
    return concat("in[", slot, "]");
  for (auto [constantSlot, value] : tape.constants())
    if (constantSlot == slot)
      return value == static_cast<std::int64_t>(value)
                 ? "(heddle2_wide)" + numberLiteral(static_cast<std::int64_t>(value))
                 : concat("heddle2_join(", numberLiteral(static_cast<std::int64_t>(value >> 64)),
                          ", ", static_cast<std::uint64_t>(value), "u)");
  return concat("v", slot);
}

std::string Block::print(std::string_view onOverflow) const {
  std::string text = "  {\n";
  if (!tape.steps().empty())
    text += "    int overflow = 0;\n";
  for (const Tape::Step &step : tape.steps()) {
    text += "    const heddle2_wide " + nameOf(step.result) + " = ";
    for (char c : patternOf(step.operation))
      text += c >= 'A' && c <= 'C' ? nameOf(step.operands[c - 'A']) : concat(c);
    text += ";\n";
  }
  if (!tape.steps().empty())
    text += concat("    if (overflow) ", onOverflow, "\n");
  for (const std::string &line : lines)
    text += "    " + line + "\n";
  return text + "  }\n";
}

} // namespace heddle::plan::c
