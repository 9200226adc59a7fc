#include "tuner/worker/EnergyMeter.h"

#include "runtime/plan/Message.h"
#include "tuner/Clock.h"

#include <thread>
#include <vector>

#include <dlfcn.h>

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

EnergyMeter::EnergyMeter(const std::string &pciBusId, const std::string &library) {
  void *nvml = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!nvml)
    fail("measuring energy needs NVML, which comes with the driver: ", dlerror());
  auto find = [&]<typename Function>(const char *name, Function *&function) {
    function = reinterpret_cast<Function *>(dlsym(nvml, name));
    if (!function)
      fail("measuring energy needs ", name, ", which ", library, " lacks");
  };
  int (*initialize)() = nullptr;
  int (*findDevice)(const char *, void **) = nullptr;
  const char *(*describe)(int) = nullptr;
  find("nvmlInit_v2", initialize);
  find("nvmlDeviceGetHandleByPciBusId_v2", findDevice);
  find("nvmlDeviceGetTotalEnergyConsumption", readMillijoules);
  find("nvmlErrorString", describe);

  auto check = [&](int status) {
    if (status != 0)
      fail("NVML cannot read this GPU's energy counter: ", describe(status));
  };
  unsigned long long energy = 0;
  check(initialize());
  check(findDevice(pciBusId.c_str(), &device));
  check(readMillijoules(device, &energy));
}

std::optional<double> EnergyMeter::wattsDuring(const std::function<void()> &work) const {
  std::vector<EnergyReading> readings;
  {
    std::jthread reader([&](const std::stop_token &stop) {
      for (unsigned long long energy = 0; !stop.stop_requested();) {
        if (readMillijoules(device, &energy) == 0)
          readings.push_back({steadySeconds(), static_cast<double>(energy) / 1e3});
        std::this_thread::sleep_for(std::chrono::microseconds(300));
      }
    });
    work();
  }
  return wattsOf(readings);
}

} // namespace heddle::tuner
