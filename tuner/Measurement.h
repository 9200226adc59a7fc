#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace heddle::tuner {

enum class Outcome : std::uint8_t { Ok, CompileError, CompileTimeout, Wrong, Fault, Hang };

/// "ok", "compile-error", "compile-timeout", "wrong", "fault" or "hang".
std::string_view nameOf(Outcome outcome);
std::optional<Outcome> parseOutcome(std::string_view name);

/// What became of one configuration.
struct Measurement {
  /// The launch whose schedule was varied, from 0, and that schedule's fields. For a finalist,
  /// -1 and the fields of all launches.
  int launch = 0;
  std::string configuration;
  Outcome outcome = Outcome::Ok;
  /// Why it failed.
  std::string message;
  /// For one call of the whole program. `joules` is 0 unless energy was measured.
  double seconds = 0, joules = 0;
  /// Its cost over the default configuration's, the two measured side by side.
  double relative = 0;
  double predictedSeconds = 0;
  /// Since its search began.
  double atSeconds = 0;

  bool isFinalist() const { return launch < 0; }
};

} // namespace heddle::tuner
