#pragma once

#include "compiler/frontend/Program.h"

#include <deque>
#include <functional>
#include <span>

namespace heddle::gradient {

using frontend::Apply, frontend::Cast, frontend::Constant, frontend::IndexValue, frontend::Rank,
    frontend::Read, frontend::Reduce, frontend::Size, frontend::Softmax;
using frontend::Equation, frontend::Function, frontend::Node, frontend::Reducer, frontend::Stage;
using frontend::IndexId, frontend::NodeId, frontend::Position, frontend::TensorId;

using Indices = std::vector<IndexId>;
using Nodes = std::vector<NodeId>;
using Stages = std::vector<Stage>;

/// The tensors, indices and expressions of a kernel and its gradient. Equal expressions are one
/// node, so comparing ids compares expressions. As in a `Program` operands come before their users,
/// and a walk is a loop. A scalar parameter is a tensor of rank 0 here.
class Algebra {
public:
  /// Its tensors and indices keep their ids.
  explicit Algebra(const frontend::Program &program);

  const plan::Signature &signature;
  std::deque<frontend::Tensor> tensors;
  std::deque<frontend::Index> indices;
  /// The program's own, in this algebra's nodes.
  Stages written;
  /// Where new nodes are said to stand.
  Position position;

  const Node &operator[](NodeId id) const { return nodes[id]; }
  template <typename Kind>
  const Kind *as(NodeId id) const {
    return std::get_if<Kind>(&nodes[id].what);
  }
  /// Null unless the node applies this function.
  const Nodes *operandsOf(NodeId id, Function function) const;
  Nodes operandsOf(NodeId id) const;
  bool isConstant(NodeId id, double value) const;
  NodeId withoutCasts(NodeId id) const;

  /// Sorted.
  const Indices &freeIn(NodeId id) const { return freeIndices[id]; }
  bool varies(NodeId id, IndexId index) const;
  bool varies(NodeId id, const Indices &some) const;
  /// The roots and all that they are made of, operands first.
  Nodes cone(const Nodes &roots) const;
  /// The reads among those.
  Nodes readsIn(NodeId root) const;

  NodeId add(decltype(Node::what) what, DType type);
  NodeId constant(Number value, DType type) { return add(Constant{convert(value, type)}, type); }
  NodeId zeroLike(NodeId id) { return constant(0.0, nodes[id].type); }
  NodeId size(const plan::Expr &value);
  NodeId index(IndexId id) { return add(IndexValue{id}, DType::i64); }
  NodeId read(TensorId tensor, const Indices &at);
  NodeId cast(NodeId value, DType type);
  NodeId apply(Function function, Nodes operands);

  /// Floating-point arithmetic, which keeps signs outermost and leaves out factors of 1.
  NodeId plus(NodeId a, NodeId b);
  NodeId times(NodeId a, NodeId b);
  NodeId over(NodeId a, NodeId b);
  NodeId negated(NodeId a);

  /// Conditions. A list of them holds if all do.
  NodeId all(const Nodes &conditions);
  NodeId negation(NodeId condition);
  /// Appends each part of an `and` that the list lacks.
  void conjoin(Nodes &conditions, NodeId condition) const;
  NodeId orZero(const Nodes &conditions, NodeId value);

  /// Copies an expression. `change` gets each node's old id and its copy, whose operands are
  /// already changed, and gives the node to use.
  NodeId rewrite(NodeId root, const std::function<NodeId(NodeId, Node)> &change);
  NodeId replace(NodeId root, NodeId old, NodeId with);
  /// A read that gives 0 out of range, unless it has a fallback already.
  NodeId guarded(Read read, DType type);

  IndexId newIndex(std::string name, plan::Expr extent);
  /// Takes a name that no tensor or size has, from `stem`.
  TensorId newTensor(std::string stem, DType type, std::vector<plan::Expr> shape);
  /// An equation for a new tensor.
  Equation define(const std::string &stem, const Indices &left, NodeId value);
  std::string newName(std::string stem);

  [[noreturn]] void refuse(Position at, std::string_view message, std::string_view hint = {}) const;

private:
  using Key = std::pair<std::vector<std::int64_t>, plan::Expr>;

  const std::vector<std::string> &files;
  std::deque<Node> nodes;
  std::deque<Indices> freeIndices;
  std::map<Key, NodeId> ids;
  std::set<std::string> names;
};

/// A product, taken apart.
struct Factors {
  Factors(const Algebra &algebra, NodeId product);

  Nodes multipliers, divisors;
  bool isNegative = false;
};

/// The roots and all that `operandsOf` leads to from them, operands first.
Nodes coneOf(const Nodes &roots, const std::function<Nodes(NodeId)> &operandsOf);

template <typename Range, typename Value>
bool contains(const Range &range, const Value &value) {
  return std::find(range.begin(), range.end(), value) != range.end();
}

} // namespace heddle::gradient
