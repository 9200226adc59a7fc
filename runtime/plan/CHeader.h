#pragma once

#include "runtime/plan/Plan.h"

namespace heddle::plan {

/// One C99 header that holds `image` (a cubin, or PTX) and launches it as the plan says, with only
/// the CUDA driver; see docs/ahead-of-time.md. Its names start with `prefix`, by default the
/// kernel's name. `about` becomes a comment, and its "configuration" a macro too.
std::string writeCHeader(const Plan &plan, std::string_view image,
                         const std::map<std::string, std::string> &about = {},
                         std::string_view prefix = {});

} // namespace heddle::plan
