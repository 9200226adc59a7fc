#pragma once

#include "tuner/measure/Judge.h"
#include "tuner/measure/Measurer.h"
#include "tuner/measure/WorkerProcess.h"

namespace heddle::tuner {

struct WorkerSettings {
  std::string program = findWorker();
  DeviceChoice device;
  bool fastAccum = false;
  /// How long the reference evaluator may take over its sample.
  double referenceSeconds = 0.6;
  /// A kernel hangs if it takes this long, and then twenty times as long as the baseline.
  double patienceSeconds = 1;
  /// Where the program can be checked launch by launch.
  std::vector<compiler::StoredValue> stored;
  std::vector<plan::InPlace> inPlace;
};

/// Measures in `heddle-worker`. After a fault or a hang it starts another and carries on.
/// On a GPU in exclusive-process mode it measures in the caller's context, and those are errors.
class WorkerMeasurer : public Measurer {
public:
  /// Starts the worker. The inputs are read, from the current context of `driver`, at first use.
  WorkerMeasurer(const frontend::Program &program, const plan::Bindings &bindings,
                 const std::map<std::string, double> &reals, const runtime::Driver &driver,
                 WorkerSettings settings);

  void check(const Contender &contender) override;
  std::vector<Cost> time(const std::vector<Contender> &order, double sliceSeconds,
                         Objective objective) override;

  /// For the end of a search; see `Judge::conclude`.
  std::vector<std::string> unverified();

private:
  void spawn();
  /// Leaves a worker that has the tensors and no request open.
  void prepare();
  void settleOpenRequests();
  int load(const Contender &contender) { return load(contender, contender); }
  int load(const Contender &contender, const Contender &suspect);
  void adopt(const Contender &contender);
  /// A lost worker is a `Rejection` of `suspect`.
  Packet ask(const Packet &request, double timeoutSeconds, const Contender &suspect);
  double timeoutOfRun() const;
  std::vector<Cost> timeOnce(const std::vector<Contender> &order, double sliceSeconds,
                             Objective objective, const Contender &suspect);

  const frontend::Program &program;
  const runtime::Driver &driver;
  WorkerSettings settings;
  /// The caller's context, if the GPU admits no other.
  std::optional<runtime::Device> sharedDevice;
  Snapshot snapshot;
  bool hasCopiedInputs = false;
  std::optional<Judge> judge;
  Contender baseline;
  double baselineSeconds = 0;
  int nextId = 0;

  /// What the running worker holds.
  struct Session {
    Session(const auto &host, int inputs) : process(host, inputs) {}
    WorkerProcess process;
    bool hasTensors = false, isReady = false, hasBaseline = false;
    std::map<int, std::weak_ptr<const Binary>> kernels;
  };
  std::optional<Session> session;
};

} // namespace heddle::tuner
