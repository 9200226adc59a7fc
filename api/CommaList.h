#pragma once

#include <functional>
#include <string>

namespace heddle::api {

/// Such as "A, B, C", for messages.
template <typename Range, typename NameOf = std::identity>
std::string commaList(Range &&items, NameOf nameOf = {}) {
  std::string list;
  for (const auto &item : items)
    list += (list.empty() ? "" : ", ") + std::invoke(nameOf, item);
  return list;
}

} // namespace heddle::api
