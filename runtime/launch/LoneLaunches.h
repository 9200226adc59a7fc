#pragma once

#include "runtime/launch/LoadedKernel.h"

/// Makes a kernel's launches one at a time, so that what lies between them can be checked.
namespace heddle::runtime {

/// The plan's first variant, and then a variant for each of its launches. Calls never choose those,
/// since they have the same guards. The first launch of a loop stands for all of it.
inline plan::Plan withLoneLaunches(plan::Plan plan) {
  plan::Variant whole = plan.variants.at(0);
  plan.variants = {whole};
  // Some wait for nothing but the launch that they were planned to follow.
  for (plan::Launch &launch : whole.launches)
    launch.overlapsPrevious = false;
  auto launches = whole.launches.begin();
  for (std::size_t i = 0; i < whole.launches.size(); ++i)
    plan.variants.push_back(
        {whole.guards,
         whole.preferences,
         whole.workspaceBytes,
         {launches + i, launches + (launches[i].isInterleaved ? i : whole.endOfLoop(i))}});
  return plan;
}

inline std::size_t launchCountOf(const LoadedKernel &kernel) {
  return kernel.plan().variants.at(0).launches.size();
}

/// Enqueues one launch of a kernel that was loaded `withLoneLaunches`.
inline void launchAlone(const LoadedKernel &kernel, std::size_t launch, const Call &call,
                        Choice choice, CUdeviceptr workspace) {
  choice.variant = 1 + launch;
  kernel.launch(call, choice, workspace);
}

} // namespace heddle::runtime
