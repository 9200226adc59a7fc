#pragma once

#include "tuner/Clock.h"
#include "tuner/Tuning.h"
#include "tuner/measure/Measurer.h"
#include "tuner/search/CompileQueue.h"
#include "tuner/search/Strategy.h"

namespace heddle::tuner {

/// All that a search needs from the compiler, the device and the clock.
struct SearchSetup {
  CaseKey key;
  std::string compilerBuild;
  Space space;
  /// For each launch, the first that is like it. Like launches list the same schedules.
  std::vector<std::size_t> firstAlike;
  CompileQueue &queue;
  /// Called at most once, when the first compiles are under way, and never for a cache hit.
  std::function<Measurer &()> startMeasurer;
  std::function<double()> now = steadySeconds;
  /// When the budget began to run.
  double start = now();
  std::vector<CaseKey> launchKeys;
  /// Whether the launches' results are for other programs too, which they are not if the caller
  /// has pinned fields.
  bool isShared = true;
};

/// A search has three steps:
///   1. The model's first choice is checked and timed, and becomes the baseline.
///   2. Candidates are compiled, checked and screened beside it, in the order of `Strategy`.
///   3. In the last part of the budget the best few are raced on a heated card.
/// Measurements and the best so far go to the cache all along, for a later run to resume from.
TuneResult search(const SearchSetup &setup, Cache &cache, const TuneOptions &options);

} // namespace heddle::tuner
