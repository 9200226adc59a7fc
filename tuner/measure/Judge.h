#pragma once

#include "tuner/measure/Answers.h"

#include <thread>

/// Decides whether a kernel's results are right, from what the worker found. The results are its
/// outputs and what its launches pass to each other, each computed from the baseline's earlier
/// ones.
///
/// The reference evaluator is exact and slow, and the baseline kernel is fast and fallible, so both
/// are used. Every element is compared with the baseline's, on the device, and a sample with the
/// reference's. Where the two kernels differ by more than rounding usually does, the reference
/// settles that very point. So a check takes milliseconds, whatever the size of the call.
namespace heddle::tuner {

class Judge {
public:
  using Run = std::function<std::vector<Finding>(Pace, const std::vector<Probe> &)>;

  /// Takes up to `seconds` over the results that follow from the inputs alone.
  Judge(const frontend::Program &program, const Snapshot &snapshot, reference::Options options,
        double seconds, std::function<void()> whileWaiting);
  Judge(const Judge &) = delete;
  Judge &operator=(const Judge &) = delete;

  /// For a baseline that has just been adopted, which `run` runs: takes up to half as long again
  /// over the other results, and sets the probes' tolerances.
  void calibrate(const Run &run);

  std::vector<Probe> probes() const;
  /// What is wrong, if anything.
  std::optional<std::string> objection(const std::vector<Finding> &findings);

  /// For launches that passed one by one: whether one starts before its inputs are there. Their
  /// small differences from the baseline's may compound, so in doubt it is held against itself.
  std::optional<std::string> objectionToOverlap(const Run &run) const;

  /// The baseline has passed. Where the reference was too slow, it now goes on in the background.
  void accept(const std::vector<Finding> &baseline);
  /// Stops that, and returns the results that are still not verified. Throws `Error` if a late
  /// answer shows the baseline to be wrong, and with it every candidate that agreed.
  std::vector<std::string> conclude();

private:
  struct Subject {
    std::string name;
    Placement placement;
    bool hasSources = false;
    /// Row-major, and in step with the estimates unless there are none.
    std::vector<std::int64_t> positions;
    std::vector<reference::Estimate> estimates;
    /// How far an element may be from the baseline's.
    double absolute = 0, relative = 0;
    /// The late answers, last position first, and what they are to be compared with.
    std::vector<reference::Estimate> lateEstimates;
    std::vector<std::uint64_t> baselineBits;
  };

  void sampleAll(bool withSources, double seconds);
  void sample(Subject &subject);
  void setTolerances(Subject &subject, const Finding &baseline);
  void addNans(Subject &subject, const Finding &baseline);
  std::optional<std::string> objection(const Subject &subject, const Finding &finding);
  void answerLate(const std::stop_token &stop);

  const frontend::Program &program;
  const Snapshot &snapshot;
  reference::Options options;
  double seconds;
  std::function<void()> whileWaiting;
  double deadline = 0;
  Answers answers;
  std::vector<Subject> subjects;
  std::jthread background;
};

} // namespace heddle::tuner
