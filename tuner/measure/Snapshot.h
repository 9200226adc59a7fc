#pragma once

#include "compiler/reference/StoredValue.h"
#include "runtime/driver/Driver.h"
#include "runtime/plan/Plan.h"
#include "tuner/worker/Protocol.h"

#include <functional>

namespace heddle::tuner {

/// A call, with a copy of its inputs in memory that the worker and the reference evaluator share.
/// The worker adds what the baseline's launches pass to each other.
/// Making one is all that the tuner ever does with the caller's tensors.
class Snapshot {
public:
  /// `bindings` has every size, integer scalar, stride and input address. Copies nothing yet.
  /// The workload's results are those of `stored`, in order, and then any other outputs.
  Snapshot(const plan::Signature &signature, const plan::Bindings &bindings,
           const std::map<std::string, double> &reals,
           std::span<const compiler::StoredValue> stored = {},
           std::span<const plan::InPlace> inPlace = {});
  Snapshot(const Snapshot &) = delete;
  Snapshot &operator=(const Snapshot &) = delete;
  ~Snapshot();

  /// From the current context. `whileWaiting` is called between pieces.
  void copyInputs(const runtime::Driver &driver, const std::function<void()> &whileWaiting);

  const Workload &workload() const { return call; }
  int descriptor() const { return file; }
  /// What stands for the address of an input or a source on the host.
  const std::byte *hostAddressOf(const Placement &input) const {
    return data + input.fileOffset - input.first;
  }

private:
  Workload call;
  int file = -1;
  std::byte *data = nullptr;
  std::size_t size = 1;
};

} // namespace heddle::tuner
