#pragma once

#include "tuner/cache/Cache.h"

/// Which stored fields a program's launches may take: only those that were measured for them.
namespace heddle::tuner {

struct Recalled {
  /// With the fields that the caller pinned.
  std::string configuration;
  /// "tuned" if a launch has fields from the program's own result, else "shared" from an equal
  /// launch of any program.
  std::string_view origin;
};

/// The best legal configuration that is known, if any. `own` is the result of the program's case.
std::optional<Recalled> recall(const compiler::PlannedProgram &program,
                               const compiler::Request &request, std::string_view card,
                               const std::optional<Tuned> &own, Cache &cache);

} // namespace heddle::tuner
