#include "compiler/gradient/Naming.h"

#include "compiler/frontend/Builtins.h"
#include "compiler/frontend/Limits.h"

#include <algorithm>

namespace heddle::gradient {
namespace {

/// The end of a name for a node of an equation, or nothing to leave it where it is.
using Suffix = std::function<std::string_view(NodeId, const Equation &)>;

class Namer {
public:
  Namer(Algebra &algebra, Suffix suffixOf) : algebra(algebra), suffixOf(std::move(suffixOf)) {}

  Stages run(const Stages &stages) {
    for (const Stage &stage : stages) {
      Stage made{{}, stage.sweeps};
      members.clear();
      for (const Equation &equation : stage.equations)
        members.insert(equation.tensor);
      for (Equation equation : stage.equations) {
        equation.value = nameParts(equation, made);
        made.equations.push_back(std::move(equation));
      }
      result.push_back(std::move(made));
    }
    return std::move(result);
  }

private:
  NodeId nameParts(const Equation &equation, Stage &stage) {
    std::set<NodeId> inCycle, changed;
    return algebra.rewrite(equation.value, [&](NodeId id, Node node) {
      Nodes operands = algebra.operandsOf(id);
      auto hasOperandIn = [&](const std::set<NodeId> &set) {
        return std::ranges::any_of(operands, [&](NodeId each) { return set.contains(each); });
      };
      const auto *read = std::get_if<Read>(&node.what);
      if (hasOperandIn(inCycle) || (read && members.contains(read->tensor)))
        inCycle.insert(id);
      if (hasOperandIn(changed))
        changed.insert(id);
      // The proof of a subscript's range does not look through a tensor.
      NodeId copy = read && changed.contains(id) ? algebra.guarded(*read, node.type)
                                                 : algebra.add(std::move(node.what), node.type);
      std::string_view suffix = id == equation.value ? "" : suffixOf(id, equation);
      if (suffix.empty())
        return copy;
      changed.insert(id);
      if (auto known = named.find(id); known != named.end())
        return known->second;

      bool steps = inCycle.contains(id);
      Indices left =
          leftSideFor(equation, std::span(stage.sweeps).first(steps ? stage.sweeps.size() : 0),
                      algebra.freeIn(id));
      Equation part = algebra.define(
          algebra.tensors[equation.tensor].name + "_" + std::string(suffix), left, copy);
      if (steps)
        stage.equations.push_back(part);
      else
        result.push_back({{part}});
      NodeId reference = algebra.read(part.tensor, left);
      return steps ? reference : named[id] = reference;
    });
  }

  Algebra &algebra;
  Suffix suffixOf;
  Stages result;
  std::set<TensorId> members;
  std::map<NodeId, NodeId> named;
};

} // namespace

Stages nameReductions(Algebra &algebra, const Stages &stages) {
  auto suffixOf = [&](NodeId id, const Equation &equation) -> std::string_view {
    const auto *reduce = algebra.as<Reduce>(id);
    if (!reduce)
      return algebra.as<Softmax>(id) ? "softmax" : algebra.as<Rank>(id) ? "rank" : "";
    const auto *cast = algebra.as<Cast>(equation.value);
    bool isLinear = reduce->reducer == Reducer::Sum || reduce->reducer == Reducer::Mean;
    return isLinear && cast && cast->operand == id && isFloat(algebra[equation.value].type)
               ? ""
               : frontend::nameOf(reduce->reducer);
  };
  return Namer(algebra, suffixOf).run(stages);
}

Stages nameRepeats(Algebra &algebra, const Slopes &slopes, const Stages &stages) {
  // Conditions and subscripts stay in place if they can, since loop bounds are made of them.
  constexpr std::size_t longestRepeated = 5, longest = 2000;
  constexpr int deepest = frontend::limits::nesting / 4;
  Nodes roots;
  for (const Stage &stage : stages)
    for (const Equation &equation : stage.equations)
      roots.push_back(equation.value);
  Nodes nodes = slopes.cone(roots);
  std::map<NodeId, int> uses, depths;
  for (NodeId id : nodes)
    for (NodeId operand : slopes.operandsOf(id))
      ++uses[operand];

  std::map<NodeId, std::size_t> lengths, wholeLengths;
  std::set<NodeId> chosen;
  for (NodeId id : nodes) {
    std::size_t length = algebra.as<Cast>(id) ? 0 : algebra.as<Reduce>(id) ? longestRepeated : 1;
    std::size_t whole = 1;
    int depth = 0;
    for (NodeId operand : slopes.operandsOf(id)) {
      length += algebra.as<Read>(id) ? 0 : lengths[operand];
      whole += wholeLengths[operand];
      depth = std::max(depth, depths[operand] + 1);
    }
    bool isRepeated = uses[id] > 1 && length > longestRepeated && isFloat(algebra[id].type);
    if ((isRepeated && algebra.freeIn(id).size() <= frontend::limits::rank) || whole > longest ||
        depth > deepest) {
      chosen.insert(id);
      length = whole = 1, depth = 0;
    }
    lengths[id] = length, wholeLengths[id] = whole, depths[id] = depth;
  }
  return Namer(algebra,
               [&](NodeId id, const Equation &) { return chosen.contains(id) ? "part" : ""; })
      .run(stages);
}

Stages inlineSingleReads(Algebra &algebra, Stages stages, const std::set<TensorId> &inlinable) {
  std::map<TensorId, int> uses;
  std::map<TensorId, const Equation *> definitions;
  for (const Stage &stage : stages)
    for (const Equation &equation : stage.equations) {
      definitions[equation.tensor] = &equation;
      Nodes operands{equation.value};
      for (NodeId id : algebra.cone({equation.value}))
        std::ranges::copy(algebra.operandsOf(id), std::back_inserter(operands));
      for (NodeId id : operands)
        if (const auto *read = algebra.as<Read>(id))
          ++uses[read->tensor];
    }
  // A named reduction comes before its reader, so what is put in is already whole.
  for (Stage &stage : stages)
    for (Equation &equation : stage.equations)
      equation.value = algebra.rewrite(equation.value, [&](NodeId id, Node node) {
        const auto *read = algebra.as<Read>(id);
        if (read && inlinable.contains(read->tensor) && uses[read->tensor] == 1 &&
            definitions.contains(read->tensor) &&
            id == algebra.read(read->tensor, definitions[read->tensor]->indices))
          return definitions[read->tensor]->value;
        return algebra.add(std::move(node.what), node.type);
      });
  return stages;
}

Stages neededFor(const Algebra &algebra, Stages stages, const std::vector<TensorId> &results) {
  std::map<TensorId, NodeId> values;
  for (const Stage &stage : stages)
    for (const Equation &equation : stage.equations)
      values[equation.tensor] = equation.value;
  std::set<TensorId> needed;
  for (std::vector<TensorId> pending = results; !pending.empty();) {
    TensorId next = pending.back();
    pending.pop_back();
    if (needed.insert(next).second && values.contains(next))
      for (NodeId id : algebra.readsIn(values[next]))
        pending.push_back(algebra.as<Read>(id)->tensor);
  }
  for (Stage &stage : stages)
    std::erase_if(stage.equations,
                  [&](const Equation &equation) { return !needed.contains(equation.tensor); });
  std::erase_if(stages, [](const Stage &stage) { return stage.equations.empty(); });
  return stages;
}

Indices leftSideFor(const Equation &reader, std::span<const frontend::Sweep> sweeps,
                    const Indices &free) {
  int lastSwept = -1;
  for (frontend::Sweep sweep : sweeps)
    lastSwept = std::max(lastSwept, sweep.dimension);
  Indices left;
  for (int d = 0; d < std::ssize(reader.indices); ++d)
    if (d <= lastSwept || contains(free, reader.indices[d]))
      left.push_back(reader.indices[d]);
  std::ranges::copy_if(free, std::back_inserter(left),
                       [&](IndexId index) { return !contains(reader.indices, index); });
  return left;
}

} // namespace heddle::gradient
