#pragma once

#include "tuner/search/CompileQueue.h"

#include <map>
#include <set>

namespace heddle::tuner {

/// The configurations that a queue has been asked for, from then until they are taken.
class Backlog {
public:
  explicit Backlog(CompileQueue &queue) : queue(queue) {}

  /// Does nothing if it is on its way or ready.
  void submit(const std::string &configuration) {
    if (!isReady(configuration) && compiling.insert(configuration).second)
      queue.submit(configuration);
  }

  /// Waits up to that long for one more, and says whether it came.
  bool collect(double seconds) {
    std::optional<Built> built = queue.next(seconds);
    if (built) {
      compiling.erase(built->configuration);
      ready[built->configuration] = *built;
    }
    return built.has_value();
  }

  /// Forgets those that no thread has begun.
  void dropWaiting() {
    for (const std::string &dropped : queue.dropWaiting())
      compiling.erase(dropped);
  }

  std::size_t underWay() const { return compiling.size(); }
  bool isReady(const std::string &configuration) const { return ready.contains(configuration); }
  Built take(const std::string &configuration) {
    return std::move(ready.extract(configuration).mapped());
  }

private:
  CompileQueue &queue;
  std::set<std::string> compiling;
  std::map<std::string, Built> ready;
};

} // namespace heddle::tuner
