#pragma once

#include "heddle/error.h"

#include <gtest/gtest.h>

#include <filesystem>

namespace heddle::tuner {

/// A folder that goes when this does.
struct Scratch {
  Scratch() { EXPECT_NE(mkdtemp(path.data()), nullptr); }
  Scratch(const Scratch &) = delete;
  ~Scratch() { std::filesystem::remove_all(path); }
  std::string operator/(const std::string &name) const { return path + "/" + name; }

  std::string path = testing::TempDir() + "heddle-XXXXXX";
};

inline testing::AssertionResult has(const std::string &text, const std::string &part) {
  return testing::AssertionResult(text.find(part) != std::string::npos)
         << "looked for `" << part << "` in: " << text.substr(0, 2000);
}

std::string errorOf(const auto &action) {
  try {
    action();
  } catch (const Error &error) {
    return error.what();
  }
  return "no error";
}

} // namespace heddle::tuner
