#pragma once

#include "compiler/assembler/Assembler.h"
#include "compiler/targets/Target.h"
#include "runtime/driver/Device.h"
#include "tuner/cache/CardRates.h"
#include "tuner/probe/Findings.h"

#include <functional>

/// Microbenchmarks of a GPU; see docs/probe.md.
namespace heddle::probe {

enum class Effort : std::uint8_t {
  /// Runs each kernel for a few steps, checks its result, and times nothing.
  Check,
  /// Too short to reach the power limit or to read the energy counter.
  Quick,
  Full,
};

struct Settings {
  runtime::Device device;
  compiler::Target target;
  /// Without one, the driver is given PTX.
  std::optional<compiler::Assembler> assembler;
  std::string cubinArch;
  Effort effort = Effort::Full;
  /// Hears of each group as it starts, and of each kernel's PTX.
  std::function<void(const std::string &group)> onGroup;
  std::function<void(const std::string &entry, const std::string &ptx)> onKernel;
};

struct Findings {
  std::vector<Group> groups;
  /// Those that the groups measured.
  tuner::CardRates rates;
};

/// Runs the groups named, or all. Throws `Error` for an unknown name, or if the device is the
/// emulator and the effort is more than a check. A fault in a group becomes that group's failure.
Findings probe(const Settings &settings, const std::vector<std::string> &groups);

} // namespace heddle::probe
