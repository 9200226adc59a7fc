#pragma once

#include "runtime/launch/LoadedKernel.h"
#include "tuner/worker/Comparer.h"

namespace heddle::tuner {

/// The worker's copies of a call's tensors, each with the caller's strides and alignment and with a
/// guard on both sides. There are enough sets of them to overflow the L2 twice.
class Stage {
public:
  Stage(const runtime::Device &device, Workload workload, std::span<const std::byte> inputs);

  std::size_t sets() const { return setCount; }
  void restoreInputs();
  /// Moves the workspace if it must grow, and then returns true.
  bool reserveWorkspace(const runtime::LoadedKernel &kernel);

  /// Enqueues a call on one set. The workspace must have been reserved.
  void launch(const runtime::LoadedKernel &kernel, std::size_t set, CUstream stream) const;

  /// Both run the kernel on poisoned outputs and a poisoned workspace, and wait.
  void adopt(const runtime::LoadedKernel &kernel);
  std::vector<Finding> check(const runtime::LoadedKernel &kernel, const std::vector<Probe> &probes);
  /// After either of those.
  bool isWorkspaceGuardWhole() const;

private:
  struct Slot {
    Placement placement;
    /// From one set to the next, and from a set's start to the span.
    std::int64_t pitch, lead;
    runtime::DeviceBuffer sets, adopted;

    CUdeviceptr spanOf(std::size_t set) const { return sets.address() + set * pitch + lead; }
  };

  std::pair<runtime::Call, runtime::Choice> bind(const runtime::LoadedKernel &kernel,
                                                 std::size_t set) const;
  void runPoisoned(const runtime::LoadedKernel &kernel, bool isAdopting);

  runtime::Device device;
  Workload workload;
  std::span<const std::byte> inputs;
  std::size_t setCount = 1;
  std::vector<Slot> slots;
  runtime::DeviceBuffer workspace;
  std::int64_t workspaceUsed = 0;
  std::optional<Comparer> comparer;
};

} // namespace heddle::tuner
