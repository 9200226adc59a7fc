#pragma once

#include "compiler/targets/Target.h"
#include "runtime/plan/Plan.h"

namespace heddle::api {

/// How much of an SM a launch can fill. Working it out needs no GPU.
struct Occupancy {
  /// `registers` are those of a thread, or 0 if they are unknown.
  static Occupancy of(const plan::Launch &launch, int registers, const compiler::Target &target);

  int blocks = 0, warps = 0, mostWarps = 0;
  /// What leaves no room for one more block: "registers", "shared memory", "warps" or "blocks".
  std::vector<std::string> limits;
};

} // namespace heddle::api
