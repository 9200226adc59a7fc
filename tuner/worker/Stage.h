#pragma once

#include "runtime/launch/LoadedKernel.h"
#include "tuner/worker/Comparer.h"

#include <functional>

namespace heddle::tuner {

/// What one call runs: a whole program, one of its launches, or its launches compiled apart.
struct Sequence {
  std::vector<std::shared_ptr<const runtime::LoadedKernel>> kernels;
  /// Which launch it is, or -1 for a program.
  int launch = -1;
};

/// The worker's copies of a call's tensors, each with the caller's strides and alignment and with a
/// guard on both sides. There are enough sets of them to overflow the L2 twice.
class Stage {
public:
  Stage(const runtime::Device &device, Workload workload, std::span<std::byte> file);

  std::size_t sets() const { return setCount; }
  void restoreInputs();
  /// Moves the workspace if it must grow, and then returns true.
  bool reserveWorkspace(const Sequence &sequence);

  /// Enqueues a call on one set. The workspace must have been reserved.
  void launch(const Sequence &sequence, std::size_t set, CUstream stream) const;

  /// Both run the sequence on poisoned outputs and a poisoned workspace, and wait. Adopting puts
  /// the sources in the shared file or, if they are there already, goes on with those.
  void adopt(const Sequence &sequence, bool hasSources);
  std::vector<Finding> check(const Sequence &sequence, Pace pace, const std::vector<Probe> &probes);
  /// After either of those.
  bool isWorkspaceGuardWhole() const;

private:
  struct Slot {
    Placement placement;
    /// From one set to the next, and from a set's start to the span.
    std::int64_t pitch, lead;
    runtime::DeviceBuffer sets;

    CUdeviceptr spanOf(std::size_t set) const { return sets.address() + set * pitch + lead; }
  };

  /// What is compared of a result: its span, which starts `lead` bytes in, and any guards.
  struct Region {
    CUdeviceptr address;
    std::int64_t bytes, lead;
  };
  /// Hears of each result, by its position, once it is written.
  using Visit = std::function<void(std::size_t)>;

  const Slot &slotOf(std::size_t parameter) const;
  /// An overwritten input stays whole in its own slot, and calls get the output's.
  void refillOverwritten(std::size_t set) const;
  Region regionOf(const Result &result) const;
  void copy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) const;
  std::pair<runtime::Call, runtime::Choice> bind(const runtime::LoadedKernel &kernel,
                                                 std::size_t set) const;
  std::int64_t workspaceBytesOf(const Sequence &sequence) const;
  void runPoisoned(const Sequence &sequence, Pace pace, bool isAdopting, const Visit &visit);

  runtime::Device device;
  Workload workload;
  std::span<std::byte> file;
  std::size_t setCount = 1;
  std::vector<Slot> slots;
  /// For each result.
  std::vector<runtime::DeviceBuffer> adopted;
  runtime::DeviceBuffer workspace;
  std::int64_t workspaceUsed = 0;
  std::optional<Comparer> comparer;
};

} // namespace heddle::tuner
