#pragma once

#include "compiler/frontend/Lexer.h"
#include "compiler/frontend/Syntax.h"

namespace heddle::frontend::syntax {

/// A place in a file's tokens, and the ways of moving on that both parsers share.
class TokenStream {
public:
  explicit TokenStream(const Source &source);

  const Token &peek(std::size_t ahead = 0) const;
  const Token &take();
  bool isAt(std::string_view text) const { return peek().text == text; }
  std::size_t place() const { return next; }
  void goBackTo(std::size_t earlier) { next = earlier; }
  bool accept(std::string_view text);
  void expect(std::string_view text, std::string_view hint = {});
  Name expectName(std::string_view what);

  /// The token after the bracket that closes the `[` or `(` which is `ahead` tokens on.
  const Token &peekPastBrackets(std::size_t ahead) const;

  /// Reads items between commas up to `closer`, which it leaves. The last may have a comma too.
  template <typename ParseItem>
  void parseList(std::string_view closer, ParseItem parseItem) {
    do
      parseItem();
    while (accept(",") && !isAt(closer));
  }

  /// Takes the bracket that ends a list.
  void closeList(std::string_view closer, std::string_view hint = {});

  [[noreturn]] void refuseUnexpected(std::string_view expected, std::string_view hint = {}) const;

  const Source &source;

private:
  std::vector<Token> tokens;
  /// For each opening bracket, where it is closed.
  std::vector<std::size_t> closers;
  std::size_t next = 0;
};

Expression parseExpression(TokenStream &tokens);

/// `i` or `i < size`.
Binder parseBinder(TokenStream &tokens);

} // namespace heddle::frontend::syntax
