#include "api/Occupancy.h"

#include "runtime/plan/Message.h"

#include <cuda_occupancy.h>

namespace heddle::api {

Occupancy Occupancy::of(const plan::Launch &launch, int registers, const compiler::Target &target) {
  constexpr int warpSize = 32, reservedSharedBytes = 1024;
  int capability = std::stoi(target.arch.substr(3));
  cudaOccDeviceProp card;
  card.computeMajor = capability / 10;
  card.computeMinor = capability % 10;
  card.numSms = target.smCount;
  card.warpSize = warpSize;
  card.maxThreadsPerBlock = 1024;
  card.maxThreadsPerMultiprocessor = target.threadsPerSm;
  card.regsPerBlock = card.regsPerMultiprocessor = target.registersPerSm;
  card.sharedMemPerBlock = 48 << 10;
  card.sharedMemPerBlockOptin = target.sharedBytesPerBlock;
  card.reservedSharedMemPerBlock = reservedSharedBytes;
  card.sharedMemPerMultiprocessor = target.sharedBytesPerBlock + reservedSharedBytes;

  cudaOccFuncAttributes function;
  function.maxThreadsPerBlock = launch.threadsPerBlock;
  function.numRegs = registers;
  function.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  function.maxDynamicSharedSizeBytes = launch.sharedBytes;

  cudaOccDeviceState state;
  cudaOccResult result{};
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &function, &state,
                                              launch.threadsPerBlock,
                                              launch.sharedBytes) != CUDA_OCC_SUCCESS)
    fail("cannot work out the occupancy of '", launch.entry, "' on ", target.arch);

  Occupancy occupancy{.blocks = result.activeBlocksPerMultiprocessor,
                      .mostWarps = card.maxThreadsPerMultiprocessor / warpSize};
  occupancy.warps = occupancy.blocks * ((launch.threadsPerBlock + warpSize - 1) / warpSize);
  for (auto [factor, name] :
       {std::pair(OCC_LIMIT_REGISTERS, "registers"),
        std::pair(OCC_LIMIT_SHARED_MEMORY, "shared memory"), std::pair(OCC_LIMIT_WARPS, "warps"),
        std::pair(OCC_LIMIT_BLOCKS, "blocks")})
    if (result.limitingFactors & factor)
      occupancy.limits.emplace_back(name);
  return occupancy;
}

} // namespace heddle::api
