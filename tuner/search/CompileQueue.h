#pragma once

#include "tuner/Binary.h"
#include "tuner/Measurement.h"

#include <functional>

namespace heddle::tuner {

struct Built {
  /// As it was submitted.
  std::string configuration;
  Outcome outcome = Outcome::Ok;
  std::string message;
  /// Null unless it compiled.
  std::shared_ptr<const Binary> binary;
  double seconds = 0;
};

/// Compiles configurations in the background, starting them in order.
class CompileQueue {
public:
  virtual ~CompileQueue() = default;
  /// How many it compiles at once.
  virtual std::size_t width() const = 0;
  virtual void submit(const std::string &configuration) = 0;
  /// Waits no longer than `seconds` for one to finish.
  virtual std::optional<Built> next(double seconds) = 0;
  /// Forgets those that have not started, and returns them.
  virtual std::vector<std::string> dropWaiting() = 0;
};

/// A failure is an exception. A compile cannot be stopped, so one that is given up on runs to its
/// end unheeded: this function must own all that it uses.
using Compile = std::function<Binary(const std::string &configuration)>;

/// Compiles on `jobs` threads, or on all cores for 0. It gives up on a compile that has taken both
/// `patienceSeconds` and ten times as long as the first to succeed.
std::unique_ptr<CompileQueue> makeThreadedQueue(Compile compile, int jobs,
                                                double patienceSeconds = 5);

} // namespace heddle::tuner
