#include "compiler/gradient/Saving.h"

#include <algorithm>

namespace heddle::gradient {

Saving chooseSaved(const Algebra &algebra, const Forward &forward, const Reversed &reversed) {
  std::set<TensorId> known, needed;
  std::vector<Equation> order;
  for (const Stages *stages : {&forward.stages, &reversed.notes})
    for (const Stage &stage : *stages)
      for (Equation equation : stage.equations) {
        if (reversed.recomputed.contains(equation.tensor))
          equation.value = reversed.recomputed.at(equation.tensor);
        known.insert(equation.tensor);
        order.push_back(std::move(equation));
      }
  auto inputsOf = [&](const Equation &equation) {
    std::set<TensorId> inputs;
    for (NodeId read : algebra.readsIn(equation.value))
      if (TensorId tensor = algebra.as<Read>(read)->tensor; known.contains(tensor))
        inputs.insert(tensor);
    return inputs;
  };
  for (const Stage &stage : reversed.stages)
    for (const Equation &equation : stage.equations)
      needed.merge(inputsOf(equation));
  for (const Equation &equation : order)
    if (needed.contains(equation.tensor) && reversed.recomputed.contains(equation.tensor))
      needed.merge(inputsOf(equation));

  // For each tensor, the highest rank of those that would be saved only to compute it again.
  std::map<TensorId, int> extraRank;
  std::set<TensorId> kept;
  for (const Equation &equation : order) {
    TensorId id = equation.tensor;
    int rank = int(equation.indices.size()), extra = -1;
    for (TensorId input : inputsOf(equation))
      extra = std::max(extra, extraRank[input]);
    bool isFree = algebra.tensors[id].parameter.has_value();
    bool isDear = !forward.equationOf(id) || forward.isInCycle(id) ||
                  forward.reductionOf(equation) || algebra.as<Rank>(equation.value);
    auto isWider = [&](TensorId input) {
      return extraRank[input] == rank &&
             algebra.tensors[input].shape == algebra.tensors[id].shape &&
             storageBits(algebra.tensors[input].type) > storageBits(algebra.tensors[id].type);
    };
    if (!reversed.recomputed.contains(id) &&
        (isFree || isDear || (needed.contains(id) && extra >= rank) ||
         std::ranges::any_of(inputsOf(equation), isWider))) {
      kept.insert(id);
      extra = rank;
    }
    extraRank[id] = isFree || needed.contains(id) ? -1 : extra;
  }

  Saving saving;
  for (auto next = order.rbegin(); next != order.rend(); ++next)
    if (needed.contains(next->tensor) && !kept.contains(next->tensor)) {
      needed.merge(inputsOf(*next));
      saving.repeated.push_back({{*next}});
    }
  std::ranges::reverse(saving.repeated);
  std::ranges::set_intersection(needed, kept, std::inserter(saving.saved, saving.saved.end()));
  return saving;
}

} // namespace heddle::gradient
