#include "runtime/driver/MemoryPool.h"

#include "runtime/plan/Message.h"

#include <map>

namespace heddle::runtime {
namespace {

using SharedPool = std::shared_ptr<CUmemPoolHandle_st>;

SharedPool createPool(const Device &device) {
  const Driver &driver = device.driver();
  CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, device.handle()}};
  CUmemoryPool handle = nullptr;
  check(driver, driver.cuMemPoolCreate(&handle, &properties), "making a memory pool");
  SharedPool pool(handle, driver.cuMemPoolDestroy);
  cuuint64_t keptBytes = UINT64_MAX;
  check(driver, driver.cuMemPoolSetAttribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keptBytes),
        "telling the memory pool to keep its memory");
  return pool;
}

SharedPool openPool(const Device &device) {
  if (!device.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED))
    return nullptr;
  // Never destroyed, since a kernel may be called as the process exits.
  static auto &mutex = *new std::mutex;
  static auto &pools = *new std::map<std::pair<const Driver *, CUdevice>, SharedPool::weak_type>;
  std::lock_guard lock(mutex);
  SharedPool::weak_type &known = pools[{&device.driver(), device.handle()}];
  SharedPool pool = known.lock();
  if (!pool)
    known = pool = createPool(device);
  return pool;
}

} // namespace

MemoryPool::~MemoryPool() {
  if (!shared || !*shared)
    return;
  RelaxedCapture relaxed(device.driver());
  // The kernels that remain may need far less.
  device.driver().cuMemPoolTrimTo(shared->get(), 0);
  shared.reset();
}

CUmemoryPool MemoryPool::handle() {
  std::lock_guard lock(mutex);
  if (!shared)
    shared = openPool(device);
  return shared->get();
}

StreamBuffer::StreamBuffer(MemoryPool &pool, std::size_t bytes, CUstream stream)
    : driver(pool.device.driver()), scope(pool.device), relaxed(driver), stream(stream) {
  if (bytes == 0)
    return;
  CUmemoryPool handle = pool.handle();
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
