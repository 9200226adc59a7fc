#pragma once

#include "api/jit/Dispatcher.h"
#include "tuner/Tuner.h"

namespace heddle::api {

tuner::Objective toTuner(Objective objective);

tuner::Call tunerCallFor(const compiler::Request &request, const runtime::Call &call,
                         const runtime::Device &device, const Platform &platform);

/// Tunes for a call whose inputs are all given, and makes later calls use the winner.
/// `jobs` threads compile; 0 means one on each core.
tuner::TuneResult search(Dispatcher &kernel, Binding &binding, const TuneOptions &options,
                         int jobs = 0);

} // namespace heddle::api
