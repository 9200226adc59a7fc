#pragma once

#include <string>
#include <string_view>

namespace heddle::compiler {

/// The GPU that code is made for. The rates only rank schedules; they never decide legality.
struct Target {
  /// "sm_90a", "sm_80", "sm_86" or "sm_89".
  std::string arch;
  int smCount = 0;
  int sharedBytesPerBlock = 0;
  double l2Bytes = 0;
  double clockHertz = 0;
  double memoryBytesPerSecond = 0;
  /// Dense 16-bit operations on one SM's tensor cores.
  double tensorOperationsPerClock = 0;
  /// Work off the tensor cores draws less power, and holds a higher clock.
  double scalarClockHertz = 0;
  /// Of all SMs together.
  double l2BytesPerClock = 0;

  /// A typical card of that architecture. Throws `Error` for an unknown one.
  static Target forArch(std::string_view arch);

  bool isHopper() const { return arch == "sm_90a"; }
};

} // namespace heddle::compiler
