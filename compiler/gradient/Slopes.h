#pragma once

#include "compiler/gradient/Algebra.h"

namespace heddle::gradient {

/// A function of one value: a built-in, a standard `def`, or a `def` that a gradient brings along.
struct Unary {
  std::string_view name;
  /// Its derivative, in the language. Without one, that follows from the function's parts.
  std::string_view slope;
  /// Only of a `def` that a file must hold.
  std::string_view body;
};

struct UnaryCall {
  const Unary *function;
  NodeId argument;
};

/// Finds such functions again in expressions, where `def`s are expanded. A slope of the whole is
/// shorter than one put together from the parts, and does not overflow where they do.
class Slopes {
public:
  explicit Slopes(Algebra &algebra) : algebra(algebra) {}

  std::optional<UnaryCall> callAt(NodeId id) const;
  NodeId slopeOf(const UnaryCall &call);

  /// A call's argument, or else the node's operands.
  Nodes operandsOf(NodeId id) const;
  /// As `Algebra::cone`, without the insides of calls.
  Nodes cone(const Nodes &roots) const;

private:
  Algebra &algebra;
  mutable std::map<NodeId, std::optional<UnaryCall>> calls;
};

} // namespace heddle::gradient
