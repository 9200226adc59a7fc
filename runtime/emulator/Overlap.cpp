#include "runtime/emulator/Overlap.h"

#include "runtime/emulator/Fault.h"

namespace heddle::emulator {

void Overlap::start(bool mayStartEarly) {
  if (!mayStartEarly || !signalsEarly)
    earlier.clear();
  if (mayStartEarly) {
    earlier.merge(own);
    for (const auto &[number, page] : own)
      for (uint64_t i = 0; Line &line : earlier[number])
        line = {line.used | page[i].used, line.written | page[i].written}, ++i;
  }
  own.clear();
  recentOwn = nullptr;
  hasWaited = !mayStartEarly;
  signalsEarly = false;
}

void Overlap::noteAccess(uint64_t address, uint64_t size, bool isWrite, bool isAfterWait) {
  for (uint64_t count = 0; size > 0; address += count, size -= count) {
    if (uint64_t number = address / lineBytes / pageLines; !recentOwn || number != recent) {
      auto found = earlier.find(recent = number);
      recentEarlier = found == earlier.end() ? nullptr : &found->second;
      recentOwn = &own[number];
    }
    count = std::min(size, lineBytes - address % lineBytes);
    uint64_t bytes = ~uint64_t{0} >> (lineBytes - count) << address % lineBytes;
    uint64_t line = address / lineBytes % pageLines;
    if (recentEarlier && !isAfterWait &&
        bytes & (isWrite ? (*recentEarlier)[line].used : (*recentEarlier)[line].written))
      fault(missingGridWait, "global memory is ", isWrite ? "written" : "read",
            " that an earlier launch may still be ", isWrite ? "using" : "writing");
    (*recentOwn)[line].used |= bytes;
    (*recentOwn)[line].written |= isWrite ? bytes : 0;
  }
}

void Overlap::end() {
  if (!hasWaited)
    fault(missingGridWait, "no block waits, so the launch may end before the one in front of it");
}

} // namespace heddle::emulator
