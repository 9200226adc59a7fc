#pragma once

#include "compiler/Compiler.h"
#include "compiler/Facts.h"
#include "compiler/Schedule.h"

namespace heddle::compiler {

/// What the passes share while they make one variant.
struct Context {
  Target target;
  Options options;
  Facts facts;
  Configuration configuration;
  /// Tells this variant's entries from those of the others.
  std::string entrySuffix;

  /// What the passes leave besides the IR.
  std::vector<LaunchReport> reports;
  plan::Variant variant;
};

} // namespace heddle::compiler
