#pragma once

#include "runtime/plan/Plan.h"

#include <algorithm>
#include <memory>

namespace heddle::tuner {

/// A compiled kernel, ready to load.
struct Binary {
  plan::Plan plan;
  /// A cubin, or PTX for the driver or the emulator to take.
  std::string image;
  /// Every field of its schedules.
  std::string configuration;

  /// In a search, the launches of a program are compiled apart. The program then has these in
  /// place of a plan and an image, and each of them says which launch it is.
  std::vector<std::shared_ptr<const Binary>> pieces;
  int launch = -1;

  bool includes(const std::shared_ptr<const Binary> &other) const {
    return other.get() == this || std::ranges::count(pieces, other) > 0;
  }
};

} // namespace heddle::tuner
