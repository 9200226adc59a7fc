#pragma once

#include "compiler/analysis/Dependence.h"
#include "compiler/analysis/Facts.h"

namespace heddle::compiler {

/// The share of the points at which all the conditions hold, on the example. Those that depend on
/// data are taken to hold, unless they pick one value of an index.
double estimateDensity(const ValueSet &conditions, const Facts &facts);

/// Whether a value of an equation depends on more than indices and sizes.
bool readsData(Value value);

} // namespace heddle::compiler
