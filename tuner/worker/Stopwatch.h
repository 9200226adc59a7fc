#pragma once

#include "tuner/worker/Stage.h"

namespace heddle::tuner {

/// Times kernels in replays of a graph that goes round the stage's sets, so that neither the host's
/// time nor a warm L2 shows, even in a kernel of a few microseconds.
class Stopwatch {
public:
  /// Refuses the emulator.
  Stopwatch(const runtime::Device &device, const Stage &stage);

  /// Runs each for about `sliceSeconds` with no pause between, and returns the seconds of a call.
  std::vector<double> time(const std::vector<const Sequence *> &order, double sliceSeconds);

  /// Before a kernel is unloaded, and for all when the workspace has moved.
  void forget(const Sequence &kernel);

private:
  struct Replay {
    CUgraphExec graph = nullptr;
    double seconds = 0;
  };

  Replay &replayOf(const Sequence &kernel);
  void mark(std::size_t event);
  /// Waits for the later event.
  double secondsAfter(std::size_t event) const;
  void enqueue(const Replay &replay) const;
  void check(CUresult result) const { runtime::check(driver, result, "timing"); }

  runtime::Device::Scope scope;
  const runtime::Driver &driver;
  const Stage &stage;
  CUstream stream = nullptr;
  std::vector<CUevent> events;
  std::map<const Sequence *, Replay> replays;
  /// By `Sequence::launch`. Rivals make as many calls in a graph, so that the gap between two
  /// replays costs them alike.
  std::map<int, std::size_t> callsOfLaunch;
};

} // namespace heddle::tuner
