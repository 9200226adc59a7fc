#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace heddle::emulator {

/// Something in a cluster that touches shared memory on a time line of its own: a warp, the
/// `wgmma`s of a warpgroup, the copies of a thread, or the copies that signal one mbarrier.
using Agent = uint16_t;

/// A vector clock: for each agent, up to which of its times its accesses are known to be over, and
/// up to which a proxy fence has followed them too.
class Clock {
public:
  uint32_t known(Agent agent) const { return at(2 * agent); }
  uint32_t fenced(Agent agent) const { return at(2 * agent + 1); }

  void learn(Agent agent, uint32_t time) {
    times.resize(std::max<size_t>(times.size(), 2 * agent + 2));
    times[2 * size_t{agent}] = std::max(known(agent), time);
  }

  void fence() {
    for (size_t i = 0; i < times.size(); i += 2)
      times[i + 1] = times[i];
  }

  /// Learns all that `other` knows.
  void join(const Clock &other) {
    times.resize(std::max(times.size(), other.times.size()));
    std::transform(other.times.begin(), other.times.end(), times.begin(), times.begin(),
                   [](uint32_t a, uint32_t b) { return std::max(a, b); });
  }

  /// Forgets all that `other` does not know.
  void intersect(const Clock &other) {
    for (size_t i = 0; i < times.size(); ++i)
      times[i] = std::min(times[i], other.at(i));
  }

private:
  uint32_t at(size_t index) const { return index < times.size() ? times[index] : 0; }

  std::vector<uint32_t> times;
};

} // namespace heddle::emulator
