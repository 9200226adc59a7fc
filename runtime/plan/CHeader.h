#pragma once

#include "runtime/plan/Plan.h"

namespace heddle::plan {

/// A kernel's code for one architecture. The cubin may be empty.
struct HeaderCode {
  Plan plan;
  std::string cubin, ptx;
};

/// One C99 header that loads the first of `codes` that the GPU takes, a cubin before any PTX, and
/// launches it as its plan says, with only the CUDA driver; see docs/ahead-of-time.md. Its names
/// start with `prefix`, by default the kernel's name. `about` becomes a comment, and its
/// "configuration" a macro too.
std::string writeCHeader(const std::vector<HeaderCode> &codes,
                         const std::map<std::string, std::string> &about = {},
                         std::string_view prefix = {});

} // namespace heddle::plan
