#pragma once

#include "runtime/driver/Driver.h"

#include <string>
#include <vector>

namespace heddle::runtime {

/// A driver that runs nothing. It has 10 SMs, each of which holds 2 blocks, and 7 clusters fit.
const Driver &recordingDriver();

/// What this thread has asked of it.
struct Recording {
  /// Each launch, as a line of text. An entry's name ends in a letter for each of its arguments:
  /// `i` and `l` for 32 and 64 bits, `f` and `d` for reals, and `m` for a tensor map.
  std::vector<std::string> launches;
  int encodedMaps = 0;
  /// While this is set a launch only counts, and does not allocate.
  bool isQuiet = false;
  int quietLaunches = 0;
  /// The device that it claims to be.
  int major = 9;
  /// If not 0, the context is a green one.
  int smsOfContext = 0;
  /// Of the L2, at most 30,000 bytes can be set aside. A window has at most 60,000.
  std::size_t persistingBytes = 1000;
  int l2Resets = 0;
};

Recording &recording();

} // namespace heddle::runtime
