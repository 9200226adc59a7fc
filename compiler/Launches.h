#pragma once

#include "compiler/Compiler.h"

/// A program's launches one at a time, as the tuner works on them. They are counted from 0.
namespace heddle::compiler {

/// What a launch does, without its names. Launches with equal fingerprints suit the same schedule,
/// whatever program they are in and whichever of its sizes are compiled in.
struct Fingerprint {
  /// Its loops, reads, writes and costly functions.
  std::string structure;
  /// Of its indices, on the example.
  std::vector<std::int64_t> extents;
  /// Its schedule decides whether another launch runs, so it cannot be compiled or timed alone.
  bool isEntangled = false;
};

std::vector<Fingerprint> fingerprintLaunches(const Request &request);

/// The code that `compile` gives for one launch, with its place in the program's workspace. The
/// request's configuration is for that launch alone, and so has no numbers before its fields.
Compiled compileLaunch(const Request &request, std::size_t launch);

} // namespace heddle::compiler
