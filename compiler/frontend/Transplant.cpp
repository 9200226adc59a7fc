#include "compiler/frontend/Transplant.h"

#include "compiler/frontend/Operands.h"

namespace heddle::frontend {
namespace {

class Transplanter {
public:
  Transplanter(const Program &from, Program &to, const Transplant &names)
      : from(from), to(to), names(names), tensors(names.tensors), isNeeded(from.nodes.size()),
        nodes(from.nodes.size()) {}

  void run() {
    findNeeded();
    for (NodeId id = 0; id < std::ssize(from.nodes); ++id)
      if (isNeeded[id])
        nodes[id] = copy(from.nodes[id]);
    for (Stage stage : from.stages) {
      if (!tensors.contains(stage.equations.front().tensor))
        continue;
      for (Equation &equation : stage.equations) {
        equation.tensor = tensors.at(equation.tensor);
        equation.value = nodes[equation.value];
        for (IndexId &index : equation.indices)
          index = indexFor(index);
      }
      to.stages.push_back(std::move(stage));
    }
  }

private:
  void findNeeded() {
    std::map<TensorId, NodeId> definitions;
    std::vector<NodeId> pending;
    for (const Stage &stage : from.stages)
      for (const Equation &equation : stage.equations) {
        definitions[equation.tensor] = equation.value;
        if (tensors.contains(equation.tensor))
          pending.push_back(equation.value);
      }
    while (!pending.empty()) {
      NodeId id = pending.back();
      pending.pop_back();
      if (isNeeded[id])
        continue;
      isNeeded[id] = true;
      forOperands(from.nodes[id], [&](NodeId operand) { pending.push_back(operand); });
      if (const auto *read = std::get_if<Read>(&from.nodes[id].what);
          read && definitions.contains(read->tensor))
        pending.push_back(definitions[read->tensor]);
    }
  }

  TensorId tensorFor(TensorId id) {
    auto [known, isNew] = tensors.emplace(id, TensorId(to.tensors.size()));
    if (const Tensor &tensor = from.tensors[id]; isNew) {
      Tensor &made = to.tensors.emplace_back(Tensor{names.prefix + tensor.name, tensor.type});
      for (const plan::Expr &extent : tensor.shape)
        made.shape.push_back(extent.substitute(names.sizes));
    }
    return known->second;
  }

  IndexId indexFor(IndexId id) {
    auto [known, isNew] = indices.emplace(id, IndexId(to.indices.size()));
    if (isNew)
      to.indices.push_back(
          {from.indices[id].name, from.indices[id].extent.substitute(names.sizes)});
    return known->second;
  }

  NodeId copy(Node node) {
    if (const auto *scalar = std::get_if<Scalar>(&node.what); scalar && names.scalar)
      return names.scalar(scalar->parameter);
    forOperands(node, [&](NodeId &operand) { operand = nodes[operand]; });
    if (auto *size = std::get_if<Size>(&node.what)) {
      size->value = size->value.substitute(names.sizes);
      if (std::optional<std::int64_t> known = size->value.constant())
        node.what = Constant{convert(*known, node.type)};
    } else if (auto *value = std::get_if<IndexValue>(&node.what)) {
      value->index = indexFor(value->index);
    } else if (auto *read = std::get_if<Read>(&node.what)) {
      read->tensor = tensorFor(read->tensor);
    } else if (auto *reduce = std::get_if<Reduce>(&node.what)) {
      for (IndexId &index : reduce->indices)
        index = indexFor(index);
    } else if (IndexId *kept = keptIndexOf(node)) {
      *kept = indexFor(*kept);
    }
    to.nodes.push_back(std::move(node));
    return NodeId(to.nodes.size() - 1);
  }

  const Program &from;
  Program &to;
  const Transplant &names;
  std::map<TensorId, TensorId> tensors;
  std::map<IndexId, IndexId> indices;
  std::vector<bool> isNeeded;
  std::vector<NodeId> nodes;
};

} // namespace

void transplant(const Program &from, Program &to, const Transplant &names) {
  Transplanter(from, to, names).run();
}

Program withoutUnneeded(const Program &program) {
  Program needed{program.files, program.signature};
  Transplant names;
  for (TensorId id = 0; id < std::ssize(program.tensors); ++id)
    if (program.tensors[id].parameter) {
      names.tensors[id] = TensorId(needed.tensors.size());
      needed.tensors.push_back(program.tensors[id]);
    }
  transplant(program, needed, names);
  return needed;
}

} // namespace heddle::frontend
