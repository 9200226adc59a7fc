#pragma once

#include "compiler/analysis/Dependence.h"
#include "compiler/analysis/Facts.h"

namespace heddle::compiler {

/// The share of the points at which all the conditions hold, on the example. Those that depend on
/// data are taken to hold, unless they pick one value of an index.
double estimateDensity(const ValueSet &conditions, const Facts &facts);

/// Where the conditions keep an index between two entries of one table, as `first[g] <= m <
/// first[g + 1]` does, the number of entries. Else 1.
double estimateSegments(const ValueSet &conditions, Value index, const Facts &facts);

/// Whether a value of an equation depends on more than indices and sizes.
bool readsData(Value value);

/// An integer or a condition that is computed from indices and sizes, where the indices have these
/// values. `valueOf` gives the sizes'.
std::optional<int64_t> evaluateAt(Value value, const DenseMap<Value, int64_t> &indices,
                                  function_ref<std::optional<int64_t>(const plan::Expr &)> valueOf);

/// The mean over the index that it depends on of where a reduction's index ends.
double estimateLimit(Value index, const Facts &facts);

} // namespace heddle::compiler
