// Allocation, copies, and tensor maps.

#include "runtime/emulator/TensorMap.h"
#include "runtime/emulator/driver/Device.h"

#include <cstring>
#include <variant>

namespace heddle::emulator {
namespace {

uint8_t *deviceBytes(CUdeviceptr address, size_t size) {
  if (size && !device().memory.find(address, size))
    refuse(CUDA_ERROR_INVALID_VALUE, "no buffer of the device holds the ", size, " bytes at ",
           Hex{address});
  return hostPointer(address);
}

void allocate(CUdeviceptr *address, size_t size) {
  refuseUnderCapture("cuMemAlloc");
  required(address);
  *address = device().memory.allocate(size);
}

void release(CUdeviceptr address) {
  refuseUnderCapture("cuMemFree");
  if (address)
    device().memory.free(address);
}

/// A pool keeps no memory, so that a use after a free is always caught.
Registry<CUmemoryPool, std::monostate> &pools() {
  static auto *registry = new Registry<CUmemoryPool, std::monostate>("memory pool");
  return *registry;
}

void createPool(CUmemoryPool *pool, const CUmemPoolProps *) { required(pool) = pools().add({}); }

void allocateInStream(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
  pools()[pool];
  submit(stream, [] {});
  required(address);
  *address = device().memory.allocate(size);
  if (isCapturing(stream))
    submit(stream, [at = *address, size] { std::memset(deviceBytes(at, size), poisonByte, size); });
}

/// Memory that a captured call frees belongs to the graph, and goes when the graph does.
void releaseInStream(CUdeviceptr address, CUstream stream) {
  submit(stream, [] {});
  if (address && !device().memory.isAllocation(address))
    refuse(CUDA_ERROR_INVALID_VALUE, Hex{address}, " is not the start of an allocation");
  std::shared_ptr<void> owner(nullptr, [address](void *) {
    if (device().memory.isAllocation(address))
      device().memory.free(address);
  });
  submit(stream, [owner] {});
}

void getInfo(size_t *available, size_t *total) {
  required(total) = GlobalMemory::capacity;
  required(available) = GlobalMemory::capacity - device().memory.allocatedBytes();
}

void registerRange(void *start, size_t size, unsigned) {
  device().memory.registerRange(reinterpret_cast<uint64_t>(start), size);
}

void unregisterRange(void *start) {
  device().memory.unregisterRange(reinterpret_cast<uint64_t>(start));
}

void copyNow(void *to, const void *from, size_t size) {
  if (size && (!to || !from))
    refuse(CUDA_ERROR_INVALID_VALUE, "an address is null");
  submit(nullptr, [=] {
    std::copy_n(static_cast<const uint8_t *>(from), size, static_cast<uint8_t *>(to));
  });
}

void copyIn(CUdeviceptr to, const void *from, size_t size) {
  copyNow(deviceBytes(to, size), from, size);
}

void copyOut(void *to, CUdeviceptr from, size_t size) {
  copyNow(to, deviceBytes(from, size), size);
}

void copyWithin(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  submit(stream, [=] { std::copy_n(deviceBytes(from, size), size, deviceBytes(to, size)); });
}

void fill(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
  submit(stream, [=] { std::fill_n(deviceBytes(to, size), size, value); });
}

/// As with the real driver, an unknown address is no error: all its attributes are zero.
void getPointerAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                          CUdeviceptr address) {
  const GlobalMemory::Range *found = device().memory.find(address, 1);
  GlobalMemory::Range range = found ? *found : GlobalMemory::Range{};
  for (unsigned i = 0; i < count; ++i) {
    auto answer = [&]<typename Value>(Value value) {
      required(static_cast<Value *>((&required(values))[i])) = found ? value : Value{};
    };
    switch ((&required(attributes))[i]) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      answer(device().context());
      break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      answer(unsigned{device().memory.isAllocation(range.start) ? CU_MEMORYTYPE_DEVICE
                                                                : CU_MEMORYTYPE_HOST});
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      answer(address);
      break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      answer(0);
      break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      answer(range.start);
      break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      answer(range.end - range.start);
      break;
    default:
      refuse(CUDA_ERROR_INVALID_VALUE, "the emulator has no pointer attribute ", attributes[i]);
    }
  }
}

template <typename... Arguments>
void encodeTensorMap(Arguments... arguments) {
  if (device().settings.computeCapability < 90)
    refuse(CUDA_ERROR_NOT_SUPPORTED, "tensor maps need compute capability 9.0");
  TensorMap::encode(arguments...);
}

} // namespace

void addMemoryFunctions(runtime::Driver &driver) {
  entry<allocate>(driver.cuMemAlloc);
  entry<release>(driver.cuMemFree);
  entry<createPool, false>(driver.cuMemPoolCreate);
  entry<[](CUmemoryPool pool) { pools().remove(pool); }, false>(driver.cuMemPoolDestroy);
  entry<[](CUmemoryPool pool, auto...) { pools()[pool]; }, false>(driver.cuMemPoolSetAttribute);
  entry<[](CUmemoryPool pool, size_t) { pools()[pool]; }, false>(driver.cuMemPoolTrimTo);
  entry<allocateInStream>(driver.cuMemAllocFromPoolAsync);
  entry<releaseInStream>(driver.cuMemFreeAsync);
  entry<getInfo>(driver.cuMemGetInfo);
  entry<registerRange>(driver.cuMemHostRegister);
  entry<unregisterRange>(driver.cuMemHostUnregister);
  entry<copyIn>(driver.cuMemcpyHtoD);
  entry<copyOut>(driver.cuMemcpyDtoH);
  entry<copyWithin>(driver.cuMemcpyDtoDAsync);
  entry<fill>(driver.cuMemsetD8Async);
  entry<getPointerAttributes, false>(driver.cuPointerGetAttributes);
  entry<[](auto... arguments) { encodeTensorMap(arguments...); }>(driver.cuTensorMapEncodeTiled);
}

} // namespace heddle::emulator
