/// Walks the equations backwards. Each tensor sums what its readers have handed it, and hands that
/// on to the tensors that it reads.

#include "compiler/gradient/Reverse.h"

#include "compiler/frontend/Arithmetic.h"
#include "compiler/gradient/Affine.h"
#include "compiler/gradient/ChainRule.h"
#include "compiler/gradient/Naming.h"

#include <algorithm>
#include <ranges>

namespace heddle::gradient {
namespace {

using plan::Expr;
using enum Function;

std::vector<TensorId> inputsAmong(const std::map<TensorId, TensorId> &gradients,
                                  const Forward &forward) {
  std::vector<TensorId> inputs;
  for (auto [tensor, gradient] : gradients)
    if (!forward.equationOf(tensor))
      inputs.push_back(tensor);
  return inputs;
}

class Reverser {
public:
  Reverser(Algebra &algebra, Slopes &slopes, const Forward &forward,
           const std::map<TensorId, TensorId> &gradients)
      : algebra(algebra), slopes(slopes), forward(forward), gradients(gradients),
        activity(algebra, forward.stages, inputsAmong(gradients, forward)) {}

  Reversed run() {
    for (auto [tensor, gradient] : gradients)
      if (const Equation *output = forward.equationOf(tensor))
        handed[tensor].push_back({{}, widened(algebra.read(gradient, output->indices))});
    for (const Stage &stage : forward.stages | std::views::reverse) {
      sweeps = stage.sweeps;
      if (sweeps.empty())
        reverseEquation(stage.equations.front());
      else
        reverseCycle(stage);
    }
    for (TensorId input : inputsAmong(gradients, forward)) {
      auto [conditions, value] = merge(algebra, handed.at(input)).adjoint;
      NodeId whole =
          algebra.cast(algebra.orZero(conditions, sumRounded(value)), algebra.tensors[input].type);
      result.stages.push_back({{{gradients.at(input), points.at(input), whole}}});
    }
    return std::move(result);
  }

private:
  NodeId widened(NodeId value) { return algebra.cast(value, adjointType(algebra[value].type)); }
  NodeId valueOf(const Equation &equation) {
    return algebra.read(equation.tensor, equation.indices);
  }
  std::string nameOf(const Equation &equation, std::string_view ending = "") const {
    return algebra.tensors[equation.tensor].name + std::string(ending);
  }
  std::string nameOfAdjoint(const Equation &equation) const {
    return "d" + nameOf(equation, gradients.contains(equation.tensor) ? "_total" : "");
  }

  /// A read of a new tensor of the backward kernel.
  NodeId define(const std::string &name, const Indices &left, NodeId value) {
    Equation equation = algebra.define(name, left, value);
    (sweeps.empty() ? result.stages.emplace_back() : result.stages.back())
        .equations.push_back(equation);
    return valueOf(equation);
  }

  /// The same for the forward kernel, about one of its equations.
  NodeId note(const Equation &about, std::string_view ending, NodeId value) {
    Equation equation =
        algebra.define(nameOf(about, ending), leftSideFor(about, {}, algebra.freeIn(value)), value);
    result.notes.push_back({{equation}});
    return valueOf(equation);
  }

  /// A bias has its product's gradient as its terms. The rounded one is in memory anyway.
  NodeId sumRounded(NodeId value) {
    const auto *total = algebra.as<Reduce>(value);
    for (NodeId read : total ? algebra.readsIn(total->term) : Nodes())
      for (const auto &[tensor, exact] : rounded) {
        const Nodes &point = algebra.as<Read>(read)->subscripts;
        const Indices &own = forward.equationOf(tensor)->indices;
        if (point.size() != own.size() ||
            algebra.tensors[algebra.as<Read>(read)->tensor].shape != algebra.tensors[tensor].shape)
          continue;
        std::map<IndexId, NodeId> there;
        for (std::size_t d = 0; d < own.size(); ++d)
          there[own[d]] = point[d];
        if (substitute(algebra, exact, there) == total->term)
          return algebra.replace(value, total->term,
                                 substitute(algebra, adjoints.at(tensor).value, there));
      }
    return value;
  }

  Nodes conditionsOf(std::optional<NodeId> where) const {
    Nodes conditions;
    if (where)
      algebra.conjoin(conditions, *where);
    return conditions;
  }

  void reverseEquation(const Equation &equation) {
    if (!activity.isActiveTensor(equation.tensor) || !handed.contains(equation.tensor))
      return;
    algebra.position = equation.position;
    auto [adjoint, isReached] = merge(algebra, handed.at(equation.tensor));
    std::optional<Forward::Product> product = forward.productIn(equation);

    std::optional<NodeId> scaling;
    if (product) {
      Nodes applied;
      std::ranges::copy_if(adjoint.conditions, std::back_inserter(applied),
                           [&](NodeId each) { return comparesEachPoint(each, equation); });
      std::erase_if(adjoint.conditions, [&](NodeId each) { return contains(applied, each); });
      adjoint.value = algebra.orZero(applied, adjoint.value);
      if (product->operandType && storageBits(*product->operandType) == 16 &&
          adjoint.conditions.empty())
        rounded[equation.tensor] = adjoint.value;
      if (product->operandType == DType::bf16 && isScaledAlike(adjoint.value))
        adjoint.value = algebra.as<Apply>(*(scaling = adjoint.value))->operands[0];
      if (product->operandType)
        adjoint.value = algebra.cast(adjoint.value, *product->operandType);
    } else if (isReached) {
      adjoint.conditions.push_back(*isReached);
    }
    if (!algebra.as<Read>(algebra.withoutCasts(adjoint.value)) ||
        (algebra.as<Cast>(adjoint.value) && storageBits(algebra[adjoint.value].type) < 32))
      adjoint.value = define(nameOfAdjoint(equation), equation.indices, adjoint.value);
    adjoint.value = widened(adjoint.value);

    adjoints[equation.tensor] = {adjoint.conditions, scaled(adjoint.value, scaling)};
    passOn(equation, adjoint, scaling);
  }

  /// With the factor or the divisor that `scaling` has.
  NodeId scaled(NodeId value, std::optional<NodeId> scaling) {
    const Apply *scale = scaling ? algebra.as<Apply>(*scaling) : nullptr;
    if (!scale)
      return value;
    return algebra.apply(scale->function,
                         {value, algebra.cast(scale->operands[1], algebra[value].type)});
  }

  /// Whether all points have one factor or divisor. The next products apply it to their results,
  /// which are far fewer than attention's scores.
  bool isScaledAlike(NodeId value) const {
    const auto *scale = algebra.as<Apply>(value);
    return scale && (scale->function == Mul || scale->function == Div) &&
           algebra.freeIn(scale->operands[1]).empty() &&
           algebra.readsIn(scale->operands[1]).empty();
  }

  /// As an activation does. As the `where` of the next products it would bound no loop, and only
  /// slow them.
  bool comparesEachPoint(NodeId condition, const Equation &equation) const {
    return std::ranges::any_of(algebra.cone({condition}), [&](NodeId id) {
      const auto *test = algebra.as<Apply>(id);
      return test && frontend::isComparison(test->function) &&
             isFloat(algebra[test->operands.front()].type) &&
             algebra.freeIn(id).size() >= equation.indices.size();
    });
  }

  /// The adjoints form a cycle too, which is swept the other way.
  void reverseCycle(const Stage &stage) {
    std::vector<const Equation *> members;
    for (const Equation &equation : stage.equations | std::views::reverse)
      if (activity.isActiveTensor(equation.tensor))
        members.push_back(&equation);
    if (std::ranges::none_of(members, [&](auto *each) { return handed.contains(each->tensor); }))
      return;
    result.stages.push_back({{}, stage.sweeps});
    for (frontend::Sweep &sweep : result.stages.back().sweeps)
      sweep.isDescending = !sweep.isDescending;

    std::vector<Equation> made;
    for (const Equation *equation : members) {
      algebra.position = equation->position;
      cycle.insert(equation->tensor);
      made.push_back(algebra.define(nameOfAdjoint(*equation), equation->indices,
                                    algebra.zeroLike(widened(valueOf(*equation)))));
    }
    for (std::size_t i = 0; i < members.size(); ++i) {
      NodeId value = valueOf(made[i]);
      if (auto product = forward.productIn(*members[i]); product && product->operandType)
        value = widened(algebra.cast(value, *product->operandType));
      passOn(*members[i], {{}, value});
    }
    for (std::size_t i = 0; i < members.size(); ++i) {
      if (auto parts = handed.find(members[i]->tensor); parts != handed.end()) {
        auto [conditions, value] = merge(algebra, parts->second).adjoint;
        made[i].value = algebra.orZero(conditions, value);
      }
      result.stages.back().equations.push_back(made[i]);
    }
    cycle.clear();
  }

  void passOn(const Equation &equation, Adjoint adjoint, std::optional<NodeId> scaling = {}) {
    NodeId term = equation.value;
    Indices reduced;
    if (const Reduce *reduce = forward.reductionOf(equation)) {
      term = reduce->term, reduced = reduce->indices;
      adjoint.value = algebra.cast(adjoint.value, algebra[term].type);
      adjoint = adjointOfTerm(equation, *reduce, adjoint);
    } else if (const auto *softmax = algebra.as<Softmax>(equation.value)) {
      term = softmax->term;
      adjoint = adjointOfTerm(equation, *softmax, adjoint);
    }
    for (auto [id, merged] : adjointsOfReads(algebra, slopes, activity, term, adjoint)) {
      const Read &read = *algebra.as<Read>(id);
      auto &[part, isReached] = merged;
      if (const Equation *source = forward.equationOf(read.tensor);
          isReached && source && !forward.productIn(*source))
        part.conditions.push_back(*isReached);
      // A slope such as that of `exp` holds the function, whose value is at hand.
      if (algebra.as<Apply>(equation.value))
        part.value = algebra.replace(part.value, equation.value, valueOf(equation));
      Access access{equation.indices, reduced, read.subscripts, pointOf(read)};
      if (cycle.contains(read.tensor))
        access.sweeps = sweeps;
      Transposed moved = transposed(access, part);
      if (moved.isMasked && forward.mayBeSteep(read.tensor) && !forward.isInCycle(read.tensor))
        moved.outer.conditions.push_back(isUsed(*forward.equationOf(read.tensor), moved));
      moved.outer.value =
          scaled(sum(algebra, moved.summed, moved.where, moved.outer.value), scaling);
      handed[read.tensor].push_back(moved.outer);
    }
  }

  Transposed transposed(const Access &access, const Adjoint &adjoint) {
    Transposed moved = transpose(algebra, access, adjoint);
    result.divisors.merge(moved.divisors);
    return moved;
  }

  /// Whether the sum has a term.
  NodeId isUsed(const Equation &equation, const Transposed &moved) {
    NodeId zero = algebra.constant(0.0, DType::i32);
    NodeId any =
        reduce(algebra, Reducer::Max, moved.summed, moved.where, algebra.constant(1.0, DType::i32));
    Equation used =
        algebra.define(nameOf(equation, "_used"), leftSideFor(equation, {}, algebra.freeIn(any)),
                       algebra.apply(Less, {zero, any}));
    result.stages.insert(result.stages.end() - !sweeps.empty(), {{used}});
    return valueOf(used);
  }

  /// The left side of a tensor's adjoint. An input's is named after its first read.
  const Indices &pointOf(const Read &read) {
    if (const Equation *equation = forward.equationOf(read.tensor))
      return equation->indices;
    Indices &point = points[read.tensor];
    for (std::size_t d = point.size(); d < read.subscripts.size(); ++d) {
      const Indices &free = algebra.freeIn(read.subscripts[d]);
      bool isData = !algebra.readsIn(read.subscripts[d]).empty();
      point.push_back(algebra.newIndex(free.empty() || isData ? "u" : algebra.indices[free[0]].name,
                                       algebra.tensors[read.tensor].shape[d]));
    }
    return point;
  }

  /// The condition that the reduction's indices are at the first best of `key`.
  NodeId isAtBest(const Equation &equation, const Reduce &over, Reducer search, NodeId key) {
    Affine place;
    Expr count = 1;
    std::map<IndexId, Expr> strides;
    for (IndexId index : over.indices | std::views::reverse) {
      place.terms[algebra.index(index)] = strides[index] = count;
      count = count * algebra.indices[index].extent;
    }
    Nodes conditions = conditionsOf(over.where);
    IndexId flat = over.indices.front();
    if (over.indices.size() > 1) {
      flat = algebra.newIndex("n", count);
      std::map<IndexId, NodeId> digits;
      for (const auto &[index, stride] : strides) {
        NodeId &digit = digits[index] = algebra.index(flat);
        if (stride != 1)
          digit = algebra.apply(FloorDiv, {digit, algebra.size(stride)});
        digit = algebra.apply(Mod, {digit, algebra.size(algebra.indices[index].extent)});
      }
      key = substitute(algebra, key, digits);
      for (NodeId &condition : conditions)
        condition = substitute(algebra, condition, digits);
    }
    NodeId best = note(equation, "_at", reduce(algebra, search, {flat}, conditions, key));
    return algebra.apply(Equal, {algebra.cast(best, DType::i64), place.build(algebra)});
  }

  Adjoint adjointOfTerm(const Equation &equation, const Reduce &over, Adjoint adjoint) {
    NodeId &value = adjoint.value, term = over.term,
           one = algebra.constant(1.0, algebra[term].type);
    Nodes where = conditionsOf(over.where);
    switch (over.reducer) {
    case Reducer::Mean: {
      Expr count = 1;
      for (IndexId index : over.indices)
        count = count * algebra.indices[index].extent;
      value = algebra.over(
          value, over.where ? note(equation, "_count", sum(algebra, over.indices, where, one))
                            : algebra.cast(algebra.size(count), algebra[term].type));
      break;
    }
    case Reducer::LogSumExp:
      value =
          algebra.times(value, algebra.apply(Exp, {algebra.apply(Sub, {term, valueOf(equation)})}));
      break;
    case Reducer::Max:
    case Reducer::Min:
      where = {isAtBest(equation, over,
                        over.reducer == Reducer::Max ? Reducer::ArgMax : Reducer::ArgMin, term)};
      break;
    case Reducer::Prod: {
      // The product of the others. Only for the least factor can a division not give it.
      NodeId isLeast = isAtBest(equation, over, Reducer::ArgMin, algebra.apply(Abs, {term}));
      Nodes others = where;
      others.push_back(algebra.negation(isLeast));
      NodeId rest =
          note(equation, "_rest", reduce(algebra, Reducer::Prod, over.indices, others, term));
      NodeId quotient = algebra.orZero({algebra.apply(NotEqual, {term, algebra.zeroLike(term)})},
                                       algebra.over(valueOf(equation), term));
      value = algebra.times(value, algebra.apply(Select, {isLeast, rest, quotient}));
      break;
    }
    default:
      break;
    }
    for (NodeId condition : where)
      algebra.conjoin(adjoint.conditions, condition);
    return adjoint;
  }

  /// It is `p * (dp - sum(p * dp))`.
  Adjoint adjointOfTerm(const Equation &equation, const Softmax &softmax, const Adjoint &adjoint) {
    Nodes where = conditionsOf(softmax.where), masks;
    Adjoint made;
    for (NodeId condition : adjoint.conditions)
      if (!contains(where, condition))
        (algebra.varies(condition, softmax.index) ? masks : made.conditions).push_back(condition);
    NodeId p = valueOf(equation), dp = algebra.orZero(masks, adjoint.value);
    Indices row = equation.indices;
    std::erase(row, softmax.index);

    NodeId mean = 0;
    if (std::optional<WeightedSum> weighted = forward.weightedSumOf(equation)) {
      mean = meanFromResult(equation, row, *weighted);
      auto isKept = [&](NodeId each) { return contains(adjoint.conditions, each); };
      recompute(equation, softmax, *weighted, std::ranges::all_of(where, isKept) ? Nodes() : where);
    } else {
      mean = sum(algebra, {softmax.index}, where, algebra.times(p, dp));
    }
    mean = define(nameOfAdjoint(equation) + "_mean", leftSideFor(equation, sweeps, row), mean);
    std::ranges::copy(where, std::back_inserter(made.conditions));
    made.value = algebra.times(p, algebra.apply(Sub, {dp, mean}));
    return made;
  }

  /// A sum that is linear in the weights gives `sum(p * dp)` as `sum(dO * O)`, which is far
  /// shorter.
  NodeId meanFromResult(const Equation &equation, const Indices &row, const WeightedSum &weighted) {
    Access access{.left = weighted.sum->indices, .point = row};
    for (std::size_t d = 0; d < equation.indices.size(); ++d)
      if (contains(row, equation.indices[d]))
        access.subscripts.push_back(weighted.read->subscripts[d]);
    Adjoint term = adjoints.at(weighted.sum->tensor);
    term.value =
        algebra.times(term.value, algebra.cast(valueOf(*weighted.sum), algebra[term.value].type));
    Transposed moved = transposed(access, term);
    NodeId mean = sum(algebra, moved.summed, moved.where, moved.outer.value);
    return algebra.cast(algebra.orZero(moved.outer.conditions, mean), algebra[equation.value].type);
  }

  /// The weights come again from their scores and a log-sum, which is finite so that a row with no
  /// weights stays 0.
  void recompute(const Equation &equation, const Softmax &softmax, const WeightedSum &weighted,
                 const Nodes &masks) {
    DType type = algebra[equation.value].type;
    NodeId total = reduce(algebra, Reducer::LogSumExp, {softmax.index}, conditionsOf(softmax.where),
                          softmax.term);
    NodeId lowest = algebra.constant(-floatLimits(type).largest, type);
    NodeId logSum = note(equation, "_lse", algebra.apply(Max, {total, lowest}));
    for (std::vector<TensorId> pending = weighted.weights; !pending.empty();) {
      const Equation *next = forward.equationOf(pending.back());
      pending.pop_back();
      if (!next || next->indices.size() < equation.indices.size() ||
          algebra.tensors[next->tensor].parameter || forward.isInCycle(next->tensor) ||
          !result.recomputed.emplace(next->tensor, next->value).second ||
          forward.reductionOf(*next))
        continue;
      for (NodeId read : algebra.readsIn(next->value))
        if (algebra.freeIn(read).size() == equation.indices.size())
          pending.push_back(algebra.as<Read>(read)->tensor);
    }
    result.recomputed[equation.tensor] =
        algebra.orZero(masks, algebra.apply(Exp, {algebra.apply(Sub, {softmax.term, logSum})}));
  }

  Algebra &algebra;
  Slopes &slopes;
  const Forward &forward;
  const std::map<TensorId, TensorId> &gradients;
  Activity activity;
  Reversed result;

  std::map<TensorId, std::vector<Adjoint>> handed;
  std::map<TensorId, Adjoint> adjoints;
  /// The gradients of narrow products, as they are before rounding.
  std::map<TensorId, NodeId> rounded;
  std::map<TensorId, Indices> points;
  /// Of the stage at hand.
  std::vector<frontend::Sweep> sweeps;
  std::set<TensorId> cycle;
};

} // namespace

Reversed reverse(Algebra &algebra, Slopes &slopes, const Forward &forward,
                 const std::map<TensorId, TensorId> &gradients) {
  return Reverser(algebra, slopes, forward, gradients).run();
}

} // namespace heddle::gradient
