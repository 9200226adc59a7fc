// What the fuzzer does at length, briefly and without libFuzzer.

#include "tests/fuzz/Readers.h"

#include "heddle/error.h"

#include <gtest/gtest.h>

namespace heddle::fuzz {
namespace {

constexpr std::size_t placesInASeed = 40;

bool accepts(const Reader &reader, std::string_view input) {
  try {
    reader.read(input);
    return true;
  } catch (const Error &error) {
    EXPECT_STRNE(error.what(), "");
    return false;
  }
}

TEST(Readers, CutOrChangedInputIsReadOrRefused) {
  for (const Reader &reader : readers()) {
    SCOPED_TRACE(reader.name);
    int refusals = 0;
    for (const std::string &seed : reader.seeds()) {
      EXPECT_TRUE(accepts(reader, seed)) << seed;
      for (std::size_t at = 0; at < seed.size(); at += seed.size() / placesInASeed + 1) {
        refusals += !accepts(reader, seed.substr(0, at));
        for (std::string_view other : {"\xff", "-", "99999999999999999999"})
          refusals += !accepts(reader, std::string(seed).replace(at, 1, other));
      }
    }
    EXPECT_GT(refusals, 0);
  }
}

} // namespace
} // namespace heddle::fuzz
