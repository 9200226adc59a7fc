#include "compiler/frontend/TokenStream.h"

#include "runtime/plan/Message.h"

namespace heddle::frontend::syntax {

TokenStream::TokenStream(const Source &source)
    : source(source), tokens(tokenize(source)), closers(tokens.size(), tokens.size()) {
  for (auto [opener, closer] : {std::pair("[", "]"), std::pair("(", ")")}) {
    std::vector<std::size_t> open;
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      if (tokens[i].text == opener) {
        open.push_back(i);
      } else if (tokens[i].text == closer && !open.empty()) {
        closers[open.back()] = i;
        open.pop_back();
      }
    }
  }
}

const Token &TokenStream::peek(std::size_t ahead) const {
  return tokens[std::min(next + ahead, tokens.size() - 1)];
}

const Token &TokenStream::peekPastBrackets(std::size_t ahead) const {
  return peek(closers[next + ahead] + 1 - next);
}

const Token &TokenStream::take() {
  const Token &token = peek();
  ++next;
  return token;
}

bool TokenStream::accept(std::string_view text) {
  if (!isAt(text))
    return false;
  ++next;
  return true;
}

void TokenStream::expect(std::string_view text, std::string_view hint) {
  if (!accept(text))
    refuseUnexpected(quote(text), hint);
}

void TokenStream::closeList(std::string_view closer, std::string_view hint) {
  if (!accept(closer))
    refuseUnexpected("',' or " + quote(closer), hint);
}

Name TokenStream::expectName(std::string_view what) {
  if (peek().kind != Token::Kind::Name)
    refuseUnexpected(what, peek().kind == Token::Kind::Keyword
                               ? quote(peek().text) + " is a keyword, and cannot be a name"
                               : "");
  const Token &token = take();
  return {token.text, token.span};
}

void TokenStream::refuseUnexpected(std::string_view expected, std::string_view hint) const {
  const Token &found = peek();
  source.refuse(found.span,
                concat("expected ", expected, ", found ",
                       found.kind == Token::Kind::End ? "the end of the file" : quote(found.text)),
                hint);
}

} // namespace heddle::frontend::syntax
