#pragma once

#include "compiler/reference/Evaluator.h"
#include "tuner/measure/Snapshot.h"

/// Decides whether a kernel's outputs are right, from what the worker found.
///
/// The reference evaluator is exact and slow, and the baseline kernel is fast and fallible, so both
/// are used. Every element is compared with the baseline's, on the device, and a sample with the
/// reference's. Where the two kernels differ by more than rounding usually does, the reference
/// settles that very point. So a check takes milliseconds, whatever the size of the call.
namespace heddle::tuner {

class Judge {
public:
  /// Consults the reference for no longer than `seconds`.
  Judge(const frontend::Program &program, const Snapshot &snapshot, bool fastAccum, double seconds,
        std::function<void()> whileWaiting);
  Judge(const Judge &) = delete;
  Judge &operator=(const Judge &) = delete;

  std::vector<Probe> probes() const;
  /// Sets the probes' tolerances from the reference's bounds and a run of the baseline.
  void calibrate(const std::vector<Finding> &baseline);
  /// What is wrong, if anything.
  std::optional<std::string> objection(const std::vector<Finding> &findings);

  /// The outputs of which the reference gave no point in time, or none with a finite bound.
  std::vector<std::string> unreferenced() const;

private:
  struct Output {
    std::string name;
    Placement placement;
    /// Row-major, in step with the probe's samples and, unless there are none, the estimates.
    std::vector<std::int64_t> positions;
    std::vector<reference::Estimate> estimates;
    Probe probe;
  };

  void sample(Output &output);
  std::optional<std::string> objection(const Output &output, const Finding &finding);

  std::function<void()> whileWaiting;
  double deadline = 0;
  reference::Evaluator evaluator;
  std::vector<Output> outputs;
};

} // namespace heddle::tuner
