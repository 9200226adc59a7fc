#pragma once

#include "compiler/targets/Target.h"

namespace heddle::tuner {

/// The rates of a `compiler::Target` that `heddle probe` measures; 0 for those that it has not.
struct CardRates {
  double clockHertz = 0, tensorOperationsPerClock = 0, memoryBytesPerSecond = 0;
  double scalarClockHertz = 0;

  struct Field {
    /// In the cache and in JSON.
    const char *name;
    double CardRates::*measured;
    double compiler::Target::*assumed;
  };
  static constexpr Field fields[] = {
      {"clock_hertz", &CardRates::clockHertz, &compiler::Target::clockHertz},
      {"tensor_operations_per_clock", &CardRates::tensorOperationsPerClock,
       &compiler::Target::tensorOperationsPerClock},
      {"memory_bytes_per_second", &CardRates::memoryBytesPerSecond,
       &compiler::Target::memoryBytesPerSecond},
      {"scalar_clock_hertz", &CardRates::scalarClockHertz, &compiler::Target::scalarClockHertz}};

  void refine(compiler::Target &target) const {
    for (const Field &field : fields)
      if (this->*field.measured > 0)
        target.*field.assumed = this->*field.measured;
  }
};

} // namespace heddle::tuner
