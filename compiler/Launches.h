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

/// An output, or a value of the program that one launch leaves in the workspace for others. These
/// are where a long program can be checked piece by piece.
struct StoredValue {
  /// That of the program's tensor. For a node, one with a dot that no other value has.
  std::string name;
  /// Set for a part of an equation, whose dimensions are its free indices in ascending order.
  std::optional<frontend::NodeId> node;
  /// It may be narrower than the program's, but holds the same values.
  DType type;
  std::vector<plan::Expr> shape, strides;
  /// In the workspace, where a later value may take its place. None for an output.
  std::optional<plan::Expr> offset;
  /// Its memory holds nothing of use before the first, and it is complete after the last.
  std::size_t firstLaunch = 0, lastLaunch = 0;
  /// The earlier values in the list that it is computed from. All else comes from the inputs.
  std::vector<std::size_t> sources;
  /// False if the order of atomic operations may change its bits from run to run.
  bool isRepeatable = true;
};

/// In the order in which they are complete. The list is the same under every configuration.
std::vector<StoredValue> listStoredValues(const Request &request);

} // namespace heddle::compiler
