#pragma once

#include "api/jit/Dispatcher.h"
#include "tuner/Tuning.h"

namespace heddle::api {

tuner::Objective toTuner(Objective objective);

/// Tunes for a call whose inputs are all given, and makes later calls use the winner.
/// `jobs` threads compile; 0 means one on each core.
tuner::TuneResult search(Dispatcher &kernel, Binding &binding, const TuneOptions &options,
                         int jobs = 0);

} // namespace heddle::api
