#pragma once

#include "runtime/driver/Driver.h"

namespace heddle::runtime {

/// The shim defines the driver's own symbols, for C code that would link libcuda, and forwards them
/// to this table. Each program that links the shim defines it.
const Driver &shimmedDriver();

} // namespace heddle::runtime
