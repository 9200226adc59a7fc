#pragma once

#include "compiler/assembler/Assembler.h"
#include "compiler/targets/Target.h"
#include "heddle/heddle.h"
#include "runtime/driver/Device.h"

namespace heddle::api {

/// The emulator's for `Device::emulator`, else NVIDIA's. Exported for the tests, which need
/// streams and graphs of the library's own emulator.
HEDDLE_API const runtime::Driver &driverOf(Device device);

/// Where code is to run, as the compiler and the cache need to know it.
struct Platform {
  compiler::Target target;
  /// The GPU's name. Empty if tuning results from any card of the architecture will do.
  std::string card;
  /// What to assemble for, or empty if the device wants PTX.
  std::string cubinArch;
  /// The newest CUDA release whose cubins it loads, such as 13.
  int cudaRelease = 0;

  /// None if the device is to be given PTX.
  std::optional<compiler::Assembler> findAssembler() const;

  /// With the rates that `heddle probe` left in the cache. `options.arch` may be empty, or older
  /// than the device's. Throws `Error` if the device cannot run it.
  static Platform on(const runtime::Device &device, const Options &options);

  /// For work that runs nothing: the device that a run would take if there is one that can run
  /// `options.arch`, and else a typical card.
  static Platform assumed(const Options &options);
};

} // namespace heddle::api
