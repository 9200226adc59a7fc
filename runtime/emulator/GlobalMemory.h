#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace heddle::emulator {

/// Fills fresh memory and registers: a NaN in every float format.
inline constexpr uint8_t poisonByte = 0xff;

inline uint8_t *hostPointer(uint64_t address) { return reinterpret_cast<uint8_t *>(address); }

/// The ranges of host memory that the device may touch.
class GlobalMemory {
public:
  struct Range {
    uint64_t start = 0, end = 0;
    bool holds(uint64_t address, uint64_t size) const {
      return address >= start && address <= end && size <= end - address;
    }
  };
  static constexpr uint64_t capacity = uint64_t{8} << 30;

  uint64_t allocate(uint64_t size, uint64_t alignment = 256);
  void free(uint64_t address);
  void registerRange(uint64_t address, uint64_t size);
  void unregisterRange(uint64_t address);
  bool isAllocation(uint64_t address) const { return allocations.contains(address); }
  uint64_t allocatedBytes() const { return allocated; }

  /// The range that holds the bytes, if any. Registered ranges that overlap count as one.
  const Range *find(uint64_t address, uint64_t size);
  /// The bytes, or else a fault that says how far they are from the nearest range.
  uint8_t *at(uint64_t address, uint64_t size) {
    if (!recent.holds(address, size))
      recent = require(address, size);
    return hostPointer(address);
  }

private:
  Range require(uint64_t address, uint64_t size);
  void forgetRanges();

  std::map<uint64_t, uint64_t> allocations;
  std::multimap<uint64_t, uint64_t> registrations;
  uint64_t allocated = 0;
  std::vector<Range> ranges; ///< Both of the above, sorted and merged when first needed.
  Range recent;
};

} // namespace heddle::emulator
