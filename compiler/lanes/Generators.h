#pragma once

#include "compiler/mapping/Mapping.h"

/// Each writes a launch of that name, as the program of one thread, in front of the mapped work.
namespace heddle::compiler {

void generate(const ScatterMapping &mapping, const Schedule &schedule, Context &context,
              StringRef name);
void generate(const SortMapping &mapping, const Schedule &schedule, Context &context,
              StringRef name);
void generate(const StepwiseMapping &mapping, const Schedule &schedule, Context &context,
              StringRef name);
void generate(const WavefrontMapping &mapping, const Schedule &schedule, Context &context,
              StringRef name);

} // namespace heddle::compiler
