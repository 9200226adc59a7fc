/// Decides which `f32` divisions may be approximated, by following each quotient to all its uses.
/// That is done here, once, so that it cannot depend on how a program is cut into launches, and the
/// evaluator's bounds follow the same decision.

#include "compiler/frontend/RelaxDivisions.h"

#include "compiler/frontend/Arithmetic.h"

#include <numeric>
#include <unordered_set>

namespace heddle::frontend {
namespace {

/// How much the last bits of a value matter to its most exacting use.
enum class Need : std::uint8_t {
  /// They are lost in an error that the language allows anyway.
  None,
  /// They reach an output.
  Shown,
  /// They can tip a comparison, or a rounding to a whole number.
  Decisive,
};

/// Beyond a step with an error of its own, only a decision can still tell an exact operand.
Need blurred(Need need) { return need == Need::Decisive ? need : Need::None; }

Need ofOperands(Function function, Need need) {
  using enum Function;
  if (isComparison(function) || function == IsNan || function == FloorDiv || function == Mod ||
      function == Floor || function == Ceil || function == Round || function == Bits)
    return Need::Decisive;
  // It rounds its argument once more, and no whole result but 1 comes of a round one.
  if (function == Exp)
    return Need::None;
  return function == Pow || (function != Div && isRealValued(function)) ? blurred(need) : need;
}

Need ofTerm(Reducer reducer, Need need) {
  if (reducer == Reducer::ArgMax || reducer == Reducer::ArgMin)
    return Need::Decisive;
  if (reducer == Reducer::LogSumExp)
    return Need::None;
  return reducer == Reducer::Sum || reducer == Reducer::Mean ? blurred(need) : need;
}

std::vector<Need> findNeeds(const Program &program) {
  std::vector<Need> needs(program.nodes.size());
  std::vector<NodeId> pending(needs.size());
  std::iota(pending.begin(), pending.end(), 0);
  auto raise = [&](std::optional<NodeId> id, Need need) {
    if (id && needs[*id] < need) {
      needs[*id] = need;
      pending.push_back(*id);
    }
  };

  std::vector<std::optional<NodeId>> definitions(program.tensors.size());
  for (const Stage &stage : program.stages)
    for (const Equation &equation : stage.equations) {
      definitions[equation.tensor] = equation.value;
      if (program.tensors[equation.tensor].parameter)
        raise(equation.value, Need::Shown);
    }

  while (!pending.empty()) {
    const Node &node = program.nodes[pending.back()];
    Need need = needs[pending.back()];
    pending.pop_back();
    if (const auto *read = std::get_if<Read>(&node.what)) {
      raise(definitions[read->tensor], need);
      raise(read->fallback, need);
    } else if (const auto *cast = std::get_if<Cast>(&node.what)) {
      raise(cast->operand, !isFloat(node.type)            ? Need::Decisive
                           : storageBits(node.type) <= 16 ? blurred(need)
                                                          : need);
    } else if (const auto *apply = std::get_if<Apply>(&node.what)) {
      for (NodeId operand : apply->operands)
        raise(operand, ofOperands(apply->function, need));
    } else if (const auto *reduce = std::get_if<Reduce>(&node.what)) {
      raise(reduce->term, ofTerm(reduce->reducer, need));
    } else if (const auto *rank = std::get_if<Rank>(&node.what)) {
      raise(rank->term, Need::Decisive);
    }
  }
  return needs;
}

/// A hash of each node that is the same for the same formula under other indices.
std::vector<std::size_t> hashFormulas(const Program &program) {
  std::vector<std::size_t> hashes;
  for (const Node &node : program.nodes) {
    std::size_t hash = node.what.index();
    auto mix = [&](std::size_t part) { hash = (hash ^ part) * 0x100000001b3 + 1; };
    if (const auto *constant = std::get_if<Constant>(&node.what)) {
      mix(std::hash<Number>()(constant->value));
    } else if (const auto *read = std::get_if<Read>(&node.what)) {
      mix(read->tensor);
      for (NodeId subscript : read->subscripts)
        mix(hashes[subscript]);
    } else if (const auto *cast = std::get_if<Cast>(&node.what)) {
      mix(hashes[cast->operand]);
    } else if (const auto *apply = std::get_if<Apply>(&node.what)) {
      mix(std::size_t(apply->function));
      for (NodeId operand : apply->operands)
        mix(hashes[operand]);
    } else if (const auto *reduce = std::get_if<Reduce>(&node.what)) {
      mix(hashes[reduce->term]);
    }
    hashes.push_back(hash);
  }
  return hashes;
}

bool divides(const Node &node) {
  const auto *apply = std::get_if<Apply>(&node.what);
  const auto *reduce = std::get_if<Reduce>(&node.what);
  return node.type == DType::f32 &&
         (apply ? apply->function == Function::Div : reduce && reduce->reducer == Reducer::Mean);
}

} // namespace

void relaxDivisions(Program &program) {
  std::vector<Need> needs = findNeeds(program);
  // A quotient that is written twice has one value, or `x[j] / t - max[k](x[k] / t)` could pass 0.
  std::vector<std::size_t> formulas = hashFormulas(program);
  std::unordered_set<std::size_t> exact;
  for (std::size_t id = 0; id < needs.size(); ++id)
    if (divides(program.nodes[id]) && needs[id] != Need::None)
      exact.insert(formulas[id]);
  for (std::size_t id = 0; id < needs.size(); ++id)
    program.nodes[id].isRelaxed = divides(program.nodes[id]) && !exact.contains(formulas[id]);
}

} // namespace heddle::frontend
