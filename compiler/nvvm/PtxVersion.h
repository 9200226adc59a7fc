#pragma once

#include "compiler/targets/Target.h"

/// A driver refuses PTX of a later version than its own, so code asks for no more than it needs.
/// Versions are written as 85 for 8.5.
namespace heddle::compiler {

int versionOf(std::string_view ptx);
std::string withVersion(std::string ptx, int version);

/// LLVM keeps to the target's own version, but knows nothing of inline PTX.
int versionFor(std::string_view ptx, const Target &target);

} // namespace heddle::compiler
