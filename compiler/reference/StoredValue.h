#pragma once

#include "compiler/frontend/Program.h"

namespace heddle::compiler {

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

} // namespace heddle::compiler
