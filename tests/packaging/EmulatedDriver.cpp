/// A libcuda.so.1 that is the emulator, for programs that link the driver on a machine without one.

#include "runtime/emulator/Emulator.h"
#include "tests/runtime/launch/DriverShim.h"

const heddle::runtime::Driver &heddle::runtime::shimmedDriver() { return emulatorDriver(); }
