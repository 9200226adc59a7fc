/// What `runtime/launch` does for a call, in C, for headers that must stand alone.

#include "runtime/plan/CText.h"

namespace heddle::plan::c {

std::string_view supportCode() {
  return R"(#ifndef HEDDLE1_SUPPORT
#define HEDDLE1_SUPPORT

/* cuda.h has unnamed unions. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpedantic"
#include <cuda.h>
#pragma GCC diagnostic pop
#include <stddef.h>
#include <stdint.h>
#include <string.h>

__extension__ typedef __int128 heddle1_wide;

/* Before C11, cuda.h does not align a tensor map. */
typedef struct { CUtensorMap map __attribute__((aligned(128))); } heddle1_map;

/* The bytes that a tensor may touch. */
typedef struct { heddle1_wide first, end; } heddle1_range;

typedef struct {
  const char *entry;
  unsigned blocks_per_cluster, threads, shared_bytes;
  int is_persistent, overlaps_previous;
} heddle1_launch;

typedef struct { CUfunction function; int most_clusters, overlaps_previous; } heddle1_function;

static inline heddle1_wide heddle1_join(int64_t high, uint64_t low) {
  return high * ((heddle1_wide)1 << 64) + low;
}

static inline heddle1_wide heddle1_add(heddle1_wide a, heddle1_wide b, int *overflow) {
  *overflow |= __builtin_add_overflow(a, b, &a);
  return a;
}

static inline heddle1_wide heddle1_multiply(heddle1_wide a, heddle1_wide b, int *overflow) {
  *overflow |= __builtin_mul_overflow(a, b, &a);
  return a;
}

static inline heddle1_wide heddle1_floor_div(heddle1_wide a, heddle1_wide b, int *overflow) {
  if (b == 0 || b == -1) return heddle1_multiply(a, b, overflow);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline heddle1_wide heddle1_mod(heddle1_wide a, heddle1_wide b) {
  if (b == 0 || b == -1) return 0;
  return a % b != 0 && (a < 0) != (b < 0) ? a % b + b : a % b;
}

static inline heddle1_wide heddle1_bit_width(heddle1_wide a) {
  int bits = 0;
  for (; a > 0; a >>= 1) ++bits;
  return bits;
}

/* To nearest even, in a type narrower than float. Adding a large power of two drops the low bits. */
static inline float heddle1_round(double value, int fraction_bits, int least_exponent,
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

/* Fills a tensor's strides, which follow its address in `in`. Those that cannot matter become dense
 * ones. `row_bytes` is negative unless strides count bytes. Returns whether the strides are legal. */
static inline int heddle1_settle(heddle1_wide *in, int rank, const heddle1_wide *shape,
                                 const int64_t *given, int unit, heddle1_wide row_bytes,
                                 int is_output, heddle1_range *range) {
  const heddle1_wide limit = (heddle1_wide)1 << 62;
  heddle1_wide span = 1, *strides = in + 1;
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
    const heddle1_wide extent = shape[d] > 0 ? shape[d] : 1;
    const heddle1_wide stride = given && extent > 1 ? given[d] : span;
    const heddle1_wide size = (stride < 0 ? -stride : stride) * extent;
    if (size * unit >= limit || (is_output && stride == 0)) return 0;
    *(stride < 0 ? &range->first : &range->end) += stride * (extent - 1) * unit;
    strides[d] = stride;
    if (size > span) span = size;
  }
  if (is_empty) range->end = range->first;
  return 1;
}

static inline int heddle1_overlap(heddle1_range a, heddle1_range b) {
  return a.first < a.end && b.first < b.end && a.first < b.end && b.first < a.end;
}

static inline CUresult heddle1_refuse(const char **why, const char *message) {
  if (why) *why = message;
  return CUDA_ERROR_INVALID_VALUE;
}

static inline CUresult heddle1_report(const char **why, CUresult result) {
  if (why && result != CUDA_SUCCESS && cuGetErrorString(result, why) != CUDA_SUCCESS)
    *why = "the driver failed";
  return result;
}

/* `sizes` has a row for each dimension: extent, box, step, and the next one's stride in bytes. */
static inline CUresult heddle1_encode(heddle1_map *map, heddle1_wide address, int rank,
                                      const heddle1_wide (*sizes)[4], CUtensorMapDataType type,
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

static inline void heddle1_configure(CUlaunchConfig *config, CUlaunchAttribute *attributes,
                                     const heddle1_launch *launch, unsigned clusters) {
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

#define HEDDLE1_TRY(call) do { CUresult r = (call); if (r != CUDA_SUCCESS) return r; } while (0)

static inline CUresult heddle1_prepare(CUmodule code, const heddle1_launch *launch,
                                       heddle1_function *out) {
  const CUfunction_attribute shared_limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  CUlaunchConfig config;
  CUlaunchAttribute attributes[2];
  CUdevice device;
  int sms, major, allowed;
  HEDDLE1_TRY(cuCtxGetDevice(&device));
  HEDDLE1_TRY(cuDeviceGetAttribute(&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
  HEDDLE1_TRY(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
#if CUDA_VERSION >= 12040
  { /* A green context has only some of the SMs. */
    CUcontext context;
    CUdevResource part;
    if (cuCtxGetCurrent(&context) == CUDA_SUCCESS &&
        cuCtxGetDevResource(context, &part, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS)
      sms = (int)part.sm.smCount;
  }
#endif
  HEDDLE1_TRY(cuModuleGetFunction(&out->function, code, launch->entry));
  HEDDLE1_TRY(cuFuncGetAttribute(&allowed, shared_limit, out->function));
  if ((int)launch->shared_bytes > allowed)
    HEDDLE1_TRY(cuFuncSetAttribute(out->function, shared_limit, (int)launch->shared_bytes));
  if (launch->blocks_per_cluster > 8)
    HEDDLE1_TRY(
        cuFuncSetAttribute(out->function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
  out->overlaps_previous = launch->overlaps_previous && major >= 9;
  out->most_clusters = INT32_MAX;
  if (launch->is_persistent && launch->blocks_per_cluster > 1) {
    heddle1_configure(&config, attributes, launch, (unsigned)sms);
    HEDDLE1_TRY(cuOccupancyMaxActiveClusters(&out->most_clusters, out->function, &config));
  } else if (launch->is_persistent) {
    HEDDLE1_TRY(cuOccupancyMaxActiveBlocksPerMultiprocessor(
        &out->most_clusters, out->function, (int)launch->threads, launch->shared_bytes));
    out->most_clusters *= sms;
  }
  return out->most_clusters > 0 ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
}

static inline CUresult heddle1_load(CUmodule *code, const void *image, int count,
                                    const heddle1_launch *launches, heddle1_function *functions) {
  CUresult result = cuModuleLoadDataEx(code, image, 0, NULL, NULL);
  int i;
  for (i = 0; i < count && result == CUDA_SUCCESS; ++i)
    if ((result = heddle1_prepare(*code, launches + i, functions + i)) != CUDA_SUCCESS)
      cuModuleUnload(*code);
  if (result != CUDA_SUCCESS) *code = NULL;
  return result;
}

static inline CUresult heddle1_enqueue(const heddle1_launch *launch,
                                       const heddle1_function *function, heddle1_wide clusters,
                                       void **arguments, CUstream stream) {
  CUlaunchConfig config;
  CUlaunchAttribute attributes[2];
  if (clusters <= 0) return CUDA_SUCCESS;
  if (clusters > function->most_clusters) clusters = function->most_clusters;
  heddle1_configure(&config, attributes, launch, (unsigned)clusters);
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
