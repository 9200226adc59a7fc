#pragma once

#include "runtime/plan/DType.h"
#include "runtime/plan/Tape.h"

/// Pieces of C99 source. Whatever text these are given, it stays text in what they return.
namespace heddle::plan::c {

std::string stringLiteral(std::string_view text);

/// For the inside of a comment, on one line.
std::string commentText(std::string_view text);

/// For the end of an identifier.
std::string identifier(std::string_view name);

std::string numberLiteral(Number value);

/// The initialiser of an array of `uint64_t` that holds these bytes and then a zero.
std::string wordList(std::string_view bytes);

/// The statements of one block, which may use expressions.
///
/// All expressions are computed at its top, from the array `in`; then come the lines. If one does
/// not fit 128 bits, the block runs `onOverflow` instead.
class Block {
public:
  explicit Block(std::vector<std::string> inputs) : tape(std::move(inputs)) {}

  /// A C expression of type `heddle2_wide`.
  std::string valueOf(const Expr &expr) { return nameOf(tape.add(expr)); }

  void add(std::string line) { lines.push_back(std::move(line)); }

  std::string print(std::string_view onOverflow) const;

private:
  std::string nameOf(Tape::Slot slot) const;

  Tape tape;
  std::vector<std::string> lines;
};

/// The types and functions that every header uses. They carry a version in their names, so that
/// headers from different releases can meet in one file.
std::string_view supportCode();

} // namespace heddle::plan::c
