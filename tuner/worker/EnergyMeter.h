#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

namespace heddle::tuner {

struct EnergyReading {
  double seconds, joules;
};

/// The counter moves in steps, about 11 a second, so only the moments at which it moves tell the
/// power. Gives nothing unless it moved at least twice.
std::optional<double> wattsOf(std::span<const EnergyReading> readings);

/// A GPU's energy counter, through NVML, which is loaded only here.
class EnergyMeter {
public:
  /// Throws `Error` if the library or the counter is missing.
  explicit EnergyMeter(const std::string &pciBusId,
                       const std::string &library = "libnvidia-ml.so.1");

  /// The whole card's power while `work` runs, which it must for a third of a second or so.
  std::optional<double> wattsDuring(const std::function<void()> &work) const;

private:
  void *device = nullptr;
  int (*readMillijoules)(void *device, unsigned long long *energy) = nullptr;
};

} // namespace heddle::tuner
