#include "runtime/driver/Device.h"

#include "runtime/driver/CompressibleMemory.h"
#include "runtime/plan/Message.h"

#include <array>
#include <charconv>
#include <utility>

namespace heddle::runtime {
namespace {

int attributeOf(const Driver &driver, CUdevice device, CUdevice_attribute which) {
  int value = 0;
  check(driver, driver.cuDeviceGetAttribute(&value, which, device), "asking about the GPU");
  return value;
}

CUdevice deviceAt(const Driver &driver, int ordinal) {
  check(driver, driver.cuInit(0), "starting the driver");
  int count = 0;
  check(driver, driver.cuDeviceGetCount(&count), "counting the GPUs");
  if (ordinal < 0 || ordinal >= count)
    fail("there is no GPU number ", ordinal, ": the driver sees ", count);
  CUdevice device = 0;
  check(driver, driver.cuDeviceGet(&device, ordinal), "finding the GPU");
  return device;
}

DeviceFacts factsOf(const Driver &driver, CUdevice device) {
  std::array<char, 256> name{};
  check(driver, driver.cuDeviceGetName(name.data(), name.size() - 1, device), "naming the GPU");
  auto ask = [&](CUdevice_attribute which) { return attributeOf(driver, device, which); };
  DeviceFacts facts{.name = name.data(),
                    .ordinal = device,
                    .major = ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                    .minor = ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)};
  int capability = facts.major * 10 + facts.minor;
  if (capability < 80)
    fail("the GPU, ", facts.name, ", is sm_", capability, ", and sm_80 or later is needed");
  facts.arch = capability == 90 || capability == 100 || capability == 120
                   ? concat("sm_", capability, "a")
               : capability >= 89 ? "sm_89"
               : capability >= 86 ? "sm_86"
                                  : "sm_80";
  facts.smCount = ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  facts.sharedBytesPerBlock = ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  facts.l2Bytes = ask(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  check(driver, driver.cuDriverGetVersion(&facts.driverVersion), "asking for the driver's version");
  return facts;
}

} // namespace

bool hasGpu() {
  static const bool found = [] {
    try {
      return factsOf(nvidiaDriver(), deviceAt(nvidiaDriver(), 0)).smCount > 0;
    } catch (const Error &) {
      return false;
    }
  }();
  return found;
}

struct Device::State {
  ~State() {
    if (green)
      driver->cuGreenCtxDestroy(green);
    if (isRetained)
      driver->cuDevicePrimaryCtxRelease(handle);
  }

  const Driver *driver = nullptr;
  CUdevice handle = 0;
  CUcontext context = nullptr;
  unsigned long long contextId = 0;
  bool isRetained = false;
  /// Set if the context is a green one of our own.
  CUgreenCtx green = nullptr;
  DeviceFacts facts;
};

Device::Device(const Driver &driver, int ordinal) : state(std::make_shared<State>()) {
  state->driver = &driver;
  state->handle = deviceAt(driver, ordinal);
  state->facts = factsOf(driver, state->handle);
  check(driver, driver.cuDevicePrimaryCtxRetain(&state->context, state->handle), "opening the GPU");
  state->isRetained = true;
  check(driver, driver.cuCtxGetId(state->context, &state->contextId), "identifying the context");
}

CUcontext Device::contextOf(const Driver &driver, CUstream stream) {
  CUcontext context = nullptr;
  if (!stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD)
    driver.cuCtxGetCurrent(&context);
  else if (CUresult result = driver.cuStreamGetCtx(stream, &context); result != CUDA_SUCCESS) {
    // Drivers for CUDA 12 answer for a green context's stream only in this way.
    CUgreenCtx green = nullptr;
    if (driver.cuStreamGetGreenCtx(stream, &green) == CUDA_SUCCESS && green)
      result = driver.cuCtxFromGreenCtx(&context, green);
    check(driver, result, "finding the stream's context");
  }
  return context;
}

Device Device::fromContext(const Driver &driver, CUcontext context) {
  if (!context)
    return Device(driver);
  Device device;
  device.state = std::make_shared<State>();
  State &state = *device.state;
  state.driver = &driver;
  state.context = context;
  Scope scope(device);
  check(driver, driver.cuCtxGetDevice(&state.handle), "finding the context's GPU");
  check(driver, driver.cuCtxGetId(context, &state.contextId), "identifying the context");
  state.facts = factsOf(driver, state.handle);
  // A driver that cannot say has no green contexts either.
  CUdevResource sms{};
  if (driver.cuCtxGetDevResource(context, &sms, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS &&
      sms.sm.smCount > 0)
    state.facts.smCount = static_cast<int>(sms.sm.smCount);
  return device;
}

std::optional<Device> Device::partWith(int smCount) const {
  const Driver &api = driver();
  CUdevResource whole{}, part{};
  unsigned parts = 1;
  if (api.cuCtxGetDevResource(context(), &whole, CU_DEV_RESOURCE_TYPE_SM) != CUDA_SUCCESS ||
      api.cuDevSmResourceSplitByCount(&part, &parts, &whole, nullptr, 0, smCount) != CUDA_SUCCESS ||
      parts == 0)
    return std::nullopt;
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  if (api.cuDevResourceGenerateDesc(&description, &part, 1) != CUDA_SUCCESS ||
      api.cuGreenCtxCreate(&green, description, handle(), CU_GREEN_CTX_DEFAULT_STREAM) !=
          CUDA_SUCCESS)
    return std::nullopt;
  std::unique_ptr<CUgreenCtx_st, decltype(api.cuGreenCtxDestroy)> owner(green,
                                                                        api.cuGreenCtxDestroy);
  CUcontext converted = nullptr;
  check(api, api.cuCtxFromGreenCtx(&converted, green), "opening a green context");
  Device device = fromContext(api, converted);
  device.state->green = owner.release();
  return device;
}

const Driver &Device::driver() const { return *state->driver; }
CUcontext Device::context() const { return state->context; }
std::uint64_t Device::contextId() const { return state->contextId; }
CUdevice Device::handle() const { return state->handle; }
const DeviceFacts &Device::facts() const { return state->facts; }

int Device::attribute(CUdevice_attribute which) const {
  return attributeOf(driver(), handle(), which);
}

std::string Device::busId() const {
  std::array<char, 32> id{};
  check(driver(), driver().cuDeviceGetPCIBusId(id.data(), id.size() - 1, handle()),
        "finding the GPU's bus");
  return id.data();
}

bool Device::takesCubin(std::string_view arch) const {
  int capability = 0;
  if (arch.starts_with("sm_"))
    std::from_chars(arch.data() + 3, arch.data() + arch.size(), capability);
  return !driver().isEmulator && capability / 10 == facts().major &&
         capability % 10 <= facts().minor;
}

std::string Device::assemble(std::string ptx) const {
  const Driver &api = driver();
  Scope scope(*this);
  CUlinkState link = nullptr;
  check(api, api.cuLinkCreate(0, nullptr, nullptr, &link), "starting the driver's assembler");
  std::unique_ptr<CUlinkState_st, decltype(api.cuLinkDestroy)> owner(link, api.cuLinkDestroy);
  check(api,
        api.cuLinkAddData(link, CU_JIT_INPUT_PTX, ptx.data(), ptx.size() + 1, nullptr, 0, nullptr,
                          nullptr),
        "assembling");
  void *cubin = nullptr;
  std::size_t size = 0;
  check(api, api.cuLinkComplete(link, &cubin, &size), "linking");
  return {static_cast<const char *>(cubin), size};
}

void Device::synchronize(CUstream stream) const {
  Scope scope(*this);
  check(driver(), driver().cuStreamSynchronize(stream), "a kernel");
}

void Device::checkReachable(std::uint64_t address, std::string_view name) const {
  std::array which = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                      CU_POINTER_ATTRIBUTE_IS_MANAGED};
  int type = 0, ordinal = 0, isManaged = 0;
  std::array<void *, 3> answers = {&type, &ordinal, &isManaged};
  Scope scope(*this);
  check(driver(),
        driver().cuPointerGetAttributes(which.size(), which.data(), answers.data(), address),
        "asking where a tensor lies");
  if (type == 0)
    fail("'", name, "' is not in the GPU's memory: it seems to be an ordinary host pointer");
  if (type == CU_MEMORYTYPE_DEVICE && !isManaged && ordinal != facts().ordinal)
    fail("'", name, "' is on GPU ", ordinal, ", but the kernel runs on GPU ", facts().ordinal);
}

Device::Scope::Scope(const Device &device) {
  const Driver &driver = device.driver();
  CUcontext current = nullptr;
  driver.cuCtxGetCurrent(&current);
  if (current == device.context())
    return;
  check(driver, driver.cuCtxPushCurrent(device.context()), "entering the GPU's context");
  pushedOn = &driver;
}

Device::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushedOn)
    pushedOn->cuCtxPopCurrent(&popped);
}

bool Device::isAlive() const {
  unsigned long long id = 0;
  return driver().cuCtxGetId(context(), &id) == CUDA_SUCCESS && id == contextId();
}

DeviceBuffer::DeviceBuffer(Device device, std::size_t bytes)
    : owner(std::move(device)), byteCount(bytes) {
  Device::Scope scope(owner);
  CUresult result = bytes > 0 ? owner.driver().cuMemAlloc(&pointer, bytes) : CUDA_SUCCESS;
  if (result != CUDA_SUCCESS)
    failInDriver(owner.driver(), result, concat("allocating ", bytes, " bytes of device memory"));
}

DeviceBuffer::DeviceBuffer(Device device, std::span<const std::byte> contents)
    : DeviceBuffer(std::move(device), contents.size()) {
  write(contents);
}

DeviceBuffer DeviceBuffer::compressible(const Device &device, std::size_t bytes) {
  std::optional<CompressibleMemory> memory = CompressibleMemory::allocate(device, bytes);
  DeviceBuffer buffer(device, memory ? 0 : bytes);
  if (memory) {
    buffer.pointer = memory->address;
    buffer.byteCount = bytes;
    buffer.mappedBytes = memory->mappedBytes;
  }
  return buffer;
}

DeviceBuffer::DeviceBuffer(DeviceBuffer &&other) noexcept
    : owner(std::move(other.owner)), pointer(std::exchange(other.pointer, 0)),
      byteCount(std::exchange(other.byteCount, 0)),
      mappedBytes(std::exchange(other.mappedBytes, 0)) {}

DeviceBuffer &DeviceBuffer::operator=(DeviceBuffer &&other) noexcept {
  std::swap(owner, other.owner);
  std::swap(pointer, other.pointer);
  std::swap(byteCount, other.byteCount);
  std::swap(mappedBytes, other.mappedBytes);
  return *this;
}

DeviceBuffer::~DeviceBuffer() {
  if (isCompressible())
    owner.release([&] { CompressibleMemory{pointer, mappedBytes}.free(owner.driver()); });
  else if (pointer != 0)
    owner.release([&] { owner.driver().cuMemFree(pointer); });
}

void DeviceBuffer::checkRange(std::size_t offset, std::size_t bytes) const {
  if (offset > byteCount || bytes > byteCount - offset)
    fail("cannot copy ", bytes, " bytes at offset ", offset, " of a buffer of ", byteCount);
}

void DeviceBuffer::write(std::span<const std::byte> from, std::size_t offset) {
  checkRange(offset, from.size());
  if (from.empty())
    return;
  Device::Scope scope(owner);
  check(owner.driver(), owner.driver().cuMemcpyHtoD(pointer + offset, from.data(), from.size()),
        "copying to the device");
  // The copy returns once it is staged, and other streams do not wait for the rest.
  owner.synchronize();
}

void DeviceBuffer::read(std::span<std::byte> to, std::size_t offset) const {
  checkRange(offset, to.size());
  Device::Scope scope(owner);
  if (!to.empty())
    check(owner.driver(), owner.driver().cuMemcpyDtoH(to.data(), pointer + offset, to.size()),
          "copying from the device");
}

void DeviceBuffer::fill(std::uint8_t value, CUstream stream) {
  if (byteCount == 0)
    return;
  Device::Scope scope(owner);
  check(owner.driver(), owner.driver().cuMemsetD8Async(pointer, value, byteCount, stream),
        "filling device memory");
}

} // namespace heddle::runtime
