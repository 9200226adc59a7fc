#pragma once

#include "runtime/driver/Driver.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace heddle::runtime {

/// NVIDIA's driver, loaded and initialised on first use. Throws `Error` with what was found and
/// what is needed if it is missing or too old, or sees no GPU. A function that an older driver
/// lacks returns `CUDA_ERROR_NOT_SUPPORTED`.
const Driver &nvidiaDriver();

/// Loads the driver from a library of another name.
Driver loadDriver(const std::string &library);

/// Whether `Device(nvidiaDriver())` would succeed.
bool hasGpu();

/// Such as "13.0", for the driver's 13000.
std::string cudaVersionText(int version);

[[noreturn]] void failInDriver(const Driver &driver, CUresult result, std::string_view doing);

/// Throws an `Error` that reads "`doing` failed: " and the driver's words.
inline void check(const Driver &driver, CUresult result, std::string_view doing) {
  if (result != CUDA_SUCCESS)
    failInDriver(driver, result, doing);
}

struct DeviceFacts {
  std::string name;
  int ordinal = 0;
  int major = 0, minor = 0;
  /// The best target for it. GPUs that have none of their own get "sm_89" as PTX.
  std::string arch;
  /// Those of the context, which in a green one are fewer than the GPU has.
  int smCount = 0;
  /// The most that a block may ask for.
  int sharedBytesPerBlock = 0;
  int l2Bytes = 0;
  int driverVersion = 0;
};

/// A context of the real driver or the emulator's. Copies refer to the same one. The driver's table
/// must outlive it.
class Device {
public:
  /// The primary context of a GPU. Refuses one older than sm_80.
  explicit Device(const Driver &driver, int ordinal = 0);

  /// The context in which work on `stream` would run: the stream's, else the thread's, else null.
  static CUcontext contextOf(const Driver &driver, CUstream stream);
  /// A context that the caller owns; for null, the primary context of the first GPU.
  static Device fromContext(const Driver &driver, CUcontext context);
  static Device ofStream(const Driver &driver, CUstream stream) {
    return fromContext(driver, contextOf(driver, stream));
  }

  /// A green context with that many of this one's SMs, or the next larger number that the GPU
  /// allows. Nothing if there is no such number, or the driver has no green contexts.
  std::optional<Device> partWith(int smCount) const;

  const Driver &driver() const;
  CUcontext context() const;
  /// Unlike the context's address, never used again by a later context.
  std::uint64_t contextId() const;
  CUdevice handle() const;
  const DeviceFacts &facts() const;
  int attribute(CUdevice_attribute which) const;
  /// On the PCI bus, which is how NVML knows the GPU.
  std::string busId() const;

  /// Whether to load code for `arch` as a cubin. If not, load its PTX.
  bool takesCubin(std::string_view arch) const;
  /// The driver's cubin for `ptx`. It leaves the GPU alone, and many threads may ask at once.
  std::string assemble(std::string ptx) const;

  /// Waits for the stream, and reports a fault in its kernels.
  void synchronize(CUstream stream = nullptr) const;

  /// Refuses host memory, and that of another GPU, calling the tensor `name`.
  void checkReachable(std::uint64_t address, std::string_view name) const;

  /// Makes the context current for a while. Everything in `runtime` does so by itself.
  class Scope {
  public:
    explicit Scope(const Device &device);
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();

  private:
    const Driver *pushedOn = nullptr;
  };

  /// Runs `free` in the context, unless the context is gone and has taken everything with it.
  template <typename Free>
  void release(Free free) const noexcept {
    CUcontext popped = nullptr;
    if (!isAlive() || driver().cuCtxPushCurrent(context()) != CUDA_SUCCESS)
      return;
    free();
    driver().cuCtxPopCurrent(&popped);
  }

private:
  bool isAlive() const;

  struct State;
  Device() = default;
  std::shared_ptr<State> state;
};

/// Device memory, aligned to 256 bytes. With no bytes its address is 0.
class DeviceBuffer {
public:
  DeviceBuffer(Device device, std::size_t bytes);
  DeviceBuffer(Device device, std::span<const std::byte> contents);
  /// In `CompressibleMemory` if the GPU grants it, and else in plain memory.
  static DeviceBuffer compressible(const Device &device, std::size_t bytes);
  DeviceBuffer(DeviceBuffer &&other) noexcept;
  DeviceBuffer &operator=(DeviceBuffer &&other) noexcept;
  ~DeviceBuffer();

  CUdeviceptr address() const { return pointer; }
  std::size_t size() const { return byteCount; }
  bool isCompressible() const { return mappedBytes > 0; }

  /// These are ordered with the default stream, and wait.
  void write(std::span<const std::byte> from, std::size_t offset = 0);
  void read(std::span<std::byte> to, std::size_t offset = 0) const;
  /// Only enqueues.
  void fill(std::uint8_t value, CUstream stream = nullptr);

private:
  void checkRange(std::size_t offset, std::size_t bytes) const;

  Device owner;
  CUdeviceptr pointer = 0;
  std::size_t byteCount, mappedBytes = 0;
};

} // namespace heddle::runtime
