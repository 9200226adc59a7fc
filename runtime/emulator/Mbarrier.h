#pragma once

#include "runtime/emulator/Clock.h"
#include "runtime/emulator/Kernel.h"

namespace heddle::emulator {

/// A phase completes when no arrivals are pending and all expected bytes have landed.
class Mbarrier {
public:
  Mbarrier(Agent agent, uint32_t offset) : agent(agent), offset(offset) {}

  void initialize(uint32_t count);
  void arrive(uint32_t count);
  /// Expects one arrival fewer in each later phase for each that is dropped.
  void drop(uint32_t count) { expected -= count; }
  void expectArrival() { ++pending; }
  void expectBytes(int64_t count);
  /// A copy is in flight from `beginCopy` until `endCopy` counts its bytes as landed.
  void beginCopy() { ++copiesInFlight; }
  void endCopy(uint32_t count);

  /// Blocks the lanes until the phase completes, when they try their instruction again.
  void await(Warp &warp, Mask lanes);
  /// Wakes the waiting lanes, whose waits then give up.
  void timeOut();
  bool isAwaitedBy(const Warp &warp, int lane) const;
  std::string describe() const;

  /// The number of phases completed since it was initialised.
  uint32_t phase() const { return time - firstTime; }

  const Agent agent;
  uint32_t time = 1; ///< Of the copies that land in this phase.
  Clock arrivals;    ///< What the arrivals so far knew.
  Clock completed;   ///< What a successful wait learns.

private:
  void completeIfDone();

  uint32_t offset;
  uint32_t firstTime = 1;
  int64_t expected = 0, pending = 0, pendingBytes = 0;
  int copiesInFlight = 0;
  std::vector<std::pair<Warp *, Mask>> waiters;
};

} // namespace heddle::emulator
