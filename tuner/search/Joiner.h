#pragma once

#include "compiler/mapping/Configuration.h"
#include "tuner/search/CompileQueue.h"

namespace heddle::tuner {

/// Compiles like launches, a binary for each, under fields that have no number before them.
using CompileAlike = std::function<std::vector<Binary>(std::span<const std::size_t> launches,
                                                       const compiler::Configuration &fields)>;

/// Builds a program of several launches from pieces, each compiled once and then shared. So a
/// candidate that changes like launches costs the compile of one, and joined winners cost none.
Compile joinLaunches(const std::vector<std::size_t> &firstAlike, CompileAlike compileAlike);

} // namespace heddle::tuner
