#pragma once

#include <string>

namespace heddle::tool {

struct Outcome {
  /// For standard output.
  std::string output;
  /// For standard error. If there is one, the exit status is 1.
  std::string failure;
};

/// Reads the command line and does what it says. Throws `UsageError` and `Error`.
Outcome execute(int argc, const char *const *argv);

} // namespace heddle::tool
