#pragma once

#include "runtime/driver/Device.h"

#include <optional>

namespace heddle::runtime {

/// Mapped device memory that the L2 compresses on its way to DRAM. It saves bandwidth on data with
/// many equal words, and never space.
struct CompressibleMemory {
  /// Nothing if the GPU has no such memory, or no more of it.
  static std::optional<CompressibleMemory> allocate(const Device &device, std::size_t bytes);
  /// Waits for the context, which must be current.
  void free(const Driver &driver) const;

  CUdeviceptr address = 0;
  std::size_t mappedBytes = 0;
};

} // namespace heddle::runtime
