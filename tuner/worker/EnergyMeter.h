#pragma once

#include "tuner/worker/Nvml.h"

#include <functional>
#include <optional>
#include <span>

namespace heddle::tuner {

struct EnergyReading {
  double seconds, joules;
};

/// The counter moves in steps, about 11 a second, so only the moments at which it moves tell the
/// power. Gives nothing unless it moved at least twice.
std::optional<double> wattsOf(std::span<const EnergyReading> readings);

/// A GPU's energy counter.
class EnergyMeter {
public:
  /// Throws `Error` if the library or the counter is missing.
  explicit EnergyMeter(const std::string &pciBusId,
                       const std::string &library = Nvml::defaultLibrary);

  /// The whole card's power while `work` runs, which it must for a third of a second or so.
  std::optional<double> wattsDuring(const std::function<void()> &work) const;

private:
  int read(unsigned long long &millijoules) const;

  Nvml nvml;
};

} // namespace heddle::tuner
