#pragma once

#include "runtime/emulator/Mbarrier.h"
#include "runtime/emulator/Warp.h"

namespace heddle::emulator {

inline constexpr int warpsPerWarpgroup = 4;
/// A shared address holds the rank of its block in the cluster from this bit up.
inline constexpr int rankShift = 24;

inline uint32_t sharedOffset(uint64_t address) { return address & lowBits(rankShift); }

/// The warps that have come to a barrier.
struct Gathering {
  std::vector<std::pair<Warp *, Mask>> waiters;
  Clock clock;

  void await(Warp &warp, Mask lanes);
  bool isAwaitedBy(const Warp &warp, int lane) const;
  void resumeAll();
};

struct NamedBarrier : Gathering {
  uint32_t arrivedThreads = 0;
  uint32_t expectedThreads = 0; ///< 0 for all warps that have not exited.
  /// For `bar.red`: the votes so far, and what hands each warp the result.
  uint32_t voters = 0, ayes = 0;
  std::vector<std::function<void(uint32_t voters, uint32_t ayes)>> tellers;
};

struct Warpgroup : Gathering {
  uint32_t pc = 0; ///< Of the `wgmma` that the warps are coming to.
  Agent agent = 0;
};

struct Block {
  Block(Cluster &cluster, uint32_t rank, const Dim3 &index);

  /// The block that a `shared::cluster` address belongs to, which must be running.
  Block &owner(uint32_t address);
  /// The same, where only this block may be meant unless `space` is the cluster's.
  Block &owner(uint32_t address, Space space);
  /// The mbarrier at `offset`, which `user` must know to be initialised.
  Mbarrier &mbarrier(uint32_t offset, const Warp &user);
  void initializeMbarrier(uint32_t offset, uint32_t count, const Warp &user);
  void requireRunning() const;

  void completeIfDone(NamedBarrier &barrier);
  void noteExit(Warp &warp, Mask lanes);
  std::string describeWait(const Warp &warp, int lane) const;

  Cluster &cluster;
  const uint32_t rank;
  const Dim3 index;
  SharedMemory shared;
  std::deque<Warp> warps;
  uint32_t runningWarps = 0;
  std::array<NamedBarrier, 16> barriers;
  std::array<Warpgroup, 8> warpgroups;
  std::map<uint32_t, Mbarrier> mbarriers;
  /// Registers for each lane that `setmaxnreg` has freed, and the warps that wait for more.
  uint32_t spareRegisters = 0;
  std::vector<Warp *> shortOfRegisters;
};

/// The blocks that run together. A launch without clusters has clusters of one.
struct Cluster {
  struct AgentName {
    const char *role;
    uint32_t number;
    uint32_t rank;
  };

  /// `registers` has room for all the warps.
  Cluster(Grid &grid, uint64_t number, uint64_t *registers);

  Agent addAgent(const AgentName &name);
  std::string describe(Agent agent) const;
  void completeBarrierIfDone();
  void noteGlobal(const uint8_t *bytes, uint64_t size, bool isWrite) const;

  Grid &grid;
  const Dim3 index;
  std::vector<AgentName> agents;
  std::deque<Block> blocks;
  uint32_t runningThreads = 0;
  bool hasAwaitedPredecessor = false; ///< Whether any thread has run `griddepcontrol.wait`.
  Gathering barrier;
  uint32_t arrivedThreads = 0;
  Clock completedBarrier;
  /// Joined by every fence and every acquire or release in memory, whatever its address.
  Clock memoryOrder;
  /// Asynchronous work that is yet to land, in any order.
  std::vector<std::function<void()>> inFlight;
};

} // namespace heddle::emulator
