#pragma once

#include <cuda.h>

/// `cuda.h` now declares only a third version, which drivers before CUDA 12.3 lack.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status,
                                              cuuint64_t *id, CUgraph *graph,
                                              const CUgraphNode **dependencies,
                                              size_t *dependencyCount);

namespace heddle::runtime {

/// The functions of the CUDA Driver API that we call. `cuda.h` renames some with macros, such as
/// `cuMemAlloc` to `cuMemAlloc_v2`, and that applies to the members of `Driver` alike.
#define HEDDLE_DRIVER_FUNCTIONS(X)                                                                 \
  X(cuInit)                                                                                        \
  X(cuDriverGetVersion)                                                                            \
  X(cuGetErrorName)                                                                                \
  X(cuGetErrorString)                                                                              \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetName)                                                                               \
  X(cuDeviceGetAttribute)                                                                          \
  X(cuDeviceGetPCIBusId)                                                                           \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuDevicePrimaryCtxRelease)                                                                     \
  X(cuCtxGetCurrent)                                                                               \
  X(cuCtxSetCurrent)                                                                               \
  X(cuCtxPushCurrent)                                                                              \
  X(cuCtxPopCurrent)                                                                               \
  X(cuCtxGetDevice)                                                                                \
  X(cuCtxGetId)                                                                                    \
  X(cuCtxSynchronize)                                                                              \
  X(cuCtxGetLimit)                                                                                 \
  X(cuCtxSetLimit)                                                                                 \
  X(cuCtxResetPersistingL2Cache)                                                                   \
  X(cuCtxEnablePeerAccess)                                                                         \
  X(cuCtxDisablePeerAccess)                                                                        \
  X(cuCtxGetDevResource)                                                                           \
  X(cuDevSmResourceSplitByCount)                                                                   \
  X(cuDevResourceGenerateDesc)                                                                     \
  X(cuGreenCtxCreate)                                                                              \
  X(cuGreenCtxDestroy)                                                                             \
  X(cuCtxFromGreenCtx)                                                                             \
  X(cuLinkCreate)                                                                                  \
  X(cuLinkAddData)                                                                                 \
  X(cuLinkComplete)                                                                                \
  X(cuLinkDestroy)                                                                                 \
  X(cuModuleLoadDataEx)                                                                            \
  X(cuModuleUnload)                                                                                \
  X(cuModuleGetFunction)                                                                           \
  X(cuFuncGetAttribute)                                                                            \
  X(cuFuncSetAttribute)                                                                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor)                                                   \
  X(cuOccupancyMaxActiveClusters)                                                                  \
  X(cuLaunchKernelEx)                                                                              \
  X(cuTensorMapEncodeTiled)                                                                        \
  X(cuMemAlloc)                                                                                    \
  X(cuMemFree)                                                                                     \
  X(cuMemPoolCreate)                                                                               \
  X(cuMemPoolDestroy)                                                                              \
  X(cuMemPoolSetAttribute)                                                                         \
  X(cuMemPoolTrimTo)                                                                               \
  X(cuMemAllocFromPoolAsync)                                                                       \
  X(cuMemFreeAsync)                                                                                \
  X(cuMemGetAllocationGranularity)                                                                 \
  X(cuMemGetAllocationPropertiesFromHandle)                                                        \
  X(cuMemCreate)                                                                                   \
  X(cuMemRelease)                                                                                  \
  X(cuMemAddressReserve)                                                                           \
  X(cuMemAddressFree)                                                                              \
  X(cuMemMap)                                                                                      \
  X(cuMemUnmap)                                                                                    \
  X(cuMemSetAccess)                                                                                \
  X(cuMemGetInfo)                                                                                  \
  X(cuMemHostRegister)                                                                             \
  X(cuMemHostUnregister)                                                                           \
  X(cuMemcpyHtoD)                                                                                  \
  X(cuMemcpyDtoH)                                                                                  \
  X(cuMemcpyDtoDAsync)                                                                             \
  X(cuMemsetD8Async)                                                                               \
  X(cuPointerGetAttributes)                                                                        \
  X(cuStreamCreate)                                                                                \
  X(cuStreamDestroy)                                                                               \
  X(cuStreamGetCtx)                                                                                \
  X(cuStreamGetGreenCtx)                                                                           \
  X(cuStreamQuery)                                                                                 \
  X(cuStreamSynchronize)                                                                           \
  X(cuStreamWaitEvent)                                                                             \
  X(cuStreamIsCapturing)                                                                           \
  X(cuStreamGetCaptureInfo_v2)                                                                     \
  X(cuStreamBeginCapture)                                                                          \
  X(cuStreamEndCapture)                                                                            \
  X(cuThreadExchangeStreamCaptureMode)                                                             \
  X(cuGraphInstantiateWithFlags)                                                                   \
  X(cuGraphLaunch)                                                                                 \
  X(cuGraphDestroy)                                                                                \
  X(cuGraphExecDestroy)                                                                            \
  X(cuGraphRetainUserObject)                                                                       \
  X(cuUserObjectCreate)                                                                            \
  X(cuUserObjectRelease)                                                                           \
  X(cuEventCreate)                                                                                 \
  X(cuEventDestroy)                                                                                \
  X(cuEventRecord)                                                                                 \
  X(cuEventSynchronize)                                                                            \
  X(cuEventElapsedTime)

/// Stands in for a function that a driver lacks.
template <typename... Arguments>
CUresult unsupported(Arguments...) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

/// A table of driver functions: NVIDIA's, loaded at run time, or the emulator's.
struct Driver {
  // NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming)
#define HEDDLE_DECLARE(name) decltype(&::name) name = unsupported;
  HEDDLE_DRIVER_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
  // NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)

  /// The emulator loads PTX, not cubins, and measures no time. After a fault in a kernel, its
  /// `cuGetErrorString` describes that fault in full.
  bool isEmulator = false;
};

} // namespace heddle::runtime
