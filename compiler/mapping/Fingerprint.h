#pragma once

#include "compiler/analysis/Facts.h"

namespace mlir {
class Operation;
}

namespace heddle::compiler {

/// What a launch does, without its names. Launches with equal fingerprints suit the same schedule,
/// whatever program they are in and whichever of its sizes are compiled in.
struct Fingerprint {
  /// Its loops, reads, writes and costly functions.
  std::string structure;
  /// Of its indices, on the example.
  std::vector<std::int64_t> extents;
  /// Its schedule decides whether another launch runs, or it takes turns with one or needs its
  /// zeros, so it cannot be compiled or timed alone.
  bool isEntangled = false;
};

Fingerprint fingerprintOf(mlir::Operation *launch, Facts &facts);

} // namespace heddle::compiler
