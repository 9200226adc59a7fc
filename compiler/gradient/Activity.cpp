#include "compiler/gradient/Activity.h"

#include "compiler/frontend/Builtins.h"
#include "compiler/frontend/Source.h"
#include "runtime/plan/Message.h"

#include <algorithm>

namespace heddle::gradient {
namespace {

using frontend::quote;

/// The flow of values, through operands and through tensors.
struct Flow {
  using Operands = std::function<Nodes(NodeId)>;

  Flow(const Algebra &algebra, const Stages &stages, const Operands &operandsOf) {
    Nodes roots;
    for (const Stage &stage : stages)
      for (const Equation &equation : stage.equations)
        roots.push_back(values[equation.tensor] = equation.value);
    nodes = algebra.cone(roots);
    for (NodeId id : nodes) {
      sources[id] = operandsOf(id);
      if (const auto *read = algebra.as<Read>(id)) {
        reads[read->tensor].push_back(id);
        if (values.contains(read->tensor))
          sources[id].push_back(values[read->tensor]);
      }
      for (NodeId source : sources[id])
        users[source].push_back(id);
    }
  }

  static std::set<NodeId> closure(std::map<NodeId, Nodes> &edges, Nodes pending) {
    std::set<NodeId> met;
    while (!pending.empty()) {
      NodeId next = pending.back();
      pending.pop_back();
      if (met.insert(next).second)
        std::ranges::copy(edges[next], std::back_inserter(pending));
    }
    return met;
  }

  Nodes nodes;
  std::map<TensorId, NodeId> values;
  std::map<TensorId, Nodes> reads;
  std::map<NodeId, Nodes> sources, users;
};

Flow flowOfGradients(const Algebra &algebra, const Stages &stages) {
  return {algebra, stages, [&](NodeId id) { return differentiableOperands(algebra, id); }};
}

} // namespace

Nodes differentiableOperands(const Algebra &algebra, NodeId id) {
  using enum Function;
  Nodes operands = algebra.operandsOf(id);
  const auto *applied = algebra.as<Apply>(id);
  bool isStep = applied && contains(std::array{FloorDiv, Floor, Ceil, Round}, applied->function);
  std::erase_if(operands, [&](NodeId operand) {
    return isStep || !isFloat(algebra[id].type) || !isFloat(algebra[operand].type);
  });
  return operands;
}

std::vector<TensorId> differentiableInputs(const Algebra &algebra, const Stages &stages) {
  Flow flow = flowOfGradients(algebra, stages);
  Nodes outputs;
  for (auto [tensor, value] : flow.values)
    if (algebra.tensors[tensor].parameter)
      outputs.push_back(value);
  std::set<NodeId> reached = Flow::closure(flow.sources, outputs);
  std::vector<TensorId> inputs;
  for (const auto &[tensor, reads] : flow.reads)
    if (!flow.values.contains(tensor) && isFloat(algebra.tensors[tensor].type) &&
        !algebra.signature.parameters[*algebra.tensors[tensor].parameter].isSparse &&
        std::ranges::any_of(reads, [&](NodeId read) { return reached.contains(read); }))
      inputs.push_back(tensor);
  return inputs;
}

void refuseInput(const Algebra &algebra, const Stages &stages, TensorId input) {
  const plan::Parameter &parameter =
      algebra.signature.parameters[*algebra.tensors[input].parameter];
  std::string subject = quote(parameter.name) + " has no gradient";
  Flow flow = flowOfGradients(algebra, stages);
  const Nodes &reads = flow.reads[input];
  if (reads.empty())
    fail(subject, ": no output of ", quote(algebra.signature.name), " depends on it");
  if (!isFloat(parameter.type) || parameter.isSparse)
    algebra.refuse(
        algebra[reads.front()].position,
        concat(subject, ", since it is ", parameter.isSparse ? "sparse" : nameOf(parameter.type)));
  std::set<NodeId> varying = Flow::closure(flow.users, reads);
  auto isLostAt = [&](NodeId id) {
    return !varying.contains(id) &&
           std::ranges::any_of(algebra.operandsOf(id),
                               [&](NodeId operand) { return varying.contains(operand); });
  };
  algebra.refuse(algebra[*std::ranges::find_if(flow.nodes, isLostAt)].position,
                 subject + ": it reaches the outputs only through steps, such as this one",
                 "integers, comparisons, 'floor', 'ceil', 'round', '//' and 'rank' pass none on");
}

Activity::Activity(const Algebra &algebra, const Stages &stages,
                   const std::vector<TensorId> &inputs)
    : tensors(inputs.begin(), inputs.end()) {
  Flow flow = flowOfGradients(algebra, stages);
  Nodes reads;
  for (TensorId input : inputs)
    std::ranges::copy(flow.reads[input], std::back_inserter(reads));
  nodes = Flow::closure(flow.users, reads);
  for (auto [tensor, value] : flow.values)
    if (isActive(value))
      tensors.insert(tensor);

  Flow integers(algebra, stages, [&](NodeId id) {
    return isFloat(algebra[id].type) && !algebra.operandsOf(id, Function::FromBits)
               ? Nodes()
               : algebra.operandsOf(id);
  });
  Nodes patterns;
  for (NodeId id : flow.nodes)
    if (const Nodes *operand = algebra.operandsOf(id, Function::Bits);
        operand && isActive(operand->front()))
      patterns.push_back(id);
  for (NodeId id : Flow::closure(integers.users, patterns))
    if (algebra.operandsOf(id, Function::FromBits))
      algebra.refuse(algebra[id].position, "a value that is made of another's bits has no gradient",
                     "write the gradient by hand, or use arithmetic");
}

} // namespace heddle::gradient
