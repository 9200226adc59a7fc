#pragma once

#include "tuner/Binary.h"
#include "tuner/Measurement.h"
#include "tuner/cache/Keys.h"

#include <functional>

namespace heddle::tuner {

/// A measurer knows a kernel for as long as anyone else holds it.
using Contender = std::shared_ptr<const Binary>;

/// Thrown when a kernel is at fault. The measurer lives on.
struct Rejection {
  Contender culprit;
  Outcome outcome;
  std::string message;
};

/// The cost of one call. `joules` is 0 unless energy was asked for.
struct Cost {
  double seconds = 0, joules = 0;
};

/// Runs kernels for one call's arguments. It throws `Error` if it cannot go on at all.
class Measurer {
public:
  virtual ~Measurer() = default;

  /// Runs a kernel and checks its outputs. The first to pass is what later ones are compared with.
  virtual void check(const Contender &contender) = 0;

  /// Runs each for about `sliceSeconds`, and at least once, one straight after the other.
  virtual std::vector<Cost> time(const std::vector<Contender> &order, double sliceSeconds,
                                 Objective objective) = 0;

  /// Called many times a second during any wait. It may throw, which abandons the kernel in hand.
  std::function<void()> whileWaiting = [] {};
};

} // namespace heddle::tuner
