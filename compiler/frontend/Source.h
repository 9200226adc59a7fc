#pragma once

#include "compiler/frontend/Program.h"

namespace heddle::frontend {

/// A stretch of a source file. Columns count characters; `offset` and `length` count bytes.
struct Span {
  Position position;
  std::uint32_t offset = 0, length = 0;
};

/// A file's text, and the one place that words its diagnostics.
struct Source {
  std::string_view name, text;

  /// `file:line:column: error: message`, then the line, a caret, and the hint unless it is empty.
  std::string describe(Span at, std::string_view message, std::string_view hint = {}) const;

  [[noreturn]] void refuse(Span at, std::string_view message, std::string_view hint = {}) const;
};

/// `'name'`
std::string quote(std::string_view name);

/// "1 subscript", "2 subscripts"
std::string countOf(std::size_t count, std::string_view noun);

/// "did you mean 'x'?" for the nearest of the names, or nothing if none is near.
std::string suggest(std::string_view misspelled, const std::vector<std::string_view> &names);

} // namespace heddle::frontend
