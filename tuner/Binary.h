#pragma once

#include "runtime/plan/Plan.h"

namespace heddle::tuner {

/// A compiled kernel, ready to load.
struct Binary {
  plan::Plan plan;
  /// A cubin, or PTX for the driver or the emulator to take.
  std::string image;
  /// Every field of its schedules.
  std::string configuration;
};

} // namespace heddle::tuner
