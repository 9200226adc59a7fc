#include "runtime/emulator/GlobalMemory.h"

#include "runtime/emulator/Fault.h"
#include "runtime/emulator/Numbers.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace heddle::emulator {

uint64_t GlobalMemory::allocate(uint64_t size, uint64_t alignment) {
  if (size == 0)
    refuse(CUDA_ERROR_INVALID_VALUE, "cannot allocate 0 bytes");
  void *memory = size <= capacity - allocated
                     ? std::aligned_alloc(alignment, roundUp(size, alignment))
                     : nullptr;
  if (!memory)
    refuse(CUDA_ERROR_OUT_OF_MEMORY, "cannot allocate ", size, " bytes; ", allocated, " of ",
           capacity, " are in use");
  std::memset(memory, poisonByte, size);
  auto address = reinterpret_cast<uint64_t>(memory);
  allocations[address] = size;
  allocated += size;
  forgetRanges();
  return address;
}

void GlobalMemory::free(uint64_t address) {
  auto allocation = allocations.find(address);
  if (allocation == allocations.end())
    refuse(CUDA_ERROR_INVALID_VALUE, Hex{address}, " is not the start of an allocation");
  allocated -= allocation->second;
  allocations.erase(allocation);
  std::free(hostPointer(address));
  forgetRanges();
}

void GlobalMemory::registerRange(uint64_t address, uint64_t size) {
  if (address == 0 || address + size <= address)
    refuse(CUDA_ERROR_INVALID_VALUE, "cannot register ", size, " bytes at ", Hex{address});
  registrations.emplace(address, size);
  forgetRanges();
}

void GlobalMemory::unregisterRange(uint64_t address) {
  auto [first, last] = registrations.equal_range(address);
  if (first == last)
    refuse(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "no registered range starts at ", Hex{address});
  // Whoever registered this address and is not done with it needs no more than the longest.
  registrations.erase(std::min_element(first, last));
  forgetRanges();
}

void GlobalMemory::forgetRanges() {
  ranges.clear();
  recent = {};
}

const GlobalMemory::Range *GlobalMemory::find(uint64_t address, uint64_t size) {
  if (ranges.empty()) {
    std::multimap<uint64_t, uint64_t> all = registrations;
    all.insert(allocations.begin(), allocations.end());
    for (auto [start, length] : all) {
      if (ranges.empty() || start >= ranges.back().end)
        ranges.push_back({start, start});
      ranges.back().end = std::max(ranges.back().end, start + length);
    }
  }
  auto after = std::ranges::upper_bound(ranges, address, {}, &Range::start);
  return after != ranges.begin() && after[-1].holds(address, size) ? &after[-1] : nullptr;
}

GlobalMemory::Range GlobalMemory::require(uint64_t address, uint64_t size) {
  if (const Range *range = find(address, size))
    return *range;
  if (ranges.empty())
    fault(outOfRange, size, " bytes at ", Hex{address}, "; the device has no buffers");
  Range nearest = std::ranges::min(ranges, {}, [&](const Range &range) {
    return address < range.start ? range.start - address : address - std::min(address, range.end);
  });
  fault(outOfRange, size, " bytes at ", Hex{address}, ", which is offset ",
        static_cast<int64_t>(address - nearest.start), " of the nearest buffer, of ",
        nearest.end - nearest.start, " bytes at ", Hex{nearest.start});
}

} // namespace heddle::emulator
