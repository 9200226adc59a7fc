// Streams, graphs and events. Work runs when it is submitted, so a stream matters only while it is
// captured, and a graph is a list of work to do again.

#include "runtime/emulator/driver/Device.h"

#include <optional>
#include <thread>

namespace heddle::emulator {
namespace {

using Graph = std::vector<std::function<void()>>;

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  CUgraph graph;
  bool isInvalidated = false;
};

struct Stream {
  bool waitsForDefault;
  std::optional<Capture> capture;
};

struct Event {
  bool isCaptured = false;
};

/// Its destructor runs under the device's lock, so one that calls the driver hangs, as it may on a
/// GPU. The caller holds one reference, and graphs any number.
using UserObject = std::shared_ptr<void>;

struct Objects {
  Registry<CUstream, Stream> streams{"stream"};
  Registry<CUgraph, Graph> graphs{"graph"};
  Registry<CUgraphExec, Graph> executables{"executable graph"};
  Registry<CUevent, Event> events{"event"};
  Registry<CUuserObject, UserObject> userObjects{"user object"};
};

Objects &live() {
  static auto *objects = new Objects;
  return *objects;
}

thread_local CUstreamCaptureMode threadMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool isLegacy(CUstream stream) { return !stream || stream == CU_STREAM_LEGACY; }

Capture *captureOf(CUstream stream) {
  if (isLegacy(stream) || stream == CU_STREAM_PER_THREAD)
    return nullptr;
  std::optional<Capture> &capture = live().streams[stream].capture;
  return capture ? &*capture : nullptr;
}

/// Refuses a call if any capture `forbids` it. As on a GPU, that spoils those captures.
void spoilCaptures(CUresult result, const char *call,
                   const std::function<bool(const Stream &)> &forbids) {
  bool isForbidden = false;
  for (auto &[handle, stream] : live().streams.objects)
    if (stream.capture && forbids(stream))
      isForbidden = stream.capture->isInvalidated = true;
  if (isForbidden)
    refuse(result, call, " is not permitted while a stream is being captured");
}

void createStream(CUstream *stream, unsigned flags) {
  required(stream) = live().streams.add({!(flags & CU_STREAM_NON_BLOCKING)});
}

void getStreamContext(CUstream stream, CUcontext *context) {
  captureOf(stream);
  required(context) = device().context();
}

void synchronizeStream(CUstream stream) {
  spoilCaptures(
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "waiting for the stream",
      [capture = captureOf(stream)](const Stream &any) { return &*any.capture == capture; });
  submit(stream, [] {});
}

void synchronizeContext() {
  spoilCaptures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cuCtxSynchronize",
                [](const Stream &) { return true; });
}

void getCaptureStatus(CUstream stream, CUstreamCaptureStatus *status) {
  Capture *capture = captureOf(stream);
  required(status) = !capture                 ? CU_STREAM_CAPTURE_STATUS_NONE
                     : capture->isInvalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                              : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void getCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                    const CUgraphNode **nodes, size_t *nodeCount) {
  if (nodes || nodeCount)
    refuse(CUDA_ERROR_NOT_SUPPORTED, "the emulator's graphs have no nodes");
  getCaptureStatus(stream, status);
  Capture *capture = captureOf(stream);
  if (capture && id)
    *id = reinterpret_cast<uintptr_t>(capture->graph);
  if (capture && graph)
    *graph = capture->graph;
}

void beginCapture(CUstream stream, CUstreamCaptureMode mode) {
  if (isLegacy(stream) || stream == CU_STREAM_PER_THREAD)
    refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a default stream cannot be captured");
  if (captureOf(stream))
    refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
  live().streams[stream].capture = Capture{mode, std::this_thread::get_id(), live().graphs.add({})};
}

void endCapture(CUstream stream, CUgraph *graph) {
  required(graph) = nullptr;
  if (!captureOf(stream))
    refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
  Capture capture = *captureOf(stream);
  live().streams[stream].capture.reset();
  bool isWrongThread = capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                       capture.thread != std::this_thread::get_id();
  if (isWrongThread || capture.isInvalidated)
    live().graphs.remove(capture.graph);
  if (isWrongThread)
    refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
  if (capture.isInvalidated)
    refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "a call that was refused spoiled the capture");
  *graph = capture.graph;
}

void requireOneReference(unsigned count, unsigned moves = 0) {
  if (count != 1 || moves)
    refuse(CUDA_ERROR_NOT_SUPPORTED, "the emulator takes references to a user object one by one");
}

void createUserObject(CUuserObject *object, void *pointer, CUhostFn destroy, unsigned count,
                      unsigned) {
  requireOneReference(count);
  required(object);
  *object = live().userObjects.add(UserObject(pointer, destroy));
}

void releaseUserObject(CUuserObject object, unsigned count) {
  requireOneReference(count);
  live().userObjects.remove(object);
}

void retainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags) {
  requireOneReference(count, flags);
  live().graphs[graph].emplace_back([held = live().userObjects[object]] {});
}

void instantiate(CUgraphExec *executable, CUgraph graph, unsigned long long) {
  required(executable) = live().executables.add(live().graphs[graph]);
}

void launchGraph(CUgraphExec executable, CUstream stream) {
  for (const auto &work : live().executables[executable])
    submit(stream, work);
}

void recordEvent(CUevent event, CUstream stream) {
  submit(stream, [] {});
  live().events[event].isCaptured = isCapturing(stream);
}

void waitForEvent(CUstream stream, CUevent event, unsigned) {
  if (live().events[event].isCaptured != isCapturing(stream))
    spoilCaptures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a wait across the edge of a capture",
                  [](const Stream &) { return true; });
  submit(stream, [] {});
}

void synchronizeEvent(CUevent event) {
  if (live().events[event].isCaptured)
    spoilCaptures(CUDA_ERROR_CAPTURED_EVENT, "waiting for a captured event",
                  [](const Stream &) { return true; });
}

void refuseToTime(float *, CUevent, CUevent) {
  refuse(CUDA_ERROR_NOT_SUPPORTED, "the emulator measures no time");
}

} // namespace

bool isCapturing(CUstream stream) { return captureOf(stream); }

void submit(CUstream stream, std::function<void()> work) {
  if (isLegacy(stream))
    spoilCaptures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "use of the default stream",
                  [](const Stream &captured) { return captured.waitsForDefault; });
  Capture *capture = captureOf(stream);
  if (!capture)
    work();
  else if (capture->isInvalidated)
    refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "a call that was refused spoiled the capture");
  else
    live().graphs[capture->graph].push_back(std::move(work));
}

void refuseUnderCapture(const char *call) {
  spoilCaptures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call, [](const Stream &stream) {
    CUstreamCaptureMode mode = stream.capture->mode;
    if (stream.capture->thread == std::this_thread::get_id())
      return mode != CU_STREAM_CAPTURE_MODE_RELAXED && threadMode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return mode == CU_STREAM_CAPTURE_MODE_GLOBAL && threadMode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void addStreamFunctions(runtime::Driver &driver) {
  entry<synchronizeContext>(driver.cuCtxSynchronize);
  entry<createStream>(driver.cuStreamCreate);
  entry<[](CUstream stream) { live().streams.remove(stream); }, false>(driver.cuStreamDestroy);
  entry<getStreamContext, false>(driver.cuStreamGetCtx);
  entry<synchronizeStream, false>(driver.cuStreamQuery);
  entry<synchronizeStream, false>(driver.cuStreamSynchronize);
  entry<getCaptureStatus, false>(driver.cuStreamIsCapturing);
  entry<getCaptureInfo, false>(driver.cuStreamGetCaptureInfo_v2);
  entry<waitForEvent, false>(driver.cuStreamWaitEvent);
  entry<beginCapture, false>(driver.cuStreamBeginCapture);
  entry<endCapture, false>(driver.cuStreamEndCapture);
  entry<[](CUstreamCaptureMode *mode) { std::swap(required(mode), threadMode); }, false>(
      driver.cuThreadExchangeStreamCaptureMode);
  entry<instantiate>(driver.cuGraphInstantiateWithFlags);
  entry<launchGraph, false>(driver.cuGraphLaunch);
  entry<[](CUgraph graph) { live().graphs.remove(graph); }, false>(driver.cuGraphDestroy);
  entry<[](CUgraphExec graph) { live().executables.remove(graph); }, false>(
      driver.cuGraphExecDestroy);
  entry<createUserObject, false>(driver.cuUserObjectCreate);
  entry<releaseUserObject, false>(driver.cuUserObjectRelease);
  entry<retainUserObject, false>(driver.cuGraphRetainUserObject);
  entry<[](CUevent *event, unsigned) { required(event) = live().events.add({}); }>(
      driver.cuEventCreate);
  entry<[](CUevent event) { live().events.remove(event); }, false>(driver.cuEventDestroy);
  entry<recordEvent, false>(driver.cuEventRecord);
  entry<synchronizeEvent, false>(driver.cuEventSynchronize);
  entry<refuseToTime, false>(driver.cuEventElapsedTime);
}

} // namespace heddle::emulator
