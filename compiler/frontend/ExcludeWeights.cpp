/// A weight that a softmax's `where` excludes is 0, but 0 times a NaN is not. So a sum whose term
/// has such a weight as a factor gets the softmax's condition too, at the subscripts of its read.

#include "compiler/frontend/Draft.h"
#include "compiler/frontend/Limits.h"
#include "compiler/frontend/Operands.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace heddle::frontend {
namespace {

/// A multiple of softmax weights, which counts only where all the conditions hold.
struct Weight {
  std::set<NodeId> conditions;
  /// It has another factor, which may not be finite.
  bool isScaled = false;
};

class Exclusion {
public:
  explicit Exclusion(Program written) : program(std::move(written)) {}

  Program run() {
    std::multimap<NodeId, Equation *> byValue;
    for (Stage &stage : program.stages)
      for (Equation &equation : stage.equations)
        byValue.emplace(equation.value, &equation);

    std::vector<NodeId> renumbered;
    for (Node node : std::exchange(program.nodes, {})) {
      position = node.position;
      forOperands(node, [&](NodeId &operand) { operand = renumbered[operand]; });
      if (auto *reduce = std::get_if<Reduce>(&node.what))
        exclude(*reduce, node.type);
      Weight weight = isFloat(node.type) ? weightOf(node) : Weight();
      NodeId id = add(std::move(node.what), node.type);
      if (!weight.conditions.empty())
        weights[id] = std::move(weight);
      for (auto [next, end] = byValue.equal_range(NodeId(renumbered.size())); next != end; ++next) {
        next->second->value = id;
        definitions[next->second->tensor] = next->second;
      }
      renumbered.push_back(id);
    }
    return std::move(program);
  }

private:
  NodeId add(decltype(Node::what) what, DType type) {
    if (program.nodes.size() > 2 * limits::expandedFile)
      fail(program.files[position.file], ":", position.line, ":", position.column,
           ": error: the conditions of this term's softmax weights are too large");
    program.nodes.push_back({std::move(what), type, position});
    return NodeId(program.nodes.size() - 1);
  }
  NodeId test(Function function, NodeId a, NodeId b) {
    return add(Apply{function, {a, b}}, DType::boolean);
  }
  NodeId zero(DType type) { return add(Constant{convert(0.0, type)}, type); }

  bool isZero(NodeId id) const {
    const auto *constant = std::get_if<Constant>(&program.nodes[id].what);
    return constant && convert(constant->value, DType::f64) == Number(0.0);
  }

  Weight weightAt(NodeId id) const { return weights.contains(id) ? weights.at(id) : Weight(); }

  Weight weightOf(const Node &node) {
    if (const auto *softmax = std::get_if<Softmax>(&node.what); softmax && softmax->where)
      return {{*softmax->where}};
    if (const auto *cast = std::get_if<Cast>(&node.what))
      return weightAt(cast->operand);
    if (const auto *read = std::get_if<Read>(&node.what))
      return weightRead(*read);
    const auto *apply = std::get_if<Apply>(&node.what);
    if (!apply)
      return {};
    const std::vector<NodeId> &operands = apply->operands;
    switch (apply->function) {
    case Function::Mul: {
      Weight both = weightAt(operands[0]);
      both.conditions.merge(weightAt(operands[1]).conditions);
      return {both.conditions, true};
    }
    case Function::Div:
      return {weightAt(operands[0]).conditions, true};
    case Function::Neg:
      return weightAt(operands[0]);
    case Function::Select:
      return isZero(operands[2])   ? weightAt(operands[1])
             : isZero(operands[1]) ? weightAt(operands[2])
                                   : Weight();
    default:
      return {};
    }
  }

  Weight weightRead(const Read &read) {
    auto definition = definitions.find(read.tensor);
    if (definition == definitions.end())
      return {};
    Weight defined = weightAt(definition->second->value), weight{{}, defined.isScaled};
    for (NodeId condition : defined.conditions) {
      std::optional<NodeId> moved = moveTo(read, *definition->second, condition);
      for (std::size_t d = 0; moved && read.fallback && d < read.subscripts.size(); ++d) {
        NodeId size = add(Size{program.tensors[read.tensor].shape[d]}, DType::i64);
        NodeId isBefore = test(Function::Less, read.subscripts[d], zero(DType::i64));
        NodeId isAfter = test(Function::LessEqual, size, read.subscripts[d]);
        moved = test(Function::Or, test(Function::Or, isBefore, isAfter), *moved);
      }
      if (moved)
        weight.conditions.insert(*moved);
    }
    return weight;
  }

  /// A copy of a value of `equation`, at the point that `read` reads.
  std::optional<NodeId> moveTo(const Read &read, const Equation &equation, NodeId value) {
    std::set<NodeId> cone;
    for (std::vector<NodeId> pending{value}; !pending.empty();) {
      NodeId next = pending.back();
      pending.pop_back();
      if (cone.insert(next).second)
        forOperands(program.nodes[next], [&](NodeId operand) { pending.push_back(operand); });
    }
    std::map<IndexId, NodeId> places;
    for (std::size_t d = 0; d < read.subscripts.size(); ++d)
      places[equation.indices[d]] = read.subscripts[d];
    for (NodeId id : cone)
      if (const auto *reduce = std::get_if<Reduce>(&program.nodes[id].what))
        for (IndexId bound : std::vector(reduce->indices)) {
          places[bound] = add(IndexValue{IndexId(program.indices.size())}, DType::i64);
          program.indices.push_back(Index(program.indices[bound]));
        }
    auto indexAt = [&](IndexId old) {
      return std::get_if<IndexValue>(&program.nodes[places.at(old)].what);
    };

    std::map<NodeId, NodeId> copies;
    for (NodeId id : cone) {
      Node node = program.nodes[id];
      forOperands(node, [&](NodeId &operand) { operand = copies.at(operand); });
      if (const auto *index = std::get_if<IndexValue>(&node.what)) {
        copies[id] = places.at(index->index);
        continue;
      }
      if (auto *inner = std::get_if<Read>(&node.what); inner && read.fallback && !inner->fallback)
        inner->fallback = zero(node.type);
      if (auto *reduce = std::get_if<Reduce>(&node.what))
        for (IndexId &bound : reduce->indices)
          bound = indexAt(bound)->index;
      // A softmax or a rank runs over an index, and no other subscript can take its place.
      if (IndexId *kept = keptIndexOf(node)) {
        const IndexValue *index = indexAt(*kept);
        if (!index || std::ranges::count(read.subscripts, places.at(*kept)) > 1 ||
            program.indices[index->index].extent != program.indices[*kept].extent)
          return std::nullopt;
        *kept = index->index;
      }
      copies[id] = add(std::move(node.what), node.type);
    }
    return copies.at(value);
  }

  void exclude(Reduce &reduce, DType type) {
    Weight weight = weightAt(reduce.term);
    for (NodeId condition : weight.isScaled ? weight.conditions : std::set<NodeId>()) {
      if (reduce.reducer == Reducer::Sum)
        reduce.where = reduce.where ? test(Function::And, *reduce.where, condition) : condition;
      // A mean still counts the term.
      if (reduce.reducer == Reducer::Mean)
        reduce.term = add(Apply{Function::Select, {condition, reduce.term, zero(type)}}, type);
    }
  }

  Program program;
  std::map<NodeId, Weight> weights;
  /// The equations whose nodes have been copied so far.
  std::map<TensorId, const Equation *> definitions;
  Position position;
};

} // namespace

Program draft::excludeMaskedWeights(Program written) {
  auto isMasked = [](const Node &node) {
    const auto *softmax = std::get_if<Softmax>(&node.what);
    return softmax && softmax->where;
  };
  if (std::ranges::any_of(written.nodes, isMasked)) {
    if (!written.simplified)
      written.simplified = std::make_shared<Program>(written);
    return Exclusion(std::move(written)).run();
  }
  return written;
}

} // namespace heddle::frontend
