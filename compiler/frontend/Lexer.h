#pragma once

#include "compiler/frontend/Literal.h"
#include "compiler/frontend/Source.h"

namespace heddle::frontend {

struct Token {
  enum class Kind : std::uint8_t { Name, Keyword, Number, String, Symbol, End };

  Kind kind;
  std::string_view text;
  Span span;
  /// Of a number.
  Literal value;
};

/// The tokens of a file, the last of which is `End`. `def`, `kernel`, `import` and `sparse` come as
/// names, since they are keywords only where no name could stand.
std::vector<Token> tokenize(const Source &source);

} // namespace heddle::frontend
