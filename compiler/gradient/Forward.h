#pragma once

#include "compiler/gradient/Algebra.h"

namespace heddle::gradient {

/// A softmax's weights, which only one sum uses, as a factor.
struct WeightedSum {
  /// The weights, and then each multiple of them on the way.
  std::vector<TensorId> weights;
  const Equation *sum;
  /// The sum's read of the last of those.
  const Read *read;
};

/// The forward equations, each of which has at most one reduction, and questions about them.
class Forward {
public:
  Forward(Algebra &algebra, Stages stages);
  Forward(const Forward &) = delete;

  const Stages stages;

  /// Null for an input.
  const Equation *equationOf(TensorId tensor) const;
  bool isInCycle(TensorId tensor) const { return cyclic.contains(tensor); }
  /// Null unless the equation is one, perhaps under a cast.
  const Reduce *reductionOf(const Equation &equation) const;

  /// If the equation is a matrix product.
  struct Product {
    /// What its operands are rounded to, if that is narrow enough for the tensor cores.
    std::optional<DType> operandType;
  };
  std::optional<Product> productIn(const Equation &equation) const;

  std::optional<WeightedSum> weightedSumOf(const Equation &softmax) const;

  /// Whether, with no reduction between, the tensor comes from a function that has a pole or
  /// overflows. Its slope may then be infinite at a point that nothing uses.
  bool mayBeSteep(TensorId tensor) const { return steep.contains(tensor); }

private:
  bool isMultipleOf(NodeId value, NodeId read) const;

  Algebra &algebra;
  std::map<TensorId, const Equation *> equations;
  std::map<TensorId, std::vector<std::pair<const Equation *, NodeId>>> readers;
  std::set<TensorId> cyclic, steep;
};

} // namespace heddle::gradient
