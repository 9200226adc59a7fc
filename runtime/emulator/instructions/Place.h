#pragma once

#include "runtime/emulator/Decoder.h"

namespace heddle::emulator {

/// Where the generic address space shows another. No host address is that high.
constexpr uint64_t windowOf(Space space) {
  if (space == Space::Generic || space == Space::Global)
    return 0;
  return (0xffff'0000 +
          static_cast<uint64_t>(space == Space::ClusterShared ? Space::Shared : space))
         << 32;
}

/// Some bytes of any state space, found to be in range and aligned.
struct Place {
  Place(Warp &warp, int lane, const Address &address, uint32_t size)
      : Place(warp, lane, address, size, size) {}
  Place(Warp &warp, int lane, const Address &address, uint32_t size, uint32_t alignment);

  void load(void *to, const Accessor &reader) const;
  void store(const void *from, const Accessor &writer) const;
  /// Faults unless the bytes are in shared memory.
  Block &sharedOwner() const;

  const Cluster *cluster;
  uint8_t *bytes = nullptr;
  uint32_t size;
  Space space;
  Block *block = nullptr; ///< For shared memory, with `offset`.
  uint32_t offset = 0;
};

} // namespace heddle::emulator
