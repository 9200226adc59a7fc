#pragma once

// Each thread has its own program counter. A warp runs together those of its ready lanes that are
// earliest in the code, so lanes that part at a branch meet again where their paths do, and one
// dispatch serves up to 32 threads. A lane that must wait stays at its instruction, suspended,
// until whatever it waits for either resumes it after that instruction or has it retried.

#include "runtime/emulator/Fault.h"
#include "runtime/emulator/Kernel.h"
#include "runtime/emulator/SharedMemory.h"

#include <deque>
#include <functional>

namespace heddle::emulator {

struct Block;
class Grid;

inline bool contains(Mask lanes, int lane) { return lanes >> lane & 1; }
inline int firstLane(Mask lanes) { return std::countr_zero(lanes); }

/// Iterates over the lanes of a mask.
struct EachLane {
  Mask rest;
  EachLane begin() const { return *this; }
  EachLane end() const { return {0}; }
  int operator*() const { return firstLane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const EachLane &) const = default;
};

/// The asynchronous copies of one thread, numbered from 1, which finish in order.
struct CopyQueue {
  Agent agent = 0;
  uint32_t issued = 0;
  uint32_t awaited = 0;
  uint32_t lastPc = 0;
  std::deque<uint32_t> groups;                ///< The last copy of each committed group.
  std::deque<std::function<void()>> inFlight; ///< What remains to do for the newest copies.

  void landUpTo(uint32_t copy) {
    for (; issued - inFlight.size() < copy; inFlight.pop_front())
      inFlight.front()();
  }
};

/// A warp's view of its warpgroup's `wgmma`s, numbered from 1.
struct Products {
  struct Group {
    uint32_t last;
    Clock clock;
  };
  /// The `wgmma` that last used a register.
  struct Use {
    uint32_t product = 0;
    bool isAccumulator = false;
  };
  bool isFenced = false;
  uint32_t issued = 0, awaited = 0;
  Clock clock; ///< What the four warps knew when they issued the newest.
  std::vector<Group> groups;
  std::vector<Use> uses; ///< For each slot.
};

class Warp {
public:
  /// `registers` has a row for each slot of the kernel, and holds its constants.
  Warp(Block &block, int index, uint64_t *registers);

  Grid &grid;
  Block &block;
  const int index;

  uint64_t *operator[](Slot slot) const { return registers + size_t{slot} * warpSize; }
  Mask lanesWhere(Slot predicate) const;

  /// Runs up to `steps` instructions, and returns how many it ran.
  int run(int steps);
  bool isReady() const { return alive & ~suspended; }

  /// For the instruction being run:
  void jump(Mask lanes, uint32_t target);
  void exit(Mask lanes);
  void suspend(Mask lanes);
  /// Holds `lanes` until every living lane of `members` has come to this instruction. Returns
  /// none, or all that have come.
  Mask meet(Mask lanes, Mask members = allLanes) { return meetAnywhere(lanes, members, pc); }
  /// The same for instructions that share a `key`. Lanes at other instructions stay suspended.
  Mask meetAnywhere(Mask lanes, Mask members, uint32_t key);
  /// Like `meet`, for an instruction that needs all 32 lanes.
  bool meetWhole(Mask lanes);

  /// For suspended lanes:
  void resume(Mask lanes);
  void retry(Mask lanes);

  /// Makes all that this warp has done so far known to `to`.
  void release(Clock &to);
  /// Both acquires and releases, as a fence does.
  void synchroniseThroughMemory();
  void tick() { clock.learn(agent, clock.known(agent) + 1); }
  Accessor accessor(Accessor::Kind kind = Accessor::Plain) const {
    return {clock, agent, clock.known(agent), pc, kind};
  }

  /// Adds to a fault the thread and the instruction that caused it.
  [[noreturn]] void rethrow(const Fault &cause, int causeLane, uint32_t causePc) const;
  std::string describeWaits() const;

  uint32_t pc = 0;
  int culprit = 0; ///< The lane to name if the instruction being run faults.
  Mask alive;
  std::array<bool, warpSize> carries{};
  Mask timedOut = 0;              ///< Lanes whose next wait on an mbarrier gives up.
  Mask inClusterBarrier = 0;      ///< Arrived, and yet to wait.
  Mask throughClusterBarrier = 0; ///< Those of them whose wait will not block.
  uint32_t registerBudget;        ///< As `setmaxnreg` leaves it.
  const Agent agent;
  Clock clock;
  std::vector<uint8_t> localMemory;
  std::map<int, CopyQueue> copies, bulkCopies; ///< By lane.
  Products products;

private:
  void regroup();
  void checkRegistersInFlight(const Instruction &instruction);

  uint64_t *registers;
  Mask active = 0; ///< The lanes at `pc`, whose entries in `pcs` are stale.
  Mask suspended = 0;
  Mask meeting = 0;       ///< Suspended by `meet`.
  Mask passedOver = 0;    ///< Ready, but left out for a whole turn.
  uint32_t regroupAt = 0; ///< The first instruction at which other lanes are ready.
  std::array<uint32_t, warpSize> pcs{}, meetingKeys{};
};

} // namespace heddle::emulator
