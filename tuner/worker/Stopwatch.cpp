#include "tuner/worker/Stopwatch.h"

#include "runtime/plan/Message.h"

#include <cmath>

namespace heddle::tuner {
namespace {

/// A graph is long enough to hide the gap after it, and short enough for a glance.
constexpr double shortestGraph = 0.0005, longestGraph = 0.002;
constexpr double callLimit = 256;

std::size_t callsFor(double callSeconds, double sets) {
  double laps = std::ceil(std::min(shortestGraph / callSeconds, callLimit) / sets);
  // A kernel that needs longer to go round all sets is not held up by memory.
  return static_cast<std::size_t>(std::min(laps * sets, std::ceil(longestGraph / callSeconds)));
}

} // namespace

Stopwatch::Stopwatch(const runtime::Device &device, const Stage &stage)
    : scope(device), driver(device.driver()), stage(stage) {
  if (driver.isEmulator)
    fail("the emulator measures no time");
  check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
}

void Stopwatch::mark(std::size_t event) {
  while (events.size() <= event)
    check(driver.cuEventCreate(&events.emplace_back(), CU_EVENT_DEFAULT));
  check(driver.cuEventRecord(events[event], stream));
}

double Stopwatch::secondsAfter(std::size_t event) const {
  float milliseconds = 0;
  check(driver.cuEventSynchronize(events[event + 1]));
  check(driver.cuEventElapsedTime(&milliseconds, events[event], events[event + 1]));
  return std::max(milliseconds / 1e3, 1e-6);
}

void Stopwatch::enqueue(const Replay &replay) const {
  check(driver.cuGraphLaunch(replay.graph, stream));
}

Stopwatch::Replay &Stopwatch::replayOf(const Sequence &kernel) {
  if (auto found = replays.find(&kernel); found != replays.end())
    return found->second;
  std::size_t &callsInGraph = callsOfLaunch[kernel.launch];
  if (callsInGraph == 0) {
    stage.launch(kernel, 0, stream);
    mark(0);
    stage.launch(kernel, 0, stream);
    mark(1);
    // Launched alone, the shortest kernels seem about twice as long as they are.
    callsInGraph = callsFor(std::max(secondsAfter(0) - 4e-6, 2e-6), stage.sets());
  }

  Replay replay;
  CUgraph graph = nullptr;
  check(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  for (std::size_t call = 0; call < callsInGraph; ++call)
    stage.launch(kernel, call % stage.sets(), stream);
  check(driver.cuStreamEndCapture(stream, &graph));
  check(driver.cuGraphInstantiateWithFlags(&replay.graph, graph, 0));
  check(driver.cuGraphDestroy(graph));
  // The first replay also uploads the graph, which matters only if it is short.
  for (int attempt = 0; attempt < 2 && replay.seconds < 2 * longestGraph; ++attempt) {
    mark(0);
    enqueue(replay);
    mark(1);
    replay.seconds = secondsAfter(0);
  }
  return replays[&kernel] = replay;
}

std::vector<double> Stopwatch::time(const std::vector<const Sequence *> &order,
                                    double sliceSeconds) {
  std::vector<double> counts;
  counts.reserve(order.size());
  for (const Sequence *kernel : order)
    counts.push_back(std::max(std::round(sliceSeconds / replayOf(*kernel).seconds), 1.0));

  // With the device already busy, the first slice does not wait for the host.
  if (const Replay &first = replayOf(*order[0]); first.seconds < 2 * longestGraph)
    enqueue(first);
  mark(0);
  for (std::size_t slice = 0; slice < order.size(); ++slice) {
    for (int replay = 0; replay < counts[slice]; ++replay)
      enqueue(replayOf(*order[slice]));
    mark(slice + 1);
  }

  std::vector<double> seconds;
  for (std::size_t slice = 0; slice < order.size(); ++slice) {
    Replay &replay = replayOf(*order[slice]);
    replay.seconds = secondsAfter(slice) / counts[slice];
    seconds.push_back(replay.seconds / static_cast<double>(callsOfLaunch[order[slice]->launch]));
  }
  return seconds;
}

void Stopwatch::forget(const Sequence &kernel) {
  if (auto node = replays.extract(&kernel))
    check(driver.cuGraphExecDestroy(node.mapped().graph));
}

} // namespace heddle::tuner
