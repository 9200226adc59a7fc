#include "compiler/gradient/ChainRule.h"

#include "compiler/gradient/Affine.h"

#include <algorithm>

namespace heddle::gradient {
namespace {

using enum Function;

class ChainRule {
public:
  ChainRule(Algebra &algebra, Slopes &slopes, const Activity &activity)
      : algebra(algebra), slopes(slopes), activity(activity) {}

  std::map<NodeId, Merged> run(NodeId root, const Adjoint &seed) {
    std::map<NodeId, Merged> reads;
    for (pending[root] = {seed}; !pending.empty();) {
      auto last = pending.extract(pending.rbegin()->first);
      NodeId id = last.key();
      algebra.position = algebra[id].position;
      if (const auto *cast = algebra.as<Cast>(id)) {
        for (const Adjoint &part : last.mapped()) {
          adjoint = part;
          give(cast->operand, part.value);
        }
        continue;
      }
      Merged merged = merge(algebra, last.mapped());
      adjoint = merged.adjoint;
      if (const auto *read = algebra.as<Read>(id); read && activity.isActiveTensor(read->tensor)) {
        reads[id] = merged;
        reads[id].adjoint.value =
            algebra.cast(adjoint.value, adjointType(algebra.tensors[read->tensor].type));
      }
      if (merged.isReached)
        adjoint.conditions.push_back(*merged.isReached);
      passBack(id);
    }
    return reads;
  }

private:
  void give(NodeId operand, NodeId value, std::optional<NodeId> condition = {}) {
    if (!activity.isActive(operand))
      return;
    Adjoint part{adjoint.conditions, algebra.cast(value, adjointType(algebra[operand].type))};
    if (condition)
      algebra.conjoin(part.conditions, *condition);
    pending[operand].push_back(std::move(part));
  }

  void passBack(NodeId id) {
    std::optional<UnaryCall> call = slopes.callAt(id);
    if (call && !call->function->slope.empty())
      give(call->argument, algebra.times(adjoint.value, slopes.slopeOf(*call)));
    else if (const auto *applied = algebra.as<Apply>(id))
      passThrough(id, applied->function, applied->operands);
    else if (const Read &read = *algebra.as<Read>(id);
             read.fallback && activity.isActive(*read.fallback))
      give(*read.fallback, adjoint.value, algebra.negation(isInRange(read)));
  }

  NodeId isInRange(const Read &read) {
    Nodes conditions;
    for (std::size_t d = 0; d < read.subscripts.size(); ++d)
      std::ranges::copy(
          conditionsOfRange(algebra, read.subscripts[d], algebra.tensors[read.tensor].shape[d]),
          std::back_inserter(conditions));
    return algebra.all(conditions);
  }

  void passThrough(NodeId id, Function function, const Nodes &operands) {
    NodeId g = adjoint.value, a = operands.front(), b = operands.back();
    auto number = [&](double value) { return algebra.constant(value, algebra[g].type); };
    switch (function) {
    case Add:
    case Sub:
      give(a, g);
      return give(b, function == Add ? g : algebra.negated(g));
    case Neg:
      return give(a, algebra.negated(g));
    case Mul:
      if (a == b)
        return give(a, algebra.times(algebra.times(g, number(2)), a));
      give(a, algebra.times(g, b));
      return give(b, algebra.times(g, a));
    case Div:
      give(a, algebra.over(g, b));
      return passToDivisor(b, algebra.negated(algebra.times(g, id)));
    case Mod:
      give(a, g);
      return give(b, algebra.negated(algebra.times(g, algebra.apply(FloorDiv, operands))));
    case Pow: {
      // At 0 the formulas would give 0 times infinity.
      auto unlessZero = [&](NodeId value, NodeId slope) {
        if (algebra.as<Constant>(value) && !algebra.isConstant(value, 0))
          return slope;
        return algebra.orZero({algebra.apply(NotEqual, {value, number(0)})}, slope);
      };
      const auto *known = algebra.as<Constant>(b);
      NodeId lower =
          known ? number(std::get<double>(known->value) - 1) : algebra.apply(Sub, {b, number(1)});
      give(a, algebra.times(g, unlessZero(b, algebra.times(b, algebra.apply(Pow, {a, lower})))));
      return give(b, algebra.times(g, unlessZero(a, algebra.times(id, algebra.apply(Log, {a})))));
    }
    case Min:
    case Max: {
      // No branch is left out here, so the condition need not travel on.
      NodeId takesSecond = algebra.apply(Less, function == Max ? Nodes{a, b} : Nodes{b, a});
      give(a, algebra.apply(Select, {takesSecond, number(0), g}));
      return give(b, algebra.apply(Select, {takesSecond, g, number(0)}));
    }
    default:
      give(operands[1], g, a);
      return give(operands[2], g, algebra.negation(a));
    }
  }

  /// `scaled` is the divisor's adjoint times the divisor. Where that is `c + exp(u)`, the quotient
  /// is still right once `exp` overflows, and so must its slope be.
  void passToDivisor(NodeId divisor, NodeId scaled) {
    const Nodes *terms = algebra.operandsOf(divisor, Add);
    for (int side = 0; terms && side < 2; ++side)
      if (const Nodes *exponent = algebra.operandsOf((*terms)[side], Exp)) {
        NodeId other = (*terms)[1 - side], one = algebra.constant(1.0, algebra[divisor].type);
        NodeId share = algebra.apply(Sub, {one, algebra.over(other, divisor)});
        give(exponent->front(), algebra.times(scaled, share));
        return give(other, algebra.over(scaled, divisor));
      }
    give(divisor, algebra.over(scaled, divisor));
  }

  Algebra &algebra;
  Slopes &slopes;
  const Activity &activity;
  std::map<NodeId, std::vector<Adjoint>> pending;
  /// Of the node at hand.
  Adjoint adjoint;
};

} // namespace

Merged merge(Algebra &algebra, const std::vector<Adjoint> &parts) {
  Nodes common = parts.front().conditions;
  for (const Adjoint &part : parts)
    std::erase_if(common, [&](NodeId each) { return !contains(part.conditions, each); });

  // By their other conditions, in the order in which they come.
  std::vector<Adjoint> groups;
  std::map<Nodes, std::size_t> places;
  for (Adjoint part : parts) {
    std::erase_if(part.conditions, [&](NodeId each) { return contains(common, each); });
    if (auto [place, isNew] = places.emplace(part.conditions, groups.size()); isNew)
      groups.push_back(part);
    else
      groups[place->second].value = algebra.plus(groups[place->second].value, part.value);
  }

  NodeId first = algebra.all(groups.front().conditions);
  if (groups.size() == 2 && !places.contains({}) &&
      algebra.negation(first) == algebra.all(groups[1].conditions))
    return {{common, algebra.apply(Select, {first, groups[0].value, groups[1].value})}};
  Merged merged{{common, algebra.orZero(groups[0].conditions, groups[0].value)}, first};
  for (const Adjoint &group : std::span(groups).subspan(1)) {
    merged.adjoint.value =
        algebra.plus(merged.adjoint.value, algebra.orZero(group.conditions, group.value));
    merged.isReached = algebra.apply(Or, {*merged.isReached, algebra.all(group.conditions)});
  }
  if (places.contains({}))
    merged.isReached.reset();
  return merged;
}

std::map<NodeId, Merged> adjointsOfReads(Algebra &algebra, Slopes &slopes, const Activity &activity,
                                         NodeId root, const Adjoint &adjoint) {
  if (!activity.isActive(root))
    return {};
  return ChainRule(algebra, slopes, activity).run(root, adjoint);
}

} // namespace heddle::gradient
