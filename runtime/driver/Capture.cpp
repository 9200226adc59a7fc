#include "runtime/driver/Capture.h"

#include <atomic>
#include <list>
#include <mutex>

namespace heddle::runtime {
namespace {

struct Capture {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
};

Capture captureOf(const Driver &driver, CUstream stream) {
  Capture capture;
  // The legacy stream cannot be captured, and asking fails while one that waits for it is.
  if (stream && stream != CU_STREAM_LEGACY)
    check(driver,
          driver.cuStreamGetCaptureInfo_v2(stream, &capture.status, &capture.id, &capture.graph,
                                           nullptr, nullptr),
          "asking whether the stream is being captured");
  return capture;
}

} // namespace

bool isCapturing(const Driver &driver, CUstream stream) {
  return captureOf(driver, stream).status != CU_STREAM_CAPTURE_STATUS_NONE;
}

struct GraphResource::State {
  Device device;
  std::function<void()> free;
  std::atomic<int> graphs = 0;
  /// Spares a graph of many launches a user object for each.
  std::atomic<cuuint64_t> latestCapture = UINT64_MAX;
};

GraphResource::GraphResource(Device device, std::function<void()> free)
    : state(new State{std::move(device), std::move(free)}) {
  collect(nullptr);
}

GraphResource::~GraphResource() { collect(std::move(state)); }

void GraphResource::useOn(CUstream stream) const {
  const Driver &driver = state->device.driver();
  Capture capture = captureOf(driver, stream);
  if (capture.status != CU_STREAM_CAPTURE_STATUS_ACTIVE || capture.id == state->latestCapture)
    return;

  constexpr std::string_view doing = "tying a kernel's code and memory to the graph";
  CUuserObject object = nullptr;
  auto countOff = [](void *shared) { --static_cast<State *>(shared)->graphs; };
  check(driver,
        driver.cuUserObjectCreate(&object, state.get(), countOff, 1,
                                  CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        doing);
  ++state->graphs;
  CUresult result = driver.cuGraphRetainUserObject(capture.graph, object, 1, 0);
  driver.cuUserObjectRelease(object, 1);
  check(driver, result, doing);
  state->latestCapture = capture.id;
}

void GraphResource::collect(std::unique_ptr<State> ended) {
  using States = std::list<std::unique_ptr<State>>;
  // Never destroyed, since a static kernel may end after them.
  static auto &mutex = *new std::mutex;
  static auto &orphans = *new States;

  States unused;
  {
    std::lock_guard lock(mutex);
    if (ended)
      orphans.push_back(std::move(ended));
    for (auto next = orphans.begin(); next != orphans.end();)
      if (auto orphan = next++; (*orphan)->graphs == 0)
        unused.splice(unused.end(), orphans, orphan);
  }
  for (const std::unique_ptr<State> &each : unused) {
    RelaxedCapture relaxed(each->device.driver());
    each->device.release(each->free);
  }
}

} // namespace heddle::runtime
