#pragma once

#include "runtime/driver/Capture.h"

#include <mutex>

namespace heddle::runtime {

/// A share in Heddle's own memory pool on a GPU, which all kernels draw their workspaces from.
///
/// The driver's default pool would hand its memory back at each synchronisation, and its settings
/// are the application's. This one keeps all that it has until a share ends, and then as much as
/// the others have needed.
class MemoryPool {
public:
  explicit MemoryPool(Device device) : device(std::move(device)) {}
  MemoryPool(const MemoryPool &) = delete;
  MemoryPool &operator=(const MemoryPool &) = delete;
  ~MemoryPool();

  /// For an allocation of that size. Null if the GPU has no pools, as some virtual ones do not.
  CUmemoryPool handleFor(std::size_t bytes);

  const Device device;

private:
  class Shared;

  std::mutex mutex;
  std::shared_ptr<Shared> shared;
  std::size_t largestBytes = 0;
};

/// Device memory for the work that is put on a stream while this lives, also under graph capture.
/// Where there are no pools it is plain memory, and ending it waits for the stream.
class StreamBuffer {
public:
  StreamBuffer(MemoryPool &pool, std::size_t bytes, CUstream stream);
  StreamBuffer(const StreamBuffer &) = delete;
  StreamBuffer &operator=(const StreamBuffer &) = delete;
  ~StreamBuffer();

  CUdeviceptr address() const { return pointer; }

private:
  const Driver &driver;
  Device::Scope scope;
  RelaxedCapture relaxed;
  CUstream stream;
  CUdeviceptr pointer = 0;
  std::optional<GraphResource> plain;
  bool isCaptured = false;
};

} // namespace heddle::runtime
