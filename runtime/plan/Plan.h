#pragma once

#include "runtime/plan/Signature.h"

namespace heddle::plan {

/// The variable for the workspace's address, which is a multiple of `workspaceAlignment`.
inline Expr workspaceAddress() { return addressOf("$workspace"); }
constexpr std::int64_t workspaceAlignment = 256;

/// A kernel argument computed from the call: an address, a size, a stride, an integer scalar.
struct IntegerArgument {
  Expr value;
  /// 32 or 64; the value's low bits are passed.
  int bits = 64;
};

/// A floating-point scalar, rounded to its declared type, then passed as `f64` if that is its type
/// and else as `f32`.
struct RealArgument {
  std::string scalar;
};

constexpr std::size_t maxTensorMapRank = 5;

/// A tiled `CUtensorMap`, passed by value. Dimensions are innermost first; reads outside give 0.
/// The driver has no map of an empty tensor, so one of those is passed as zeros and must not be
/// used.
struct TensorMapArgument {
  Expr address;
  int elementBytes = 0;
  std::vector<Expr> shape;
  /// Of all dimensions but the innermost.
  std::vector<Expr> strideBytes;
  std::vector<int> box;
  std::vector<int> elementStrides;
  /// 0, 32, 64 or 128.
  int swizzleBytes = 0;
};

/// How many times the launch has been made so far in this call, in 64 bits.
struct StepArgument {};

using Argument = std::variant<IntegerArgument, RealArgument, TensorMapArgument, StepArgument>;

struct Launch {
  std::string entry;
  /// The grid has one dimension, counted in clusters. None means no launch.
  Expr clusters;
  /// The kernel loops over its work, so the grid may be cut to the clusters that run at once.
  bool isPersistent = false;
  int blocksPerCluster = 1;
  int threadsPerBlock = 0;
  int sharedBytes = 0;
  /// The kernel waits for earlier work itself, so it may be launched programmatically.
  bool overlapsPrevious = false;
  std::vector<Argument> arguments;
  /// It is made this many times in a row, as the steps of a recurrence are.
  Expr repeats = 1;
  /// It shares the loop of the launch before it: each repeat of that is followed by one of this.
  bool isInterleaved = false;
};

/// An input and an output that are one view of one buffer.
struct InPlace {
  std::string input, output;

  bool operator==(const InPlace &) const = default;
};

/// Code for one class of calls.
struct Variant {
  /// The code is right only for calls on which all of these hold.
  std::vector<Expr> guards;
  /// A call that fails one of these would be served better by a variant of its own.
  std::vector<Expr> preferences;
  Expr workspaceBytes;
  std::vector<Launch> launches;
  /// The pairs that a call may have. Any other output must share no byte with another tensor.
  std::vector<InPlace> inPlace;

  /// The launch after the last that shares a loop with `first`.
  std::size_t endOfLoop(std::size_t first) const {
    std::size_t end = first + 1;
    while (end < launches.size() && launches[end].isInterleaved)
      ++end;
    return end;
  }
};

/// How to run a compiled kernel: take the first variant whose guards hold, and launch in order.
struct Plan {
  Signature signature;
  std::string arch;
  /// Sizes and integer scalars that were compiled in, which every call must match.
  Bindings fixed;
  std::vector<Variant> variants;
};

/// Throws `Error` on a launch that cannot be made, such as one read from a damaged file.
void checkWellFormed(const Plan &plan);

} // namespace heddle::plan
