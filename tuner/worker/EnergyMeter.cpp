#include "tuner/worker/EnergyMeter.h"

#include "tuner/Clock.h"

#include <thread>
#include <vector>

namespace heddle::tuner {

std::optional<double> wattsOf(std::span<const EnergyReading> readings) {
  std::vector<EnergyReading> steps;
  for (std::size_t i = 1; i < readings.size(); ++i)
    if (readings[i].joules > readings[i - 1].joules)
      steps.push_back(readings[i]);
  if (steps.size() < 2)
    return std::nullopt;
  return (steps.back().joules - steps[0].joules) / (steps.back().seconds - steps[0].seconds);
}

EnergyMeter::EnergyMeter(const std::string &pciBusId, const std::string &library)
    : nvml(pciBusId, library) {
  unsigned long long energy = 0;
  nvml.check(read(energy), "read this GPU's energy counter");
}

int EnergyMeter::read(unsigned long long &millijoules) const {
  return nvml.ask("nvmlDeviceGetTotalEnergyConsumption", &millijoules);
}

std::optional<double> EnergyMeter::wattsDuring(const std::function<void()> &work) const {
  std::vector<EnergyReading> readings;
  {
    std::jthread reader([&](const std::stop_token &stop) {
      for (unsigned long long energy = 0; !stop.stop_requested();) {
        if (read(energy) == 0)
          readings.push_back({steadySeconds(), static_cast<double>(energy) / 1e3});
        std::this_thread::sleep_for(std::chrono::microseconds(300));
      }
    });
    work();
  }
  return wattsOf(readings);
}

} // namespace heddle::tuner
