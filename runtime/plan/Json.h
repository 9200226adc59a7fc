#pragma once

#include "runtime/plan/Message.h"

#include <nlohmann/json.hpp>

namespace heddle {

/// Parses a stored file's JSON. Deep nesting is refused first: it would take memory out of all
/// proportion, and printing or copying it would overflow the stack.
template <typename Json>
Json parseShallowJson(std::string_view text) {
  constexpr int maxDepth = 32;
  int depth = 0;
  bool inString = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"')
      inString = !inString;
    else if (inString)
      i += text[i] == '\\';
    else
      depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
    if (depth > maxDepth)
      fail("its JSON is nested more than ", maxDepth, " deep");
  }
  return Json::parse(text);
}

/// The library's message, without the code that it starts with.
inline std::string messageOf(const nlohmann::json::exception &fault) {
  std::string_view message = fault.what();
  return std::string(message.substr(message.find("] ") + 2, 200));
}

} // namespace heddle
