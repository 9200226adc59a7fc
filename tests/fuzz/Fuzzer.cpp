// libFuzzer's entry points: heddle-fuzz --READER CORPUS [OPTION...]

#include "heddle/error.h"
#include "runtime/io/Files.h"
#include "runtime/plan/Message.h"
#include "tests/fuzz/Readers.h"

#include <cstdio>
#include <filesystem>

static heddle::fuzz::Reader chosen;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int *count, char ***arguments) {
  std::string names;
  for (const heddle::fuzz::Reader &reader : heddle::fuzz::readers()) {
    names += " --" + reader.name;
    if (*count > 2 && (*arguments)[1] == "--" + reader.name)
      chosen = reader;
  }
  if (!chosen.read) {
    std::fprintf(stderr, "usage: heddle-fuzz READER CORPUS, with one of%s\n", names.c_str());
    std::exit(2);
  }
  // A file in place of the corpus is an input to run again.
  if (std::string corpus = (*arguments)[2]; !std::filesystem::exists(corpus)) {
    std::filesystem::create_directories(corpus);
    int number = 0;
    for (const std::string &seed : chosen.seeds())
      heddle::runtime::writeFile(heddle::concat(corpus, "/seed-", ++number), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, std::size_t size) {
  try {
    chosen.read({data, size});
  } catch (const heddle::Error &) { // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
