#pragma once

#include "compiler/frontend/Program.h"

namespace heddle::frontend {

struct Source;

/// A stretch of a source file. Columns count characters; `offset` and `length` count bytes.
struct Span {
  Position position;
  std::uint32_t offset = 0, length = 0;
  const Source *source = nullptr;
};

/// A file's text, and the one place that words diagnostics. A span may be of any file.
struct Source {
  std::string_view name, text;
  /// Among the files of a program.
  int number = 0;

  /// `file:line:column: error: message`, then the line, a caret, and the hint unless it is empty.
  std::string describe(Span at, std::string_view message, std::string_view hint = {}) const;

  [[noreturn]] void refuse(Span at, std::string_view message, std::string_view hint = {}) const;
};

/// A further line for a diagnostic: a line break, and `file:line:column: note: message`.
std::string noteAt(Span at, std::string_view message);

/// `'name'`
std::string quote(std::string_view name);

/// "1 subscript", "2 subscripts"
std::string countOf(std::size_t count, std::string_view noun);

/// "did you mean 'x'?" for the nearest of the names, or nothing if none is near.
std::string suggest(std::string_view misspelled, const std::vector<std::string_view> &names);

} // namespace heddle::frontend
