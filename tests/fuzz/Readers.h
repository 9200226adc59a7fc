#pragma once

#include <functional>
#include <string>
#include <vector>

namespace heddle::fuzz {

/// One of our own readers of what users write or are sent.
struct Reader {
  std::string name;
  /// Inputs that it accepts, to start from.
  std::function<std::vector<std::string>()> seeds;
  /// May throw `Error`. Anything else that it throws is a fault.
  std::function<void(std::string_view)> read;
};

/// The seeds of programs are the samples, so run from the project's root.
std::vector<Reader> readers();

} // namespace heddle::fuzz
