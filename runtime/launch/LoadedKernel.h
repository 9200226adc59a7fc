#pragma once

#include "runtime/driver/Device.h"
#include "runtime/launch/Call.h"
#include "runtime/plan/Plan.h"

namespace heddle::runtime {

struct LoadOptions {
  /// Cuts persistent grids as if the device had no more SMs than this. 0 for no limit.
  int smLimit = 0;
  /// Lets a launch that `overlapsPrevious` start before the one ahead of it has ended.
  bool allowsOverlap = true;
  /// The parameter whose tensor each launch keeps in the L2, and how much of the L2 to set aside
  /// for it while the kernel is loaded.
  std::optional<std::size_t> persisting;
  std::size_t persistingBytes = 0;
};

/// The variant that serves a call.
struct Choice {
  std::size_t variant = 0;
  /// False if a variant made for this call would be faster.
  bool isPreferred = true;
  std::int64_t workspaceBytes = 0;
};

/// A plan and its code, loaded in a context. Any number of threads may use it at once, and
/// outside graph capture `choose` and `launch` neither allocate nor wait for a lock. The code stays
/// loaded for as long as a graph that has captured a launch.
class LoadedKernel {
public:
  /// `image` is a cubin or PTX. This may be done while a stream is being captured.
  LoadedKernel(Device device, plan::Plan plan, const std::string &image, LoadOptions options = {});
  LoadedKernel(LoadedKernel &&other) noexcept;
  LoadedKernel &operator=(LoadedKernel &&other) noexcept;
  ~LoadedKernel();

  const Device &device() const;
  const plan::Plan &plan() const;
  /// For making calls. Any layout of the same signature does as well.
  const CallLayout &layout() const;

  /// The first variant whose guards hold, if the call matches what was compiled in.
  std::optional<Choice> choose(const Call &call) const;

  /// Enqueues the launches. `choice` is for this very call, and `workspace` has its bytes.
  void launch(const Call &call, const Choice &choice, CUdeviceptr workspace,
              CUstream stream = nullptr) const;

  /// Chooses and launches, with a workspace allocated in stream order. If no variant serves the
  /// call, throws what `whyNot` says.
  void run(const Call &call, CUstream stream = nullptr) const;
  std::string whyNot(const Call &call) const;

  /// How many clusters of that launch run at once, if it is persistent.
  std::optional<int> residentClusters(std::size_t variant, std::size_t launch) const;

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace heddle::runtime
