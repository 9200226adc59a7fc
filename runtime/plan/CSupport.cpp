/// What `runtime/launch` does for a call, in C, for headers that must stand alone.
/// Headers of several releases may meet in one file, so a change needs a new number in the names.

#include "runtime/plan/CText.h"

namespace heddle::plan::c {

std::string_view supportCode() {
  return R"(#ifndef HEDDLE2_SUPPORT
#define HEDDLE2_SUPPORT

/* cuda.h has unnamed unions. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpedantic"
#include <cuda.h>
#pragma GCC diagnostic pop
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

__extension__ typedef __int128 heddle2_wide;

/* Before C11, cuda.h does not align a tensor map. */
typedef struct { CUtensorMap map __attribute__((aligned(128))); } heddle2_map;

/* The bytes that a tensor may touch. */
typedef struct { heddle2_wide first, end; } heddle2_range;

typedef struct {
  const char *entry;
  unsigned blocks_per_cluster, threads, shared_bytes;
  int is_persistent, overlaps_previous;
} heddle2_launch;

typedef struct { const void *code; int target, first_launch, launch_count; } heddle2_image;

typedef struct { CUfunction function; int most_clusters, overlaps_previous; } heddle2_function;

/* A module, which must stay loaded while any graph has captured a launch of it. */
typedef struct heddle2_code {
  CUmodule handle;
  unsigned long long context;
  int graphs;
  struct heddle2_code *next;
} heddle2_code;

static inline heddle2_wide heddle2_join(int64_t high, uint64_t low) {
  return high * ((heddle2_wide)1 << 64) + low;
}

static inline heddle2_wide heddle2_add(heddle2_wide a, heddle2_wide b, int *overflow) {
  *overflow |= __builtin_add_overflow(a, b, &a);
  return a;
}

static inline heddle2_wide heddle2_multiply(heddle2_wide a, heddle2_wide b, int *overflow) {
  *overflow |= __builtin_mul_overflow(a, b, &a);
  return a;
}

static inline heddle2_wide heddle2_floor_div(heddle2_wide a, heddle2_wide b, int *overflow) {
  if (b == 0 || b == -1) return heddle2_multiply(a, b, overflow);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline heddle2_wide heddle2_mod(heddle2_wide a, heddle2_wide b) {
  if (b == 0 || b == -1) return 0;
  return a % b != 0 && (a < 0) != (b < 0) ? a % b + b : a % b;
}

static inline heddle2_wide heddle2_bit_width(heddle2_wide a) {
  int bits = 0;
  for (; a > 0; a >>= 1) ++bits;
  return bits;
}

/* To nearest even, in a type narrower than float. Adding a large power of two drops the low bits. */
static inline float heddle2_round(double value, int fraction_bits, int least_exponent,
                                  double largest, int saturates) {
  double magnitude = __builtin_fabs(value), large;
  volatile double sum;
  uint64_t bits;
  int exponent;
  if (magnitude < 2 * largest) {
    memcpy(&bits, &magnitude, sizeof bits);
    exponent = (int)(bits >> 52) - 1023;
    if (exponent < least_exponent) exponent = least_exponent;
    bits = (uint64_t)(exponent + 1023 + 52 - fraction_bits) << 52;
    memcpy(&large, &bits, sizeof large);
    sum = magnitude + large;
    magnitude = sum - large;
  }
  if (magnitude > largest) magnitude = saturates ? largest : __builtin_inf();
  return (float)(__builtin_signbit(value) ? -magnitude : magnitude);
}

/* Finds only certain overlaps, since interleaved dimensions can be legal. */
static inline int heddle2_repeats(int rank, const heddle2_wide *shape, const heddle2_wide *strides) {
  int inner, outer;
  for (inner = 0; inner < rank; ++inner)
    for (outer = 0; outer < rank && shape[inner] > 1; ++outer) {
      const heddle2_wide step = strides[inner] < 0 ? -strides[inner] : strides[inner];
      const heddle2_wide leap = strides[outer] < 0 ? -strides[outer] : strides[outer];
      if (step == 0 || (outer != inner && shape[outer] > 1 && leap <= step * (shape[inner] - 1) &&
                        leap % step == 0))
        return 1;
    }
  return 0;
}

/* Fills a tensor's strides, which follow its address in `in`. Those that cannot matter become dense
 * ones. `row_bytes` is negative unless strides count bytes. Returns whether the strides are legal. */
static inline int heddle2_settle(heddle2_wide *in, int rank, const heddle2_wide *shape,
                                 const int64_t *given, int unit, heddle2_wide row_bytes,
                                 int is_output, heddle2_range *range) {
  const heddle2_wide limit = (heddle2_wide)1 << 62;
  heddle2_wide span = 1, *strides = in + 1;
  int d, is_empty = 0;
  for (d = 0; d < rank; ++d) is_empty |= shape[d] == 0;
  if (is_empty) in[0] = 0, given = NULL;
  range->first = in[0];
  range->end = in[0] + (row_bytes < 0 ? unit : row_bytes);
  if (row_bytes >= 0) {
    strides[--rank] = 1;
    if (given && given[rank] != 1 && row_bytes > 1) return 0;
    span = row_bytes > 0 ? row_bytes : 1;
  }
  for (d = rank - 1; d >= 0; --d) {
    const heddle2_wide extent = shape[d] > 0 ? shape[d] : 1;
    const heddle2_wide stride = given && extent > 1 ? given[d] : span;
    const heddle2_wide size = (stride < 0 ? -stride : stride) * extent;
    if (size * unit >= limit) return 0;
    *(stride < 0 ? &range->first : &range->end) += stride * (extent - 1) * unit;
    strides[d] = stride;
    if (size > span) span = size;
  }
  if (is_empty) range->end = range->first;
  return !(is_output && given && heddle2_repeats(rank, shape, strides));
}

static inline int heddle2_overlap(heddle2_range a, heddle2_range b) {
  return a.first < a.end && b.first < b.end && a.first < b.end && b.first < a.end;
}

static inline CUresult heddle2_refuse(const char **why, const char *message) {
  if (why) *why = message;
  return CUDA_ERROR_INVALID_VALUE;
}

static inline CUresult heddle2_report(const char **why, CUresult result) {
  if (why && result != CUDA_SUCCESS && cuGetErrorString(result, why) != CUDA_SUCCESS)
    *why = "the driver failed";
  return result;
}

/* `sizes` has a row for each dimension: extent, box, step, and the next one's stride in bytes. */
static inline CUresult heddle2_encode(heddle2_map *map, heddle2_wide address, int rank,
                                      const heddle2_wide (*sizes)[4], CUtensorMapDataType type,
                                      CUtensorMapSwizzle swizzle) {
  cuuint64_t shape[5], strides[5];
  cuuint32_t box[5], steps[5];
  int d;
  memset(map, 0, sizeof *map);
  for (d = 0; d < rank; ++d) {
    if (sizes[d][0] <= 0) return CUDA_SUCCESS;
    shape[d] = (cuuint64_t)sizes[d][0];
    box[d] = (cuuint32_t)sizes[d][1];
    steps[d] = (cuuint32_t)sizes[d][2];
    strides[d] = (cuuint64_t)sizes[d][3];
  }
  return cuTensorMapEncodeTiled(&map->map, type, (cuuint32_t)rank, (void *)(uintptr_t)address, shape,
                                strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static inline void heddle2_configure(CUlaunchConfig *config, CUlaunchAttribute *attributes,
                                     const heddle2_launch *launch, unsigned clusters) {
  memset(config, 0, sizeof *config);
  memset(attributes, 0, 2 * sizeof *attributes);
  config->gridDimX = clusters * launch->blocks_per_cluster;
  config->blockDimX = launch->threads;
  config->gridDimY = config->gridDimZ = config->blockDimY = config->blockDimZ = 1;
  config->sharedMemBytes = launch->shared_bytes;
  config->attrs = attributes;
  if (launch->blocks_per_cluster > 1) {
    attributes->id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes->value.clusterDim.x = launch->blocks_per_cluster;
    attributes->value.clusterDim.y = attributes->value.clusterDim.z = 1;
    config->numAttrs = 1;
  }
}

#define HEDDLE2_TRY(call) do { CUresult r = (call); if (r != CUDA_SUCCESS) return r; } while (0)

static inline CUresult heddle2_prepare(CUmodule code, const heddle2_launch *launch,
                                       heddle2_function *out) {
  const CUfunction_attribute shared_limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  CUlaunchConfig config;
  CUlaunchAttribute attributes[2];
  CUdevice device;
  int sms, major, allowed;
  HEDDLE2_TRY(cuCtxGetDevice(&device));
  HEDDLE2_TRY(cuDeviceGetAttribute(&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
  HEDDLE2_TRY(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
#if CUDA_VERSION >= 12040
  { /* A green context has only some of the SMs. */
    CUcontext context;
    CUdevResource part;
    if (cuCtxGetCurrent(&context) == CUDA_SUCCESS &&
        cuCtxGetDevResource(context, &part, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS)
      sms = (int)part.sm.smCount;
  }
#endif
  HEDDLE2_TRY(cuModuleGetFunction(&out->function, code, launch->entry));
  HEDDLE2_TRY(cuFuncGetAttribute(&allowed, shared_limit, out->function));
  if ((int)launch->shared_bytes > allowed)
    HEDDLE2_TRY(cuFuncSetAttribute(out->function, shared_limit, (int)launch->shared_bytes));
  if (launch->blocks_per_cluster > 8)
    HEDDLE2_TRY(
        cuFuncSetAttribute(out->function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
  out->overlaps_previous = launch->overlaps_previous && major >= 9;
  out->most_clusters = INT32_MAX;
  if (launch->is_persistent && launch->blocks_per_cluster > 1) {
    heddle2_configure(&config, attributes, launch, (unsigned)sms);
    HEDDLE2_TRY(cuOccupancyMaxActiveClusters(&out->most_clusters, out->function, &config));
  } else if (launch->is_persistent) {
    HEDDLE2_TRY(cuOccupancyMaxActiveBlocksPerMultiprocessor(
        &out->most_clusters, out->function, (int)launch->threads, launch->shared_bytes));
    out->most_clusters *= sms;
  }
  return out->most_clusters > 0 ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
}

static inline void heddle2_count_off(void *code) {
  __atomic_sub_fetch(&((heddle2_code *)code)->graphs, 1, __ATOMIC_SEQ_CST);
}

/* If the stream is being captured, gives the graph a user object that keeps the code loaded. */
static inline CUresult heddle2_use(heddle2_code *code, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = NULL;
  CUuserObject object = NULL;
  CUresult result;
#if CUDA_VERSION >= 13000
  HEDDLE2_TRY(cuStreamGetCaptureInfo(stream, &status, NULL, &graph, NULL, NULL, NULL));
#else
  HEDDLE2_TRY(cuStreamGetCaptureInfo(stream, &status, NULL, &graph, NULL, NULL));
#endif
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  HEDDLE2_TRY(
      cuUserObjectCreate(&object, code, heddle2_count_off, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  __atomic_add_fetch(&code->graphs, 1, __ATOMIC_SEQ_CST);
  result = cuGraphRetainUserObject(graph, object, 1, 0);
  cuUserObjectRelease(object, 1);
  return result;
}

/* Unloads `ended`, which may be null, unless a graph holds it. A user object's destructor may not
 * call the driver, so such code waits in a list until a later call in its context finds it unused. */
static inline void heddle2_unload(heddle2_code *ended) {
  static heddle2_code *orphans;
  heddle2_code *code, *next = __atomic_exchange_n(&orphans, (heddle2_code *)NULL, __ATOMIC_SEQ_CST);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  unsigned long long context = ~0ULL;
  cuCtxGetId(NULL, &context);
  if (ended) ended->next = next, next = ended;
  cuThreadExchangeStreamCaptureMode(&mode);
  while ((code = next) != NULL) {
    next = code->next;
    if (__atomic_load_n(&code->graphs, __ATOMIC_SEQ_CST) == 0 &&
        (code == ended || code->context == context)) {
      if (code->handle) cuModuleUnload(code->handle);
      free(code);
    } else {
      while (!__atomic_compare_exchange_n(&orphans, &code->next, code, 0, __ATOMIC_SEQ_CST,
                                          __ATOMIC_SEQ_CST)) {}
    }
  }
  cuThreadExchangeStreamCaptureMode(&mode);
}

static inline CUresult heddle2_load(heddle2_code **loaded, const void *image, int count,
                                    const heddle2_launch *launches, heddle2_function *functions) {
  heddle2_code *code = (heddle2_code *)calloc(1, sizeof *code);
  CUresult result = code ? cuCtxGetId(NULL, &code->context) : CUDA_ERROR_OUT_OF_MEMORY;
  int i;
  if (result == CUDA_SUCCESS) result = cuModuleLoadDataEx(&code->handle, image, 0, NULL, NULL);
  for (i = 0; i < count && result == CUDA_SUCCESS; ++i)
    result = heddle2_prepare(code->handle, launches + i, functions + i);
  *loaded = result == CUDA_SUCCESS ? code : NULL;
  heddle2_unload(result == CUDA_SUCCESS ? NULL : code);
  return result;
}

/* The driver knows best what its GPU takes, so each image is tried in turn. */
static inline CUresult heddle2_choose(heddle2_code **loaded, int *target, const heddle2_image *image,
                                      const heddle2_launch *launches, heddle2_function *functions) {
  for (; image->code; ++image) {
    const CUresult result = heddle2_load(loaded, image->code, image->launch_count,
                                         launches + image->first_launch, functions + image->first_launch);
    *target = image->target;
    if (result != CUDA_ERROR_NO_BINARY_FOR_GPU && result != CUDA_ERROR_INVALID_IMAGE &&
        result != CUDA_ERROR_INVALID_PTX && result != CUDA_ERROR_UNSUPPORTED_PTX_VERSION &&
        result != CUDA_ERROR_INVALID_VALUE && result != CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES &&
        result != CUDA_ERROR_INVALID_CLUSTER_SIZE)
      return result;
  }
  return CUDA_ERROR_NO_BINARY_FOR_GPU;
}

static inline CUresult heddle2_enqueue(const heddle2_launch *launch,
                                       const heddle2_function *function, heddle2_wide clusters,
                                       void **arguments, CUstream stream) {
  CUlaunchConfig config;
  CUlaunchAttribute attributes[2];
  if (clusters <= 0) return CUDA_SUCCESS;
  if (clusters > function->most_clusters) clusters = function->most_clusters;
  heddle2_configure(&config, attributes, launch, (unsigned)clusters);
  config.hStream = stream;
  if (function->overlaps_previous) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
  }
  return cuLaunchKernelEx(&config, function->function, arguments, NULL);
}

#endif
)";
}

} // namespace heddle::plan::c
