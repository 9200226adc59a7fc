#pragma once

// Shared memory, and the checks on who touches it when.
//
// Waiting for a bad interleaving to happen would find few faults, so the checks ask whether the
// kernel *orders* two accesses. Each access is stamped with an agent and a time of that agent.
// Barriers and waits carry vector clocks from warp to warp. An access is sound if its clock knows
// every earlier conflicting stamp. Asynchronous work is stamped when issued, with a time that a
// warp can learn only by waiting for it:
//
//   work               agent               time             learnt by
//   ld, st, atom       the warp            its releases     any barrier that the warp arrives at
//   bulk load          its mbarrier        the phase        a wait for that phase
//   bulk store         the thread's queue  its place there  cp.async.bulk.wait_group
//   cp.async           the thread's queue  its place there  cp.async.wait_group, or an mbarrier
//   wgmma              the warpgroup       its place there  wgmma.wait_group in any of four warps
//
// So a race, a buffer touched in flight and a missing proxy fence are one test. Sixteen bytes
// share a few stamps. When these run out one is dropped, which may hide a fault but invents none.

#include "runtime/emulator/Clock.h"

#include <array>

namespace heddle::emulator {

struct Cluster;

/// Who makes an access, and what is known to have happened before it.
struct Accessor {
  enum Kind : uint8_t {
    Plain,
    Strong, ///< Atomic or volatile: never in a race with another such access.
    Copy,   ///< Asynchronous, in the generic proxy.
    Proxy,  ///< In the asynchronous proxy.
  };
  const Clock &clock;
  Agent agent;
  uint32_t time;
  uint32_t pc;
  Kind kind;
};

class SharedMemory {
public:
  SharedMemory(const Cluster &cluster, uint32_t end, bool isChecked);

  /// The bytes at `offset`, which must be in range and a multiple of `alignment`.
  uint8_t *at(uint32_t offset, uint32_t size, uint32_t alignment = 1);

  /// Check and stamp an access to bytes that `at` has accepted. A write `isSilent` if it stores
  /// what is already there, as warps do that hold copies of one value.
  void noteRead(uint32_t offset, uint32_t size, const Accessor &reader);
  void noteWrite(uint32_t offset, uint32_t size, const Accessor &writer, bool isSilent = false);

private:
  struct Stamp {
    uint32_t time;
    uint32_t pc : 30;
    uint32_t kind : 2;
    Agent agent;
    uint16_t bytes;
  };
  struct Granule {
    std::array<Stamp, 2> writes;
    std::array<Stamp, 3> reads;
    uint16_t written;
  };

  template <typename Visit>
  void forGranules(uint32_t offset, uint32_t size, Visit visit);
  template <size_t Count>
  static void add(std::array<Stamp, Count> &stamps, const Accessor &accessor, uint16_t bytes);
  static bool conflicts(const Stamp &earlier, const Accessor &later, uint16_t bytes);
  [[noreturn]] void reportConflict(uint32_t offset, const char *access, const char *earlierAccess,
                                   const Stamp &earlier) const;

  const Cluster &cluster;
  std::vector<uint8_t> contents;
  std::vector<Granule> granules; ///< Empty if nothing is checked.
};

} // namespace heddle::emulator
