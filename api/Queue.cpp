// Streams, events and graphs, for programs without the CUDA toolkit.

#include "heddle/heddle.h"

#include "api/jit/Platform.h"

namespace heddle {
namespace {

using runtime::Driver;

/// An object of the driver, which `Destroy` ends in its context.
template <typename Handle, auto Destroy>
struct Owned {
  explicit Owned(runtime::Device device) : device(std::move(device)) {}
  Owned(const Owned &) = delete;
  Owned &operator=(const Owned &) = delete;
  ~Owned() {
    if (handle)
      device.release([&] { (device.driver().*Destroy)(handle); });
  }

  template <typename Function, typename... Values>
  void call(std::string_view doing, Function Driver::*function, Values... values) const {
    runtime::Device::Scope scope(device);
    runtime::check(device.driver(), (device.driver().*function)(values...), doing);
  }

  runtime::Device device;
  Handle handle = nullptr;
};

} // namespace

struct Event::State : Owned<CUevent, &Driver::cuEventDestroy> {
  using Owned::Owned;
};
struct Graph::State : Owned<CUgraphExec, &Driver::cuGraphExecDestroy> {
  using Owned::Owned;
};
struct Queue::State : Owned<CUstream, &Driver::cuStreamDestroy> {
  using Owned::Owned;
};

void Event::wait() const { state->call("a kernel", &Driver::cuEventSynchronize, state->handle); }

void Graph::launch(Stream stream) const {
  state->call("launching a graph", &Driver::cuGraphLaunch, state->handle, stream);
}

Queue::Queue(Device device)
    : state(std::make_shared<State>(runtime::Device::ofStream(api::driverOf(device), nullptr))) {
  state->call("making a stream", &Driver::cuStreamCreate, &state->handle, CU_STREAM_NON_BLOCKING);
}

Stream Queue::stream() const { return state->handle; }

Event Queue::mark() const {
  auto event = std::make_shared<Event::State>(state->device);
  state->call("making an event", &Driver::cuEventCreate, &event->handle, CU_EVENT_DISABLE_TIMING);
  state->call("recording an event", &Driver::cuEventRecord, event->handle, stream());
  return Event(event);
}

Graph Queue::capture(const std::function<void()> &calls) const {
  Owned<CUgraph, &Driver::cuGraphDestroy> recorded(state->device);
  state->call("starting a capture", &Driver::cuStreamBeginCapture, stream(),
              CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  try {
    calls();
  } catch (...) {
    state->device.release(
        [&] { state->device.driver().cuStreamEndCapture(stream(), &recorded.handle); });
    throw;
  }
  state->call("a capture", &Driver::cuStreamEndCapture, stream(), &recorded.handle);
  auto graph = std::make_shared<Graph::State>(state->device);
  state->call("readying a graph", &Driver::cuGraphInstantiateWithFlags, &graph->handle,
              recorded.handle, 0);
  return Graph(graph);
}

} // namespace heddle
