#pragma once

#include "compiler/mapping/Scatter.h"
#include "compiler/mapping/Sort.h"
#include "compiler/mapping/Steps.h"
#include "compiler/mapping/Tiling.h"
#include "compiler/mapping/Wavefront.h"

namespace heddle::compiler {

/// How a launch lies on the GPU under one schedule: all that a generator is told.
using Mapping =
    std::variant<Tiling, ScatterMapping, SortMapping, StepwiseMapping, WavefrontMapping>;

/// For people, a line for each decision.
void print(const Mapping &mapping, llvm::raw_ostream &out);

} // namespace heddle::compiler
