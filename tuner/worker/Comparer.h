#pragma once

#include "runtime/driver/Device.h"
#include "tuner/worker/Protocol.h"

namespace heddle::tuner {

/// The byte that fills an output before the adopted run, and before a checked one. The two differ,
/// so an element that holds both was written by neither, whatever values the kernel may produce.
constexpr std::uint8_t adoptedPoison = 0xa5;
/// For floating point this is a NaN, which spreads if a kernel adds to what it finds.
inline std::uint8_t checkedPoison(DType type) { return isFloat(type) ? 0xff : 0x5a; }

/// Compares two results on the device, where a gigabyte takes a millisecond. Its kernel is written
/// in PTX, so that no fault of the compiler can hide itself.
class Comparer {
public:
  explicit Comparer(const runtime::Device &device);

  /// Fills in `untouched`, `unwritten`, `differing` and `suspects`, counted from these addresses.
  Finding compare(CUdeviceptr adopted, CUdeviceptr checked, std::int64_t count, DType type,
                  const Probe &probe);

  /// The bits of these elements, in one trip to the device.
  std::vector<std::uint64_t> gather(CUdeviceptr start, DType type,
                                    std::span<const std::int64_t> elements);

  static std::string_view ptx();

private:
  runtime::Device device;
  runtime::DeviceBuffer tally, gathered;
  CUfunction comparing = nullptr, gathering = nullptr;
};

} // namespace heddle::tuner
