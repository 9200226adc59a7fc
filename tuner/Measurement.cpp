#include "tuner/Measurement.h"

#include <algorithm>
#include <array>

namespace heddle::tuner {

constexpr std::array<std::string_view, 6> outcomeNames{"ok",    "compile-error", "compile-timeout",
                                                       "wrong", "fault",         "hang"};

std::string_view nameOf(Outcome outcome) { return outcomeNames[static_cast<int>(outcome)]; }

std::optional<Outcome> parseOutcome(std::string_view name) {
  auto found = std::ranges::find(outcomeNames, name);
  if (found == outcomeNames.end())
    return std::nullopt;
  return static_cast<Outcome>(found - outcomeNames.begin());
}

} // namespace heddle::tuner
