#include "tests/runtime/launch/RecordingDriver.h"

#include "runtime/plan/Message.h"

#include <cstdio>
#include <cstring>
#include <set>

namespace heddle::runtime {
namespace {

template <typename... Arguments>
CUresult succeed(Arguments...) {
  return CUDA_SUCCESS;
}

template <int Answer, typename... Arguments>
CUresult answer(int *result, Arguments...) {
  *result = Answer;
  return CUDA_SUCCESS;
}

CUresult getAttribute(int *value, CUdevice_attribute which, CUdevice) {
  *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR            ? recording().major
           : which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT              ? 10
           : which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 232448
           : which == CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE      ? 30000
           : which == CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE     ? 60000
                                                                            : 0;
  return CUDA_SUCCESS;
}

CUresult getFunction(CUfunction *function, CUmodule, const char *name) {
  static std::set<std::string> names;
  *function = reinterpret_cast<CUfunction>(const_cast<char *>(names.insert(name).first->c_str()));
  return CUDA_SUCCESS;
}

/// The map holds its own description.
CUresult encode(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t, void *address,
                const cuuint64_t *shape, const cuuint64_t *strides, const cuuint32_t *box,
                const cuuint32_t *steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill) {
  ++recording().encodedMaps;
  std::snprintf(reinterpret_cast<char *>(map), sizeof *map, "%p %lux%lu/%lu box=%ux%u/%u %d,%d,%d",
                address, shape[0], shape[1], strides[0], box[0], box[1], steps[1], type, swizzle,
                promotion);
  return reinterpret_cast<std::uintptr_t>(map) % 64 == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

template <typename Value>
std::string show(const void *argument) {
  return concat(*static_cast<const Value *>(argument));
}

std::string describe(const CUlaunchAttribute &attribute) {
  if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
    return concat(" cluster=", attribute.value.clusterDim.x);
  if (attribute.id != CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW)
    return concat(" overlap=", attribute.value.programmaticStreamSerializationAllowed);
  const CUaccessPolicyWindow &window = attribute.value.accessPolicyWindow;
  return concat(" persist=", window.base_ptr, "+", window.num_bytes, "*", window.hitRatio);
}

CUresult launch(const CUlaunchConfig *config, CUfunction function, void **arguments, void **) {
  if (recording().isQuiet) {
    ++recording().quietLaunches;
    return CUDA_SUCCESS;
  }
  std::string name = reinterpret_cast<const char *>(function);
  std::string line = concat(name, " ", config->gridDimX * config->gridDimY * config->gridDimZ, "x",
                            config->blockDimX, "+", config->sharedMemBytes);
  for (unsigned i = 0; i < config->numAttrs; ++i)
    line += describe(config->attrs[i]);
  for (char kind : name.substr(name.rfind('_') + 1)) {
    const void *argument = *arguments++;
    line += kind == 'i'   ? " " + show<std::int32_t>(argument)
            : kind == 'l' ? " " + show<std::int64_t>(argument)
            : kind == 'f' ? " " + show<float>(argument)
            : kind == 'd' ? " " + show<double>(argument)
                          : concat(" {", static_cast<const char *>(argument), "}");
  }
  recording().launches.push_back(line);
  return CUDA_SUCCESS;
}

} // namespace

Recording &recording() {
  thread_local Recording state;
  return state;
}

const Driver &recordingDriver() {
  static const Driver table = [] {
    Driver driver;
#define HEDDLE_SUCCEED(name) driver.name = succeed;
    HEDDLE_DRIVER_FUNCTIONS(HEDDLE_SUCCEED)
#undef HEDDLE_SUCCEED
    driver.cuCtxGetDevResource = [](CUcontext, CUdevResource *resource, CUdevResourceType) {
      resource->sm.smCount = recording().smsOfContext;
      return recording().smsOfContext ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
    };
    driver.cuCtxGetLimit = [](std::size_t *bytes, CUlimit) {
      *bytes = recording().persistingBytes;
      return CUDA_SUCCESS;
    };
    driver.cuCtxSetLimit = [](CUlimit, std::size_t bytes) {
      recording().persistingBytes = bytes;
      return CUDA_SUCCESS;
    };
    driver.cuCtxResetPersistingL2Cache = [] {
      ++recording().l2Resets;
      return CUDA_SUCCESS;
    };
    driver.cuDeviceGetCount = answer<1>;
    driver.cuFuncGetAttribute = answer<49152>;
    driver.cuOccupancyMaxActiveBlocksPerMultiprocessor = answer<2>;
    driver.cuOccupancyMaxActiveClusters = answer<7>;
    driver.cuCtxGetDevice = answer<0>;
    driver.cuDeviceGetAttribute = getAttribute;
    driver.cuModuleLoadDataEx = [](CUmodule *module, const void *image, auto...) {
      *module = static_cast<CUmodule>(const_cast<void *>(image));
      return CUDA_SUCCESS;
    };
    driver.cuModuleGetFunction = getFunction;
    driver.cuTensorMapEncodeTiled = encode;
    driver.cuLaunchKernelEx = launch;
    return driver;
  }();
  return table;
}

} // namespace heddle::runtime
