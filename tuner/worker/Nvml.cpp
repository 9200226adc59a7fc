#include "tuner/worker/Nvml.h"

#include "runtime/plan/Message.h"

#include <dlfcn.h>

namespace heddle::tuner {

Nvml::Nvml(const std::string &pciBusId, const std::string &name)
    : library(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (!library)
    fail("reading the GPU's power and energy needs NVML, which comes with the driver: ", dlerror());
  check(call("nvmlInit_v2"), "start");
  check(call("nvmlDeviceGetHandleByPciBusId_v2", pciBusId.c_str(), &device), "find this GPU");
}

void Nvml::check(int status, std::string_view doing) const {
  if (status != 0)
    fail("NVML cannot ", doing, ": ", call<const char *>("nvmlErrorString", status));
}

void *Nvml::find(const char *function) const {
  void *found = dlsym(library, function);
  if (!found)
    fail("the driver's NVML lacks ", function);
  return found;
}

} // namespace heddle::tuner
