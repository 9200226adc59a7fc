#include "runtime/emulator/instructions/Place.h"

#include "runtime/emulator/Grid.h"

#include <cstring>

namespace heddle::emulator {

Place::Place(Warp &warp, int lane, const Address &address, uint32_t size, uint32_t alignment)
    : cluster(&warp.block.cluster), size(size), space(address.space) {
  uint64_t at = address.of(warp, lane);
  if (space == Space::Generic) {
    space = Space::Global;
    for (Space windowed : {Space::ClusterShared, Space::Local, Space::Param})
      if ((at & ~lowBits(32)) == windowOf(windowed))
        space = windowed;
    at -= windowOf(space);
  }
  if (at & (alignment - 1))
    fault(misaligned, "address ", Hex{at}, " is not a multiple of ", alignment);
  if (space == Space::Global) {
    bytes = warp.grid.memory.at(at, size);
    cluster->noteGlobal(bytes, size, /*isWrite=*/false);
  } else if (space == Space::Shared || space == Space::ClusterShared) {
    block = &warp.block.owner(at, space);
    offset = sharedOffset(at);
    bytes = block->shared.at(offset, size);
  } else {
    bool isLocal = space == Space::Local;
    uint64_t end = isLocal ? warp.grid.kernel.localBytes : warp.grid.parameters.size();
    if (at > end || size > end - at)
      fault(outOfRange, size, " bytes at offset ", static_cast<int64_t>(at), " of ", end,
            " bytes of ", isLocal ? "local memory" : "parameters");
    bytes = (isLocal ? warp.localMemory.data() + lane * end : warp.grid.parameters.data()) + at;
  }
}

void Place::load(void *to, const Accessor &reader) const {
  if (block)
    block->shared.noteRead(offset, size, reader);
  std::memcpy(to, bytes, size);
}

void Place::store(const void *from, const Accessor &writer) const {
  if (space == Space::Param)
    fault(outOfRange, "a kernel's parameters cannot be written");
  if (space == Space::Global)
    cluster->noteGlobal(bytes, size, /*isWrite=*/true);
  if (block)
    block->shared.noteWrite(offset, size, writer,
                            writer.kind == Accessor::Plain && std::memcmp(bytes, from, size) == 0);
  std::memcpy(bytes, from, size);
}

Block &Place::sharedOwner() const {
  if (!block)
    fault(outOfRange, "the address is not in shared memory");
  return *block;
}

} // namespace heddle::emulator
