#pragma once

#include "runtime/driver/Device.h"
#include "tuner/Measurement.h"
#include "tuner/worker/Protocol.h"

#include <functional>
#include <thread>

namespace heddle::tuner {

/// Looks beside the library or tool, then where a build or an installation puts it.
std::string findWorker();

/// Thrown when a request got no good answer. The process is of no more use.
struct WorkerLost {
  /// `Fault` or `Hang`.
  Outcome outcome;
  std::string message;
};

/// A running `heddle-worker`, which is killed when this goes, or a thread that does its work.
class WorkerProcess {
public:
  /// `inputs` is the descriptor of the file that holds the input tensors.
  WorkerProcess(const std::string &program, int inputs);
  /// For a GPU that admits no second context. Nothing then contains a fault or ends a hang.
  WorkerProcess(const runtime::Device &device, int inputs);
  WorkerProcess(const WorkerProcess &) = delete;
  WorkerProcess &operator=(const WorkerProcess &) = delete;
  ~WorkerProcess();

  void send(const Packet &request);

  /// The reply to the oldest request still open, after its status. A failure that is no kernel's
  /// fault is an `Error`. If `whileWaiting` throws, the request stays open.
  Packet receive(double timeoutSeconds, const std::function<void()> &whileWaiting);
  int openRequests() const { return unanswered; }

private:
  std::string describeEnd();

  int process = 0, socket = -1, unanswered = 0;
  std::thread thread;
  bool hangs = false;
};

} // namespace heddle::tuner
