#include "compiler/gradient/Algebra.h"

#include "compiler/frontend/Arithmetic.h"
#include "compiler/frontend/Builtins.h"
#include "compiler/frontend/Limits.h"
#include "compiler/frontend/Operands.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <bit>

namespace heddle::gradient {

using frontend::forOperands;
using plan::Expr;

Algebra::Algebra(const frontend::Program &program)
    : signature(program.signature), tensors(program.tensors.begin(), program.tensors.end()),
      indices(program.indices.begin(), program.indices.end()), written(program.stages),
      files(program.files), names(signature.sizes.begin(), signature.sizes.end()) {
  std::map<std::int32_t, TensorId> scalars;
  for (std::int32_t place = 0; place < std::ssize(signature.parameters); ++place) {
    const plan::Parameter &parameter = signature.parameters[place];
    names.insert(parameter.name);
    if (parameter.isScalar()) {
      scalars[place] = TensorId(tensors.size());
      tensors.push_back({parameter.name, parameter.type, {}, place});
    }
  }
  // Only a callee's temporaries, such as `n.centre`, need other names.
  auto isOfCallee = [](const frontend::Tensor &each) { return contains(each.name, '.'); };
  for (const frontend::Tensor &tensor : tensors)
    names.insert(tensor.name);
  std::set<std::string> met;
  for (frontend::Tensor &tensor : tensors)
    if (!tensor.parameter &&
        (isOfCallee(tensor) || signature.find(tensor.name) || !met.insert(tensor.name).second))
      tensor.name = newName(tensor.name);

  Nodes imported;
  for (Node node : program.nodes) {
    position = node.position;
    forOperands(node, [&](NodeId &operand) { operand = imported[operand]; });
    if (const auto *scalar = std::get_if<frontend::Scalar>(&node.what))
      node.what = Read{scalars.at(scalar->parameter)};
    imported.push_back(add(std::move(node.what), node.type));
  }
  for (Stage &stage : written)
    for (Equation &equation : stage.equations)
      equation.value = imported[equation.value];
}

const Nodes *Algebra::operandsOf(NodeId id, Function function) const {
  const auto *applied = as<Apply>(id);
  return applied && applied->function == function ? &applied->operands : nullptr;
}

Nodes Algebra::operandsOf(NodeId id) const {
  Nodes operands;
  forOperands(nodes[id], [&](NodeId operand) { operands.push_back(operand); });
  return operands;
}

bool Algebra::isConstant(NodeId id, double value) const {
  const auto *known = as<Constant>(id);
  return known && convert(known->value, DType::f64) == Number(value);
}

NodeId Algebra::withoutCasts(NodeId id) const {
  while (const auto *converted = as<Cast>(id))
    id = converted->operand;
  return id;
}

bool Algebra::varies(NodeId id, IndexId index) const { return contains(freeIndices[id], index); }

bool Algebra::varies(NodeId id, const Indices &some) const {
  return std::ranges::any_of(some, [&](IndexId each) { return varies(id, each); });
}

Nodes coneOf(const Nodes &roots, const std::function<Nodes(NodeId)> &operandsOf) {
  std::set<NodeId> met;
  for (Nodes pending = roots; !pending.empty();) {
    NodeId next = pending.back();
    pending.pop_back();
    if (met.insert(next).second)
      std::ranges::copy(operandsOf(next), std::back_inserter(pending));
  }
  return {met.begin(), met.end()};
}

Nodes Algebra::cone(const Nodes &roots) const {
  return coneOf(roots, [&](NodeId id) { return operandsOf(id); });
}

Nodes Algebra::readsIn(NodeId root) const {
  Nodes reads = cone({root});
  std::erase_if(reads, [&](NodeId id) { return !as<Read>(id); });
  return reads;
}

NodeId Algebra::add(decltype(Node::what) what, DType type) {
  Node node{std::move(what), type, position};
  Key key{{std::int64_t(node.what.index()), std::int64_t(type)}, 0};
  std::set<IndexId> free;
  forOperands(node, [&](NodeId operand) {
    key.first.push_back(operand);
    free.insert(freeIndices[operand].begin(), freeIndices[operand].end());
  });
  auto note = [&](auto field) { key.first.push_back(-1 - std::int64_t(field)); };
  IndexId *own = frontend::keptIndexOf(node);
  if (auto *value = std::get_if<IndexValue>(&node.what))
    own = &value->index;
  if (own) {
    note(*own);
    free.insert(*own);
  } else if (const auto *known = std::get_if<Constant>(&node.what)) {
    note(std::visit([](auto value) { return std::bit_cast<std::int64_t>(value); }, known->value));
  } else if (const auto *sized = std::get_if<Size>(&node.what)) {
    key.second = sized->value;
  } else if (const auto *access = std::get_if<Read>(&node.what)) {
    note(access->tensor);
  } else if (const auto *applied = std::get_if<Apply>(&node.what)) {
    note(applied->function);
  } else if (const auto *reduce = std::get_if<Reduce>(&node.what)) {
    note(reduce->reducer);
    for (IndexId bound : reduce->indices) {
      note(bound);
      free.erase(bound);
    }
  }

  auto [known, isNew] = ids.emplace(std::move(key), NodeId(nodes.size()));
  if (!isNew)
    return known->second;
  if (nodes.size() == frontend::limits::expandedFile)
    refuse(position, "the gradient is too large");
  nodes.push_back(std::move(node));
  freeIndices.emplace_back(free.begin(), free.end());
  return known->second;
}

NodeId Algebra::size(const Expr &value) {
  return value.constant() ? constant(*value.constant(), DType::i64) : add(Size{value}, DType::i64);
}

NodeId Algebra::read(TensorId tensor, const Indices &at) {
  Read access{tensor};
  for (IndexId each : at)
    access.subscripts.push_back(index(each));
  return add(access, tensors[tensor].type);
}

NodeId Algebra::cast(NodeId value, DType type) {
  if (const auto *known = as<Constant>(value))
    return constant(known->value, type);
  // What was only widened is exact.
  if (const auto *inner = as<Cast>(value);
      inner && isFloat(nodes[inner->operand].type) && isFloat(nodes[value].type) &&
      storageBits(nodes[value].type) > storageBits(nodes[inner->operand].type) &&
      storageBits(nodes[value].type) >= 32)
    value = inner->operand;
  return nodes[value].type == type ? value : add(Cast{value}, type);
}

NodeId Algebra::apply(Function function, Nodes operands) {
  DType type = frontend::isComparison(function) ? DType::boolean : nodes[operands.back()].type;
  return add(Apply{function, std::move(operands)}, type);
}

NodeId Algebra::plus(NodeId a, NodeId b) {
  if (const Nodes *inner = operandsOf(b, Function::Neg))
    return apply(Function::Sub, {a, inner->front()});
  if (const Nodes *inner = operandsOf(a, Function::Neg))
    return apply(Function::Sub, {b, inner->front()});
  return apply(Function::Add, {a, b});
}

NodeId Algebra::times(NodeId a, NodeId b) {
  if (const Nodes *inner = operandsOf(a, Function::Neg))
    return negated(times(inner->front(), b));
  if (const Nodes *inner = operandsOf(b, Function::Neg))
    return negated(times(a, inner->front()));
  if (isConstant(a, 1) || isConstant(b, 1))
    return isConstant(a, 1) ? b : a;
  // A sigmoid is such a quotient too, and reads better whole.
  if (const Nodes *parts = operandsOf(b, Function::Div);
      parts && isConstant(parts->front(), 1) && !operandsOf(parts->back(), Function::Add))
    return over(a, parts->back());
  return apply(Function::Mul, {a, b});
}

NodeId Algebra::over(NodeId a, NodeId b) {
  const Nodes *inner = operandsOf(a, Function::Neg);
  return inner ? negated(apply(Function::Div, {inner->front(), b})) : apply(Function::Div, {a, b});
}

NodeId Algebra::negated(NodeId a) {
  const Nodes *inner = operandsOf(a, Function::Neg);
  return inner ? inner->front() : apply(Function::Neg, {a});
}

NodeId Algebra::all(const Nodes &conditions) {
  NodeId whole = conditions.empty() ? constant(1.0, DType::boolean) : conditions.front();
  for (std::size_t i = 1; i < conditions.size(); ++i)
    whole = apply(Function::And, {whole, conditions[i]});
  return whole;
}

NodeId Algebra::negation(NodeId condition) {
  using enum Function;
  if (const Nodes *inner = operandsOf(condition, Not))
    return inner->front();
  // A NaN fails a comparison and its opposite.
  for (auto [test, opposite] : {std::pair{Less, LessEqual}, {LessEqual, Less}})
    if (const Nodes *sides = operandsOf(condition, test);
        sides && !isFloat(nodes[sides->front()].type))
      return apply(opposite, {sides->back(), sides->front()});
  for (auto [test, opposite] : {std::pair{Equal, NotEqual}, {NotEqual, Equal}})
    if (const Nodes *sides = operandsOf(condition, test))
      return apply(opposite, *sides);
  return apply(Not, {condition});
}

void Algebra::conjoin(Nodes &conditions, NodeId condition) const {
  std::set<NodeId> met(conditions.begin(), conditions.end());
  for (Nodes pending{condition}; !pending.empty();) {
    NodeId next = pending.back();
    pending.pop_back();
    if (!met.insert(next).second || isConstant(next, 1))
      continue;
    if (const Nodes *parts = operandsOf(next, Function::And))
      pending.insert(pending.end(), parts->rbegin(), parts->rend());
    else
      conditions.push_back(next);
  }
}

NodeId Algebra::orZero(const Nodes &conditions, NodeId value) {
  if (conditions.empty())
    return value;
  if (const Nodes *inner = operandsOf(all(conditions), Function::Not))
    return apply(Function::Select, {inner->front(), zeroLike(value), value});
  return apply(Function::Select, {all(conditions), value, zeroLike(value)});
}

NodeId Algebra::rewrite(NodeId root, const std::function<NodeId(NodeId, Node)> &change) {
  std::map<NodeId, NodeId> copies;
  for (NodeId id : cone({root})) {
    Node node = nodes[id];
    position = node.position;
    forOperands(node, [&](NodeId &operand) { operand = copies.at(operand); });
    copies[id] = change(id, std::move(node));
  }
  return copies.at(root);
}

NodeId Algebra::replace(NodeId root, NodeId old, NodeId with) {
  return rewrite(root, [&](NodeId id, Node node) {
    return id == old ? with : add(std::move(node.what), node.type);
  });
}

NodeId Algebra::guarded(Read read, DType type) {
  type = frontend::unpacked(type);
  read.fallback = read.fallback.value_or(constant(0.0, type));
  return add(std::move(read), type);
}

IndexId Algebra::newIndex(std::string name, Expr extent) {
  indices.push_back({std::move(name), std::move(extent)});
  return IndexId(indices.size() - 1);
}

std::string Algebra::newName(std::string stem) {
  std::ranges::replace(stem, '.', '_');
  std::string name = stem;
  for (int count = 2; !names.insert(name).second; ++count)
    name = concat(stem, std::isdigit(stem.back()) ? "_" : "", count);
  return name;
}

TensorId Algebra::newTensor(std::string stem, DType type, std::vector<Expr> shape) {
  if (shape.size() > frontend::limits::rank)
    refuse(position, concat("the gradient needs this value as a tensor of ", shape.size(),
                            " dimensions; the limit is ", frontend::limits::rank));
  tensors.push_back({newName(std::move(stem)), type, std::move(shape)});
  return TensorId(tensors.size() - 1);
}

Equation Algebra::define(const std::string &stem, const Indices &left, NodeId value) {
  std::vector<Expr> shape;
  for (IndexId each : left)
    shape.push_back(indices[each].extent);
  return {newTensor(stem, nodes[value].type, std::move(shape)), left, value, position};
}

void Algebra::refuse(Position at, std::string_view message, std::string_view hint) const {
  fail(files[at.file], ":", at.line, ":", at.column, ": error: ", message,
       hint.empty() ? "" : "\nhint: ", hint);
}

Factors::Factors(const Algebra &algebra, NodeId product) {
  // Shared parts could otherwise double the list at each level.
  constexpr std::size_t most = 64;
  for (Nodes pending{product}; !pending.empty();) {
    NodeId next = pending.back();
    pending.pop_back();
    bool hasRoom = pending.size() + multipliers.size() < most;
    if (const Nodes *both = algebra.operandsOf(next, Function::Mul);
        both && both->front() != both->back() && hasRoom) {
      pending.insert(pending.end(), both->rbegin(), both->rend());
    } else if (const Nodes *parts = algebra.operandsOf(next, Function::Div);
               parts && !algebra.isConstant(parts->front(), 1)) {
      pending.push_back(parts->front());
      divisors.push_back(parts->back());
    } else if (const Nodes *inner = algebra.operandsOf(next, Function::Neg)) {
      pending.push_back(inner->front());
      isNegative = !isNegative;
    } else {
      multipliers.push_back(next);
    }
  }
}

} // namespace heddle::gradient
