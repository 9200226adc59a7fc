#pragma once

#include "runtime/plan/Plan.h"

/// A plan as JSON, described in docs/formats.md. Link `HeddleManifest`.
namespace heddle::plan {

constexpr int manifestVersion = 2;

/// `about` is for people, such as the configuration and the compiler's version.
std::string writeManifest(const Plan &plan, const std::map<std::string, std::string> &about = {});

/// Reads this version and all earlier ones. Throws `Error` on a later one, or on damage.
Plan readManifest(std::string_view json);

} // namespace heddle::plan
