#pragma once

#include "tuner/Tuning.h"
#include "tuner/search/Strategy.h"

/// An exhaustive search, written down so that a strategy can be judged on it without a GPU.
///
///     heddle-recording 1
///     about matmul M=4096 N=4096 K=4096 on NVIDIA H100 80GB HBM3
///     0 180.2 1 tile=128x256x64 stages=4
///     0 184.9 - tile=256x128x64 stages=4
///
/// A line has the launch, its predicted microseconds, the whole program's time over the default's
/// (`-` for a failure) and the schedule. A launch's default comes first.
namespace heddle::tuner {

struct Recording {
  std::string about;
  Space space;
  std::vector<std::vector<std::optional<double>>> relatives;
};

Recording parseRecording(std::string_view text);

/// These two give the speed found in `trials` measurements, as a part of the best there is.
/// The strategy has `width` trials under way at once, as it has when it compiles on many cores.
double replayStrategy(const Recording &recording, std::size_t trials, std::size_t width);
/// The geometric mean over many seeded orders. It too knows the default from the start.
double replayRandom(const Recording &recording, std::size_t trials);

} // namespace heddle::tuner
