#pragma once

#include "compiler/gradient/Algebra.h"

namespace heddle::gradient {

/// An integer expression as a sum of multiples of its *atoms*: indices, and whatever is not linear.
/// The multipliers and the constant are made of sizes.
struct Affine {
  Affine() = default;
  Affine(const Algebra &algebra, NodeId integer);

  std::map<NodeId, plan::Expr> terms;
  plan::Expr constant;

  void add(const Affine &other, const plan::Expr &scale);
  /// Without what is sure to be a multiple of `modulus`.
  Affine modulo(const plan::Expr &modulus) const;
  /// As an `i64`.
  NodeId build(Algebra &algebra) const;
};

/// The value of a node that sizes alone decide.
std::optional<plan::Expr> sizeAt(const Algebra &algebra, NodeId id);

/// Whether it is, whatever the sizes.
bool isNonNegative(const plan::Expr &size);

/// What is not sure of `0 <= value < extent`.
Nodes conditionsOfRange(Algebra &algebra, NodeId value, const plan::Expr &extent);

/// Puts values in place of indices, in an expression that binds none. A read that may then be out
/// of range gives 0 there.
NodeId substitute(Algebra &algebra, NodeId root, const std::map<IndexId, NodeId> &values);

/// A reduction over copies of these indices, so that no two reductions bind the same one.
NodeId reduce(Algebra &algebra, Reducer reducer, const Indices &over, const Nodes &conditions,
              NodeId term);

/// The same for a sum, with the factors that do not vary outside it.
NodeId sum(Algebra &algebra, const Indices &over, const Nodes &conditions, NodeId term);

} // namespace heddle::gradient
