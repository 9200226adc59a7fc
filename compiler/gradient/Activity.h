#pragma once

#include "compiler/gradient/Slopes.h"

namespace heddle::gradient {

/// The operands that a gradient passes to, if they vary with what it is taken for.
Nodes differentiableOperands(const Algebra &algebra, NodeId id);

/// The inputs that some output has a gradient for.
std::vector<TensorId> differentiableInputs(const Algebra &algebra, const Stages &stages);

/// Refuses an input that is not one of those, at the place that its gradient is lost.
[[noreturn]] void refuseInput(const Algebra &algebra, const Stages &stages, TensorId input);

/// Which values have a derivative with respect to some inputs.
class Activity {
public:
  /// Refuses a value that goes through `bits` and back, whose gradient would be lost unseen.
  Activity(const Algebra &algebra, const Stages &stages, const std::vector<TensorId> &inputs);

  bool isActive(NodeId id) const { return nodes.contains(id); }
  bool isActiveTensor(TensorId id) const { return tensors.contains(id); }

private:
  std::set<NodeId> nodes;
  std::set<TensorId> tensors;
};

} // namespace heddle::gradient
