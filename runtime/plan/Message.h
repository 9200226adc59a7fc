#pragma once

#include "heddle/error.h"

#include <sstream>
#include <string>

namespace heddle {

/// The parts, printed one after another.
template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn]] void fail(const Parts &...parts) {
  throw Error(concat(parts...));
}

} // namespace heddle
