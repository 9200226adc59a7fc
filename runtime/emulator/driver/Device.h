#pragma once

// The state behind the emulator's driver functions. Each is written as a function that throws a
// `Fault`; `entry` turns it into one that takes the device's lock and returns a `CUresult`.

#include "runtime/emulator/Emulator.h"
#include "runtime/emulator/Fault.h"
#include "runtime/emulator/GlobalMemory.h"
#include "runtime/emulator/Overlap.h"

#include <functional>
#include <memory>
#include <mutex>

namespace heddle::emulator {

struct Device {
  std::mutex lock;
  runtime::EmulatorSettings settings;
  GlobalMemory memory;
  Overlap overlap;
  int contextUsers = 0;

  uint32_t sharedBytesPerBlock() const;
  uint32_t threadsPerSm() const;
  /// The only context is the primary one.
  CUcontext context() { return reinterpret_cast<CUcontext>(this); }
};

Device &device();

/// The live objects of one kind, so that a stale handle is an error and not a crash.
template <typename Handle, typename Object>
class Registry {
public:
  explicit Registry(const char *noun) : noun(noun) {}

  Handle add(Object object) {
    auto handle = reinterpret_cast<Handle>(lastHandle += 16);
    objects.emplace(handle, std::move(object));
    return handle;
  }
  Object &operator[](Handle handle) {
    auto found = objects.find(handle);
    if (found == objects.end())
      refuse(CUDA_ERROR_INVALID_HANDLE, "there is no such ", noun);
    return found->second;
  }
  void remove(Handle handle) {
    (*this)[handle];
    objects.erase(handle);
  }

  std::map<Handle, Object> objects;

private:
  const char *noun;
  uintptr_t lastHandle = 0x1000;
};

/// What a pointer argument points to.
template <typename Value>
Value &required(Value *pointer) {
  if (!pointer)
    refuse(CUDA_ERROR_INVALID_VALUE, "an argument is null");
  return *pointer;
}

/// Runs `body` under the lock, and keeps the description of its failure for this thread.
CUresult runEntry(bool needsContext, const std::function<void()> &body);

template <auto Body, bool NeedsContext = true, typename... Arguments>
void entry(CUresult (*&slot)(Arguments...)) {
  slot = [](Arguments... arguments) { return runEntry(NeedsContext, [&] { Body(arguments...); }); };
}

/// Does `work` now, or records it if the stream is being captured.
void submit(CUstream stream, std::function<void()> work);
bool isCapturing(CUstream stream);
/// Refuses a call that a capture in progress forbids, as it would run ahead of the captured work.
void refuseUnderCapture(const char *call);

void addDeviceFunctions(runtime::Driver &driver);
void addMemoryFunctions(runtime::Driver &driver);
void addLaunchFunctions(runtime::Driver &driver);
void addStreamFunctions(runtime::Driver &driver);

} // namespace heddle::emulator
