#include "runtime/driver/Device.h"
#include "runtime/plan/Message.h"

#include <dlfcn.h>

namespace heddle::runtime {
namespace {

/// The first with tensor maps, and with identities for contexts.
constexpr int oldestDriver = 12000;

template <typename Function>
void resolve(void *library, Function &function, std::string_view name) {
  // Its second version, new in CUDA 12.8, differs only in reporting more faults.
  void *symbol = ::dlsym(library, std::string(name).c_str());
  if (!symbol && name == "cuEventElapsedTime_v2")
    symbol = ::dlsym(library, "cuEventElapsedTime");
  if (symbol)
    function = reinterpret_cast<Function>(symbol);
}

} // namespace

Driver loadDriver(const std::string &library) {
  void *handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    fail("no NVIDIA driver was found (", ::dlerror(), "); running on a GPU needs one for CUDA ",
         cudaVersionText(oldestDriver), " or later");

  Driver driver;
#define HEDDLE_QUOTE(name) #name
#define HEDDLE_RESOLVE(name) resolve(handle, driver.name, HEDDLE_QUOTE(name));
  HEDDLE_DRIVER_FUNCTIONS(HEDDLE_RESOLVE)
#undef HEDDLE_RESOLVE
#undef HEDDLE_QUOTE

  int version = 0;
  check(driver, driver.cuDriverGetVersion(&version), "asking for the NVIDIA driver's version");
  if (version < oldestDriver)
    fail("the NVIDIA driver supports CUDA ", cudaVersionText(version), ", and ",
         cudaVersionText(oldestDriver), " or later is needed");
  CUresult started = driver.cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE)
    fail("the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  check(driver, started, "starting the NVIDIA driver");
  return driver;
}

const Driver &nvidiaDriver() {
  static const Driver driver = loadDriver("libcuda.so.1");
  return driver;
}

std::string cudaVersionText(int version) {
  return concat(version / 1000, ".", version % 1000 / 10);
}

void failInDriver(const Driver &driver, CUresult result, std::string_view doing) {
  const char *name = nullptr, *words = nullptr;
  driver.cuGetErrorName(result, &name);
  driver.cuGetErrorString(result, &words);
  fail(doing, " failed: ", words ? words : "unknown fault", " (",
       name ? name : concat("code ", static_cast<int>(result)), ")");
}

} // namespace heddle::runtime
