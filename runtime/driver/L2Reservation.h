#pragma once

#include "runtime/driver/Device.h"

namespace heddle::runtime {

/// A part of the L2 that a context sets aside for persisting accesses. Those of one GPU add up, to
/// the most that it allows. When the last one ends, the limit is what it was before the first.
class L2Reservation {
public:
  /// Gets nothing where the GPU cannot set any aside, as under MIG.
  L2Reservation(Device device, std::size_t bytes);
  L2Reservation(const L2Reservation &) = delete;
  L2Reservation &operator=(const L2Reservation &) = delete;
  ~L2Reservation();

  /// For a launch that is to keep those bytes in the L2. Of more than fit, a share persists, so
  /// that they do not evict one another. It has no bytes if nothing was set aside.
  CUaccessPolicyWindow windowOver(CUdeviceptr address, std::size_t bytes) const;

private:
  Device device;
  std::size_t granted = 0, largestWindow = 0, largestLimit = 0;
};

} // namespace heddle::runtime
