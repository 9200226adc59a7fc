#include "runtime/emulator/SharedMemory.h"

#include "runtime/emulator/Grid.h"

namespace heddle::emulator {

static constexpr uint32_t granuleBytes = 16;

SharedMemory::SharedMemory(const Cluster &cluster, uint32_t end, bool isChecked)
    : cluster(cluster), contents(end, poisonByte),
      granules(isChecked ? roundUp(end, granuleBytes) / granuleBytes : 0) {}

uint8_t *SharedMemory::at(uint32_t offset, uint32_t size, uint32_t alignment) {
  if (offset < reservedSharedBytes || uint64_t{offset} + size > contents.size())
    fault(outOfRange, size, " bytes at shared address ", Hex{offset}, "; the block has ",
          Hex{reservedSharedBytes}, " up to ", Hex{contents.size()});
  if (offset & (alignment - 1))
    fault(misaligned, "shared address ", Hex{offset}, " is not a multiple of ", alignment);
  return &contents[offset];
}

template <typename Visit>
void SharedMemory::forGranules(uint32_t offset, uint32_t size, Visit visit) {
  for (uint32_t end = offset + size; offset < end && !granules.empty();) {
    uint32_t first = offset % granuleBytes, count = std::min(end - offset, granuleBytes - first);
    visit(granules[offset / granuleBytes], static_cast<uint16_t>(lowBits(count) << first), offset);
    offset += count;
  }
}

template <size_t Count>
void SharedMemory::add(std::array<Stamp, Count> &stamps, const Accessor &accessor, uint16_t bytes) {
  Stamp *place = &stamps[accessor.agent % Count];
  for (Stamp &stamp : stamps) {
    if (stamp.agent == accessor.agent && stamp.kind == accessor.kind) {
      if (stamp.time == accessor.time) {
        stamp.bytes |= bytes;
        return;
      }
      stamp.bytes &= ~bytes;
    }
    if (!stamp.bytes)
      place = &stamp;
  }
  *place = {accessor.time, accessor.pc, accessor.kind, accessor.agent, bytes};
}

bool SharedMemory::conflicts(const Stamp &earlier, const Accessor &later, uint16_t bytes) {
  return (earlier.bytes & bytes) && later.clock.known(earlier.agent) < earlier.time &&
         (earlier.kind != Accessor::Strong || later.kind != Accessor::Strong);
}

void SharedMemory::reportConflict(uint32_t offset, const char *access, const char *earlierAccess,
                                  const Stamp &earlier) const {
  fault(earlier.kind >= Accessor::Copy ? bufferInFlight : race, "nothing orders this ", access,
        " of shared address ", Hex{offset}, " after the ", earlierAccess, " by ",
        cluster.describe(earlier.agent), "\n  earlier ", cluster.grid.kernel.quote(earlier.pc));
}

void SharedMemory::noteRead(uint32_t offset, uint32_t size, const Accessor &reader) {
  forGranules(offset, size, [&](Granule &granule, uint16_t bytes, uint32_t at) {
    if (uint16_t missing = bytes & ~granule.written)
      fault(unwritten, "shared address ", Hex{at - at % granuleBytes + std::countr_zero(missing)});
    for (const Stamp &write : granule.writes) {
      if (conflicts(write, reader, bytes))
        reportConflict(at, "read", "write", write);
      if (reader.kind == Accessor::Proxy && write.kind != Accessor::Proxy &&
          (write.bytes & bytes) && reader.clock.fenced(write.agent) < write.time)
        fault(missingProxyFence, "no fence.proxy.async lies between this read of shared address ",
              Hex{at}, " and the write by ", cluster.describe(write.agent), "\n  earlier ",
              cluster.grid.kernel.quote(write.pc));
    }
    add(granule.reads, reader, bytes);
  });
}

void SharedMemory::noteWrite(uint32_t offset, uint32_t size, const Accessor &writer,
                             bool isSilent) {
  forGranules(offset, size, [&](Granule &granule, uint16_t bytes, uint32_t at) {
    // Bytes that several warps write alike get the time 0, which every clock knows.
    bool mayRepeat = isSilent && (granule.written & bytes) == bytes, repeats = false;
    uint16_t unstamped = bytes;
    for (Stamp &write : granule.writes) {
      bool isConflict = conflicts(write, writer, bytes);
      if (isConflict && !(mayRepeat && write.kind == Accessor::Plain))
        reportConflict(at, "write", "write", write);
      repeats |= isConflict || (mayRepeat && (write.bytes & bytes) && write.time == 0);
      unstamped &= ~write.bytes;
      write.bytes &= ~bytes;
    }
    // A stamp that was dropped may have been that of such a warp.
    repeats |= mayRepeat && unstamped;
    for (Stamp &read : granule.reads) {
      if (conflicts(read, writer, bytes) && !repeats)
        reportConflict(at, "write", "read", read);
      read.bytes &= repeats ? 0xffff : ~bytes;
    }
    granule.written |= bytes;
    add(granule.writes,
        {writer.clock, writer.agent, repeats ? 0 : writer.time, writer.pc, writer.kind}, bytes);
  });
}

} // namespace heddle::emulator
