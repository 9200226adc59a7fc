#include "runtime/driver/CompressibleMemory.h"

namespace heddle::runtime {

std::optional<CompressibleMemory> CompressibleMemory::allocate(const Device &device,
                                                               std::size_t bytes) {
  if (bytes == 0 || !device.attribute(CU_DEVICE_ATTRIBUTE_GENERIC_COMPRESSION_SUPPORTED))
    return std::nullopt;
  const Driver &driver = device.driver();
  Device::Scope scope(device);
  CUmemAllocationProp wanted{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                             .location = {CU_MEM_LOCATION_TYPE_DEVICE, device.handle()},
                             .allocFlags = {.compressionType = CU_MEM_ALLOCATION_COMP_GENERIC}};
  std::size_t page = 0;
  check(driver,
        driver.cuMemGetAllocationGranularity(&page, &wanted, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "asking for the page size of compressible memory");
  CompressibleMemory memory{.mappedBytes = (bytes + page - 1) / page * page};
  CUmemGenericAllocationHandle handle = 0;
  if (memory.mappedBytes < bytes ||
      driver.cuMemCreate(&handle, memory.mappedBytes, &wanted, 0) != CUDA_SUCCESS)
    return std::nullopt;

  // The driver may grant plain memory without saying so.
  CUmemAllocationProp granted{};
  CUmemAccessDesc access{wanted.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  bool isUsable =
      driver.cuMemGetAllocationPropertiesFromHandle(&granted, handle) == CUDA_SUCCESS &&
      granted.allocFlags.compressionType == CU_MEM_ALLOCATION_COMP_GENERIC &&
      driver.cuMemAddressReserve(&memory.address, memory.mappedBytes, 0, 0, 0) == CUDA_SUCCESS &&
      driver.cuMemMap(memory.address, memory.mappedBytes, 0, handle, 0) == CUDA_SUCCESS &&
      driver.cuMemSetAccess(memory.address, memory.mappedBytes, &access, 1) == CUDA_SUCCESS;
  // From here on the mapping keeps the memory.
  driver.cuMemRelease(handle);
  if (isUsable)
    return memory;
  if (memory.address)
    memory.free(driver);
  return std::nullopt;
}

void CompressibleMemory::free(const Driver &driver) const {
  driver.cuCtxSynchronize();
  driver.cuMemUnmap(address, mappedBytes);
  driver.cuMemAddressFree(address, mappedBytes);
}

} // namespace heddle::runtime
