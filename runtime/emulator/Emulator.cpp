#include "runtime/emulator/Emulator.h"

#include "runtime/emulator/driver/Device.h"

namespace heddle::runtime {

const Driver &emulatorDriver() {
  static const Driver table = [] {
    Driver driver{.isEmulator = true};
    emulator::addDeviceFunctions(driver);
    emulator::addMemoryFunctions(driver);
    emulator::addLaunchFunctions(driver);
    emulator::addStreamFunctions(driver);
    return driver;
  }();
  return table;
}

EmulatorSettings emulatorSettings() {
  std::scoped_lock guard(emulator::device().lock);
  return emulator::device().settings;
}

void setEmulatorSettings(const EmulatorSettings &settings) {
  int capability = settings.computeCapability;
  if (capability != 80 && capability != 86 && capability != 87 && capability != 89 &&
      capability != 90)
    fail("the emulator has compute capability 80, 86, 87, 89 or 90, not ", capability);
  if (settings.smCount < 1 || settings.smCount > 1024)
    fail("the emulator has 1 to 1024 SMs, not ", settings.smCount);
  if (settings.sharedBytesPerBlock < 0 || settings.sharedBytesPerBlock > 255 << 10)
    fail("the emulator has up to 255 KB of shared memory a block, not ",
         settings.sharedBytesPerBlock, " bytes");
  std::scoped_lock guard(emulator::device().lock);
  emulator::device().settings = settings;
}

} // namespace heddle::runtime
