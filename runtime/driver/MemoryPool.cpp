#include "runtime/driver/MemoryPool.h"

#include "runtime/plan/Message.h"

#include <atomic>
#include <map>
#include <utility>

namespace heddle::runtime {

class MemoryPool::Shared {
public:
  static std::shared_ptr<Shared> of(const Device &device) {
    // Never destroyed, since a kernel may be called as the process exits.
    static auto &mutex = *new std::mutex;
    static auto &pools = *new std::map<std::pair<const Driver *, CUdevice>, std::weak_ptr<Shared>>;
    std::lock_guard lock(mutex);
    std::weak_ptr<Shared> &known = pools[{&device.driver(), device.handle()}];
    std::shared_ptr<Shared> pool = known.lock();
    if (!pool)
      known = pool = std::make_shared<Shared>(device);
    return pool;
  }

  explicit Shared(const Device &device) : driver(device.driver()) {
    CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                              .location = {CU_MEM_LOCATION_TYPE_DEVICE, device.handle()}};
    if (device.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED))
      check(driver, driver.cuMemPoolCreate(&handle, &properties), "making a memory pool");
  }
  Shared(const Shared &) = delete;
  Shared &operator=(const Shared &) = delete;
  ~Shared() {
    if (handle)
      driver.cuMemPoolDestroy(handle);
  }

  void addNeed(std::size_t bytes) {
    neededBytes += bytes;
    keep(UINT64_MAX);
  }

  /// Memory whose last use the host has not waited for goes at the next synchronisation.
  void removeNeed(std::size_t bytes) {
    // The driver takes memory in large pieces, and would give back one that is partly needed.
    constexpr std::size_t slack = 64 << 20;
    std::size_t remaining = neededBytes -= bytes;
    keep(remaining + slack);
    if (handle)
      driver.cuMemPoolTrimTo(handle, remaining);
  }

  CUmemoryPool handle = nullptr;

private:
  void keep(cuuint64_t bytes) {
    if (handle)
      driver.cuMemPoolSetAttribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes);
  }

  const Driver &driver;
  /// The sum of each share's largest allocation.
  std::atomic<std::size_t> neededBytes = 0;
};

MemoryPool::~MemoryPool() {
  if (!shared)
    return;
  RelaxedCapture relaxed(device.driver());
  std::exchange(shared, nullptr)->removeNeed(largestBytes);
}

CUmemoryPool MemoryPool::handleFor(std::size_t bytes) {
  std::lock_guard lock(mutex);
  if (!shared)
    shared = Shared::of(device);
  if (bytes > largestBytes)
    shared->addNeed(bytes - std::exchange(largestBytes, bytes));
  return shared->handle;
}

StreamBuffer::StreamBuffer(MemoryPool &pool, std::size_t bytes, CUstream stream)
    : driver(pool.device.driver()), scope(pool.device), relaxed(driver), stream(stream) {
  if (bytes == 0)
    return;
  CUmemoryPool handle = pool.handleFor(bytes);
  CUresult result = handle ? driver.cuMemAllocFromPoolAsync(&pointer, bytes, handle, stream)
                           : driver.cuMemAlloc(&pointer, bytes);
  if (result != CUDA_SUCCESS)
    failInDriver(driver, result, concat("allocating a workspace of ", bytes, " bytes"));
  if (handle)
    return;
  plain.emplace(pool.device, [free = driver.cuMemFree, address = pointer] { free(address); });
  plain->useOn(stream);
  isCaptured = isCapturing(driver, stream);
}

StreamBuffer::~StreamBuffer() {
  if (plain && !isCaptured)
    driver.cuStreamSynchronize(stream);
  else if (!plain && pointer != 0)
    driver.cuMemFreeAsync(pointer, stream);
}

} // namespace heddle::runtime
