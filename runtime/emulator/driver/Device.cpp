// The device, its context, and errors.

#include "runtime/emulator/driver/Device.h"

#include <array>
#include <cstdio>

namespace heddle::emulator {
namespace {

// Nothing here has a destructor, since static objects call the driver after those have run.
thread_local int contextDepth = 0;
thread_local CUresult lastFailure = CUDA_SUCCESS;
thread_local std::array<char, 16384> lastDescription;

CUcontext currentContext() { return contextDepth ? device().context() : nullptr; }

CUresult noteFailure(CUresult result, const char *description) {
  std::snprintf(lastDescription.data(), lastDescription.size(), "%s", description);
  return lastFailure = result;
}

void checkDevice(CUdevice ordinal) {
  if (ordinal != 0)
    refuse(CUDA_ERROR_INVALID_DEVICE, "the emulator has no device ", ordinal);
}

void checkContext(CUcontext context) {
  if (context != device().context() || device().contextUsers == 0)
    refuse(CUDA_ERROR_INVALID_CONTEXT,
           context ? "the context is not valid" : "no context is current");
}

CUresult getErrorName(CUresult result, const char **name) {
#define NAMED(result)                                                                              \
  {                                                                                                \
    result, #result                                                                                \
  }
  static constexpr std::pair<CUresult, const char *> names[] = {
      NAMED(CUDA_SUCCESS),
      NAMED(CUDA_ERROR_INVALID_VALUE),
      NAMED(CUDA_ERROR_OUT_OF_MEMORY),
      NAMED(CUDA_ERROR_INVALID_DEVICE),
      NAMED(CUDA_ERROR_INVALID_CONTEXT),
      NAMED(CUDA_ERROR_INVALID_PTX),
      NAMED(CUDA_ERROR_INVALID_HANDLE),
      NAMED(CUDA_ERROR_ILLEGAL_STATE),
      NAMED(CUDA_ERROR_NOT_FOUND),
      NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
      NAMED(CUDA_ERROR_LAUNCH_TIMEOUT),
      NAMED(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED),
      NAMED(CUDA_ERROR_ILLEGAL_INSTRUCTION),
      NAMED(CUDA_ERROR_MISALIGNED_ADDRESS),
      NAMED(CUDA_ERROR_LAUNCH_FAILED),
      NAMED(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE),
      NAMED(CUDA_ERROR_NOT_SUPPORTED),
      NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
      NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
      NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
      NAMED(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD),
      NAMED(CUDA_ERROR_CAPTURED_EVENT),
      NAMED(CUDA_ERROR_INVALID_CLUSTER_SIZE),
      NAMED(CUDA_ERROR_UNKNOWN)};
#undef NAMED
  if (!name)
    return CUDA_ERROR_INVALID_VALUE;
  *name = nullptr;
  for (auto [known, text] : names)
    if (known == result)
      *name = text;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult getErrorString(CUresult result, const char **text) {
  if (!text || result != lastFailure || result == CUDA_SUCCESS)
    return getErrorName(result, text);
  *text = lastDescription.data();
  return CUDA_SUCCESS;
}

int attributeOf(CUdevice_attribute attribute) {
  const runtime::EmulatorSettings &settings = device().settings;
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return settings.computeCapability / 10;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return settings.computeCapability % 10;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return settings.smCount;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return static_cast<int>(device().sharedBytesPerBlock());
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
    return static_cast<int>(device().sharedBytesPerBlock()) + 1024;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    return 48 << 10;
  case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return 1024;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    return static_cast<int>(device().threadsPerSm());
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
    return 65536;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    return 32;
  case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
    return settings.computeCapability >= 90;
  case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    return 1;
  case CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE:
  case CU_DEVICE_ATTRIBUTE_GENERIC_COMPRESSION_SUPPORTED:
    return 0;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
    return CU_COMPUTEMODE_DEFAULT;
  // The figures of an H100, so that a cost model has something to divide by.
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
    return 50 << 20;
  case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    return 1'980'000;
  case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
    return 2'619'000;
  case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
    return 5120;
  default:
    refuse(CUDA_ERROR_INVALID_VALUE, "the emulator has no device attribute ", attribute);
  }
}

void getAttribute(int *value, CUdevice_attribute attribute, CUdevice ordinal) {
  checkDevice(ordinal);
  required(value) = attributeOf(attribute);
}

void getDevice(CUdevice *result, int ordinal) {
  checkDevice(ordinal);
  required(result) = ordinal;
}

void getName(char *name, int length, CUdevice ordinal) {
  checkDevice(ordinal);
  std::snprintf(&required(name), std::max(length, 0), "Heddle emulator");
}

void getBusId(char *name, int length, CUdevice ordinal) {
  checkDevice(ordinal);
  std::snprintf(&required(name), std::max(length, 0), "emulator");
}

void retainContext(CUcontext *context, CUdevice ordinal) {
  checkDevice(ordinal);
  required(context) = device().context();
  ++device().contextUsers;
}

void releaseContext(CUdevice ordinal) {
  checkDevice(ordinal);
  checkContext(device().context());
  --device().contextUsers;
}

void pushContext(CUcontext context) {
  checkContext(context);
  ++contextDepth;
}

void popContext(CUcontext *popped) {
  if (contextDepth == 0)
    checkContext(nullptr);
  if (popped)
    *popped = currentContext();
  --contextDepth;
}

void setContext(CUcontext context) {
  if (context)
    checkContext(context);
  contextDepth = std::max(contextDepth - 1, 0) + (context != nullptr);
}

void getContextId(CUcontext context, unsigned long long *id) {
  checkContext(context ? context : currentContext());
  required(id) = 1;
}

} // namespace

uint32_t Device::sharedBytesPerBlock() const {
  if (settings.sharedBytesPerBlock)
    return settings.sharedBytesPerBlock;
  int capability = settings.computeCapability;
  return (capability == 90 ? 227 : capability == 80 || capability == 87 ? 163 : 99) << 10;
}

uint32_t Device::threadsPerSm() const { return settings.computeCapability % 10 == 0 ? 2048 : 1536; }

Device &device() {
  // Never destroyed, since other static objects free their memory as the process exits.
  static auto *instance = new Device;
  return *instance;
}

CUresult runEntry(bool needsContext, const std::function<void()> &body) {
  std::scoped_lock guard(device().lock);
  try {
    if (needsContext)
      checkContext(currentContext());
    body();
    return CUDA_SUCCESS;
  } catch (const Fault &cause) {
    return noteFailure(cause.result, cause.what());
  } catch (const std::bad_alloc &) {
    return noteFailure(CUDA_ERROR_OUT_OF_MEMORY, "the emulator ran out of host memory");
  }
}

void addDeviceFunctions(runtime::Driver &driver) {
  driver.cuGetErrorName = getErrorName;
  driver.cuGetErrorString = getErrorString;
  entry<[](unsigned) {}, false>(driver.cuInit);
  entry<[](int *version) { required(version) = CUDA_VERSION; }, false>(driver.cuDriverGetVersion);
  entry<[](int *count) { required(count) = 1; }, false>(driver.cuDeviceGetCount);
  entry<getDevice, false>(driver.cuDeviceGet);
  entry<getName, false>(driver.cuDeviceGetName);
  entry<getAttribute, false>(driver.cuDeviceGetAttribute);
  entry<getBusId, false>(driver.cuDeviceGetPCIBusId);
  entry<retainContext, false>(driver.cuDevicePrimaryCtxRetain);
  entry<releaseContext, false>(driver.cuDevicePrimaryCtxRelease);
  entry<[](CUcontext *context) { required(context) = currentContext(); }, false>(
      driver.cuCtxGetCurrent);
  entry<setContext, false>(driver.cuCtxSetCurrent);
  entry<pushContext, false>(driver.cuCtxPushCurrent);
  entry<popContext, false>(driver.cuCtxPopCurrent);
  entry<[](CUdevice *ordinal) { required(ordinal) = 0; }>(driver.cuCtxGetDevice);
  entry<getContextId, false>(driver.cuCtxGetId);
}

} // namespace heddle::emulator
