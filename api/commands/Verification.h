#pragma once

#include "api/Json.h"
#include "api/commands/Case.h"
#include "compiler/reference/Verify.h"

namespace heddle::commands {

reference::Evaluator evaluatorFor(const Case &bound,
                                  std::vector<compiler::StoredValue> stored = {});

/// `heddle run --verify`. Bounds that pass through a long program allow anything, so each value
/// that a launch stores is checked against the reference on what that launch really read. An output
/// is verified if it and all the values behind it are.
class Verification {
public:
  /// Runs the kernel, and leaves the outputs that it checked on the device. Without a device, the
  /// reference is checked against itself, which shows what has a bound.
  Verification(const Case &bound, DeviceCase *onDevice);

  /// A line for each value, and the `verify` member of an output.
  std::string describe() const;
  api::Json jsonOf(const std::string &output) const;
  api::Json jsonOfTemporaries() const;
  /// Empty if every output is verified.
  std::string failure() const;

private:
  enum class Outcome : std::uint8_t { Verified, NotVerified, Wrong };
  struct Check {
    reference::Verdict verdict;
    /// For a temporary, the launch that completes it, counted from 1.
    std::optional<std::size_t> launch;
    /// With the values behind it, and why if it is not verified.
    Outcome outcome = Outcome::Verified;
    std::string cause;
  };

  void runLaunchByLaunch(DeviceCase &onDevice, const api::Platform &platform,
                         const runtime::Call &call,
                         const std::vector<compiler::StoredValue> &stored);
  Check &add(reference::Verdict verdict, std::span<const std::size_t> sources = {});
  static api::Json::Members membersOf(const Check &check);

  const Case &bound;
  std::vector<Check> checks;
};

} // namespace heddle::commands
