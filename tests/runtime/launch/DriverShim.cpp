#include "tests/runtime/launch/DriverShim.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FORWARD(name, parameters, arguments)                                                       \
  __attribute__((visibility("default"))) CUresult name parameters {                                \
    return heddle::runtime::shimmedDriver().name arguments;                                        \
  }
// NOLINTEND(bugprone-macro-parentheses)

FORWARD(cuInit, (unsigned a), (a))
FORWARD(cuGetErrorString, (CUresult a, const char **b), (a, b))
FORWARD(cuDeviceGet, (CUdevice * a, int b), (a, b))
FORWARD(cuDeviceGetAttribute, (int *a, CUdevice_attribute b, CUdevice c), (a, b, c))
FORWARD(cuDevicePrimaryCtxRetain, (CUcontext * a, CUdevice b), (a, b))
FORWARD(cuDevicePrimaryCtxRelease, (CUdevice a), (a))
FORWARD(cuCtxSetCurrent, (CUcontext a), (a))
FORWARD(cuCtxGetCurrent, (CUcontext * a), (a))
FORWARD(cuCtxGetDevResource, (CUcontext a, CUdevResource *b, CUdevResourceType c), (a, b, c))
FORWARD(cuCtxGetDevice, (CUdevice * a), (a))
FORWARD(cuCtxGetId, (CUcontext a, unsigned long long *b), (a, b))
FORWARD(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode * a), (a))
FORWARD(cuUserObjectCreate, (CUuserObject * a, void *b, CUhostFn c, unsigned d, unsigned e),
        (a, b, c, d, e))
FORWARD(cuUserObjectRelease, (CUuserObject a, unsigned b), (a, b))
FORWARD(cuGraphRetainUserObject, (CUgraph a, CUuserObject b, unsigned c, unsigned d), (a, b, c, d))
FORWARD(cuMemAlloc, (CUdeviceptr * a, size_t b), (a, b))
FORWARD(cuMemFree, (CUdeviceptr a), (a))
FORWARD(cuMemcpyHtoD, (CUdeviceptr a, const void *b, size_t c), (a, b, c))
FORWARD(cuMemcpyDtoH, (void *a, CUdeviceptr b, size_t c), (a, b, c))
FORWARD(cuModuleLoadDataEx, (CUmodule * a, const void *b, unsigned c, CUjit_option *d, void **e),
        (a, b, c, d, e))
FORWARD(cuModuleUnload, (CUmodule a), (a))
FORWARD(cuModuleGetFunction, (CUfunction * a, CUmodule b, const char *c), (a, b, c))
FORWARD(cuFuncGetAttribute, (int *a, CUfunction_attribute b, CUfunction c), (a, b, c))
FORWARD(cuFuncSetAttribute, (CUfunction a, CUfunction_attribute b, int c), (a, b, c))
FORWARD(cuOccupancyMaxActiveClusters, (int *a, CUfunction b, const CUlaunchConfig *c), (a, b, c))
FORWARD(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *a, CUfunction b, int c, size_t d),
        (a, b, c, d))
FORWARD(cuLaunchKernelEx, (const CUlaunchConfig *a, CUfunction b, void **c, void **d), (a, b, c, d))
FORWARD(cuTensorMapEncodeTiled,
        (CUtensorMap * a, CUtensorMapDataType b, cuuint32_t c, void *d, const cuuint64_t *e,
         const cuuint64_t *f, const cuuint32_t *g, const cuuint32_t *h, CUtensorMapInterleave i,
         CUtensorMapSwizzle j, CUtensorMapL2promotion k, CUtensorMapFloatOOBfill l),
        (a, b, c, d, e, f, g, h, i, j, k, l))

__attribute__((visibility("default"))) CUresult cuStreamGetCaptureInfo(
    CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
    const CUgraphNode **nodes, const CUgraphEdgeData **, size_t *count) {
  return heddle::runtime::shimmedDriver().cuStreamGetCaptureInfo_v2(stream, status, id, graph,
                                                                    nodes, count);
}
