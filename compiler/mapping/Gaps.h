#pragma once

#include "compiler/mapping/Mapper.h"

/// Why a launch is expected to take longer than its useful operations and bytes need.
namespace heddle::compiler {

/// The least time that any schedule of any form could take.
double leastSecondsOf(MappedLaunch &launch);

struct Gap {
  Operation *at;
  std::string kind, message;
  /// 0 if only the data could tell.
  double seconds = 0;
};

/// For a schedule that is expected to take `seconds`, with that many blocks and threads in each.
std::vector<Gap> findGaps(MappedLaunch &launch, const Schedule &schedule, double seconds,
                          double blocks, int threads);

/// A cause at a place in the source.
Cause causeAt(Location location, std::string kind, std::string message, double seconds);

} // namespace heddle::compiler
