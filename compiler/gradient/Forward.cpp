#include "compiler/gradient/Forward.h"

#include "compiler/gradient/Slopes.h"

#include <algorithm>

namespace heddle::gradient {

using enum Function;

Forward::Forward(Algebra &algebra, Stages flat) : stages(std::move(flat)), algebra(algebra) {
  Slopes slopes(algebra);
  for (const Stage &stage : stages)
    for (const Equation &equation : stage.equations) {
      equations[equation.tensor] = &equation;
      if (!stage.sweeps.empty())
        cyclic.insert(equation.tensor);
      for (NodeId read : algebra.readsIn(equation.value))
        readers[algebra.as<Read>(read)->tensor].emplace_back(&equation, read);

      auto isSteep = [&](NodeId id) {
        const auto *read = algebra.as<Read>(id);
        const auto *applied = algebra.as<Apply>(id);
        // What is the same along a row has a gradient from the row's other points.
        auto isOfPoint = [&](NodeId part) {
          return algebra.freeIn(part).size() == equation.indices.size();
        };
        if (!applied)
          return read && steep.contains(read->tensor) && isOfPoint(id);
        std::optional<UnaryCall> call = slopes.callAt(id);
        constexpr std::array poles{Pow, Exp, Exp2, Expm1, Log, Log2, Log1p, Sqrt, Rsqrt};
        return applied->function == Div ? !call && isOfPoint(applied->operands.back())
                                        : contains(poles, applied->function) && isOfPoint(id);
      };
      if (!reductionOf(equation) && std::ranges::any_of(slopes.cone({equation.value}), isSteep))
        steep.insert(equation.tensor);
    }
}

const Equation *Forward::equationOf(TensorId tensor) const {
  auto found = equations.find(tensor);
  return found == equations.end() ? nullptr : found->second;
}

const Reduce *Forward::reductionOf(const Equation &equation) const {
  return algebra.as<Reduce>(algebra.withoutCasts(equation.value));
}

std::optional<Forward::Product> Forward::productIn(const Equation &equation) const {
  const Reduce *reduce = reductionOf(equation);
  if (!reduce || (reduce->reducer != Reducer::Sum && reduce->reducer != Reducer::Mean))
    return std::nullopt;
  Nodes operands = Factors(algebra, reduce->term).multipliers;
  std::erase_if(operands, [&](NodeId each) { return !algebra.varies(each, reduce->indices); });
  auto isOfOneSide = [&](IndexId index) {
    return algebra.varies(operands[0], index) != algebra.varies(operands[1], index);
  };
  if (operands.size() != 2 || std::ranges::none_of(equation.indices, isOfOneSide))
    return std::nullopt;

  // FP8 and integers have too little range for a gradient.
  DType narrow = DType::bf16;
  for (NodeId operand : operands) {
    const auto *cast = algebra.as<Cast>(operand);
    DType type = algebra[cast ? cast->operand : operand].type;
    if (storageBits(type) > 16 && type != DType::tf32)
      return Product();
    if (type == DType::f16 || type == DType::tf32)
      narrow = type;
  }
  return algebra[reduce->term].type == DType::f32 ? Product{narrow} : Product();
}

bool Forward::isMultipleOf(NodeId value, NodeId read) const {
  auto holdsRead = [&](NodeId id) { return contains(algebra.cone({id}), read); };
  // A limit, since each step searches.
  for (int steps = 0; value != read; ++steps) {
    Nodes holders = algebra.operandsOf(value);
    std::erase_if(holders, [&](NodeId operand) { return !holdsRead(operand); });
    if (holders.size() != 1 || steps == 16 || !isFloat(algebra[value].type))
      return false;
    const Nodes *quotient = algebra.operandsOf(value, Div);
    const Nodes *choice = algebra.operandsOf(value, Select);
    auto isZero = [&](NodeId id) { return algebra.isConstant(id, 0); };
    if (!(algebra.as<Cast>(value) || algebra.operandsOf(value, Mul) ||
          algebra.operandsOf(value, Neg) || (quotient && quotient->front() == holders[0]) ||
          (choice && choice->front() != holders[0] && std::ranges::any_of(*choice, isZero))))
      return false;
    value = holders[0];
  }
  return true;
}

std::optional<WeightedSum> Forward::weightedSumOf(const Equation &softmax) const {
  IndexId along = algebra.as<Softmax>(softmax.value)->index;
  WeightedSum found{{softmax.tensor}};
  for (;;) {
    TensorId last = found.weights.back();
    if (algebra.tensors[last].parameter || isInCycle(last) || readers.at(last).size() != 1)
      return std::nullopt;
    auto [reader, id] = readers.at(last).front();
    const Reduce *reduce = reductionOf(*reader);
    found.sum = reader, found.read = algebra.as<Read>(id);
    if (found.read->fallback || isInCycle(reader->tensor) ||
        !isMultipleOf(reduce ? reduce->term : reader->value, id))
      return std::nullopt;
    if (!reduce) {
      if (id != algebra.read(last, reader->indices) ||
          algebra.tensors[last].shape != algebra.tensors[reader->tensor].shape)
        return std::nullopt;
      found.weights.push_back(reader->tensor);
      continue;
    }
    for (std::size_t d = 0; d < softmax.indices.size(); ++d)
      if (algebra.varies(found.read->subscripts[d], reduce->indices) !=
          (softmax.indices[d] == along))
        return std::nullopt;
    bool isCondition = reduce->where && contains(algebra.cone({*reduce->where}), id);
    return reduce->reducer == Reducer::Sum && !isCondition ? std::optional(found) : std::nullopt;
  }
}

} // namespace heddle::gradient
