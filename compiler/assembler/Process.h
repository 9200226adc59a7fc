#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace heddle::compiler {

struct ProcessResult {
  /// Standard output and standard error, together.
  std::string output;
  /// How it went wrong, as in "exited with status 1", or empty.
  std::string failure;
  bool timedOut = false;
};

/// Runs a program, with no shell, and waits for it. Throws `Error` if it cannot be started.
ProcessResult runProcess(std::vector<std::string> command,
                         std::optional<std::chrono::duration<double>> timeout);

} // namespace heddle::compiler
