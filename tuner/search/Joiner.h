#pragma once

#include "compiler/mapping/Configuration.h"
#include "tuner/search/CompileQueue.h"

namespace heddle::tuner {

/// Compiles one launch, under fields that have no number before them.
using CompileLaunch =
    std::function<Binary(std::size_t launch, const compiler::Configuration &fields)>;

/// Builds a program of several launches from pieces, each compiled once and then shared. So a
/// candidate that changes one launch costs the compile of one launch, and joined winners cost none.
Compile joinLaunches(std::size_t launches, CompileLaunch compileLaunch);

} // namespace heddle::tuner
