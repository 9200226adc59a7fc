#pragma once

#include "heddle/error.h"

#include <gtest/gtest.h>

namespace heddle {

/// Whether `action` throws an `Error` whose message holds `words`.
template <typename Action>
testing::AssertionResult refuses(Action action, std::string_view words) {
  try {
    action();
  } catch (const Error &fault) {
    if (std::string_view(fault.what()).find(words) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "'" << words << "' is not in: " << fault.what();
  }
  return testing::AssertionFailure() << "nothing was refused, where '" << words << "' was due";
}

} // namespace heddle

#define EXPECT_REFUSED(statement, words) EXPECT_TRUE(heddle::refuses([&] { statement; }, words))
