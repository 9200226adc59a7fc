#pragma once

#include "compiler/Facts.h"
#include "compiler/analysis/Dependence.h"

namespace heddle::compiler {

/// About the share of its indices' values for which a condition holds, on the example. Parts of it
/// that depend on data count as true, as does a null condition.
double estimateDensity(Value condition, const Facts &facts);

} // namespace heddle::compiler
