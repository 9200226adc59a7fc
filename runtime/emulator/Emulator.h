#pragma once

#include "runtime/driver/Driver.h"

#include <cstdint>

namespace heddle::runtime {

/// The device that the emulator pretends to be, and how it orders what a GPU leaves unordered.
struct EmulatorSettings {
  /// Picks the order of warps. Asynchronous copies land as late as is legal when `seed % 3` is 0,
  /// at once when it is 1, and at random when it is 2.
  uint64_t seed = 0;
  /// Few, so that a small problem makes several waves.
  int smCount = 4;
  /// Major times ten plus minor: 80, 86, 87, 89 or 90.
  int computeCapability = 90;
  /// The most shared memory that a block can opt in to; 0 for that of the real device.
  int sharedBytesPerBlock = 0;
  /// Whether races, missing proxy fences and reads of unwritten shared memory are faults.
  bool checksSharedMemory = true;
  /// A launch that runs more warp instructions than this is stopped as an endless loop.
  uint64_t instructionLimit = uint64_t{1} << 32;
};

/// A driver with one device, which interprets PTX on the CPU. Safe to call from many threads.
///
/// Device addresses are host addresses. A kernel may touch exactly the bytes that `cuMemAlloc`
/// gave and those passed to `cuMemHostRegister`, whose ranges may overlap. `cuModuleLoadDataEx`
/// takes PTX text. Work is done by the time its call returns, so a kernel's fault is the result of
/// `cuLaunchKernelEx` or `cuGraphLaunch`. After any failure `cuGetErrorString`, called from the
/// same thread, describes it in full, and the device stays usable.
const Driver &emulatorDriver();

EmulatorSettings emulatorSettings();

/// Applies to all later calls in the process. Throws `Error` if no such device can be emulated.
void setEmulatorSettings(const EmulatorSettings &settings);

} // namespace heddle::runtime
