#pragma once

#include "runtime/emulator/Block.h"
#include "runtime/emulator/Emulator.h"
#include "runtime/emulator/GlobalMemory.h"
#include "runtime/emulator/Overlap.h"

namespace heddle::emulator {

inline constexpr uint32_t registersPerSm = 65536;

Dim3 unflatten(uint64_t number, const Dim3 &size);
std::string toString(const Dim3 &index);

struct LaunchShape {
  Dim3 grid, block, cluster{1, 1, 1};
  uint32_t dynamicSharedBytes = 0;
  bool isCooperative = false;
  bool mayStartEarly = false; ///< While the launch before it still runs.

  uint32_t warpsPerBlock() const { return roundUp(volume(block), warpSize) / warpSize; }
  Dim3 clusterCounts() const {
    return {grid[0] / cluster[0], grid[1] / cluster[1], grid[2] / cluster[2]};
  }
};

/// One launch. It keeps a block on each SM, and lets their warps take turns in an order and for
/// lengths that the seed picks.
class Grid {
public:
  Grid(const Kernel &kernel, const LaunchShape &shape, std::vector<uint8_t> parameters,
       const runtime::EmulatorSettings &settings, GlobalMemory &memory, Overlap &overlap);

  /// Runs every block to its end, or throws a `Fault`.
  void run();

  /// Has `land` called now or later, as the seed decides. Its faults are laid at the door of the
  /// instruction that `issuer` is running.
  void defer(Warp &issuer, std::function<void()> land);
  /// Whether work that a wait can force should land at once instead.
  bool landsEarly();
  /// The most that `ptxas` could have given each thread.
  uint32_t registersPerThread() const;

  const Kernel &kernel;
  const LaunchShape shape;
  std::vector<uint8_t> parameters;
  const runtime::EmulatorSettings settings;
  GlobalMemory &memory;
  Overlap &overlap;
  /// Counts the events by which one warp can unblock another.
  uint64_t progress = 0;

private:
  /// The SMs that run one cluster after another.
  struct Seat {
    std::vector<uint64_t> registers;
    std::unique_ptr<Cluster> cluster;
  };

  uint64_t random(uint64_t bound);
  void seatClusters();
  Warp *pickWarp();
  bool landOne();
  void breakStall();
  std::string describeWaits() const;

  uint64_t randomState;
  std::vector<Seat> seats;
  std::vector<Warp *> warps;
  uint64_t startedClusters = 0;
  uint64_t progressAtStall = 0;
  int fruitlessStalls = 0;
};

} // namespace heddle::emulator
