#include "compiler/gradient/Residuals.h"

#include "compiler/frontend/Operands.h"
#include "compiler/gradient/Affine.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace heddle::gradient {

namespace {

using Tensors = std::set<TensorId>;

/// A value that the backward kernel needs, and that a product's own launch could compute.
struct Residual {
  Tensors products;
  bool isAllowed = true;
  /// It goes into a gradient that is rounded to 16 bits.
  bool isRounded = false;
  /// The note, once there is one.
  std::optional<TensorId> tensor;
};

class ResidualFinder {
public:
  ResidualFinder(Algebra &algebra, const Forward &forward, Reversed &reversed)
      : algebra(algebra), forward(forward), reversed(reversed) {}

  void run() {
    for (const Stage &stage : forward.stages)
      for (const Equation &equation : stage.equations)
        if (auto product = forward.productIn(equation);
            product && product->operandType && stage.sweeps.empty() && isWide(equation.tensor) &&
            !algebra.tensors[equation.tensor].parameter &&
            !reversed.recomputed.contains(equation.tensor))
          candidates[equation.tensor] = *product->operandType;
    for (const Stages *stages : {&reversed.stages, &reversed.notes})
      for (const Stage &stage : *stages)
        for (const Equation &equation : stage.equations)
          backward.insert(equation.tensor);

    do {
      residuals.clear();
      findSources();
      for (const Stage &stage : reversed.stages)
        for (const Equation &equation : stage.equations)
          replaceIn(equation, /*notes=*/false);
    } while (dropUnfit());
    for (Stage &stage : reversed.stages)
      for (Equation &equation : stage.equations)
        equation.value = replaceIn(equation, /*notes=*/true);
  }

private:
  bool isWide(TensorId tensor) const { return algebra.tensors[tensor].type == DType::f32; }

  Tensors sourcesOf(NodeId id) const {
    Tensors found;
    for (NodeId read : algebra.readsIn(id))
      if (auto own = sources.find(algebra.as<Read>(read)->tensor); own != sources.end())
        found.insert(own->second.begin(), own->second.end());
    return found;
  }

  /// A narrow tensor ends the chain, since it can be saved itself.
  void findSources() {
    sources.clear();
    late.clear();
    for (const Stage &stage : forward.stages)
      for (const Equation &equation : stage.equations) {
        TensorId id = equation.tensor;
        Tensors own = sourcesOf(equation.value);
        bool isElementwise = !forward.reductionOf(equation) && stage.sweeps.empty() &&
                             !algebra.as<Softmax>(equation.value) &&
                             !algebra.as<Rank>(equation.value);
        if (candidates.contains(id))
          sources[id] = {id};
        else if (isElementwise && isWide(id) && !algebra.tensors[id].parameter)
          sources[id] = own;
        if (isElementwise ? readsAny(equation.value, late) : !own.empty())
          late.insert(id);
      }
  }

  bool readsAny(NodeId id, const Tensors &tensors) const {
    return std::ranges::any_of(algebra.readsIn(id), [&](NodeId read) {
      return tensors.contains(algebra.as<Read>(read)->tensor);
    });
  }

  /// Whether it comes from a candidate, and from nothing that only the backward kernel has.
  bool isResidual(NodeId id) const {
    auto isGradient = [&](NodeId each) {
      const auto *read = algebra.as<Read>(each);
      return read ? backward.contains(read->tensor) || (!forward.equationOf(read->tensor) &&
                                                        !algebra.tensors[read->tensor].parameter)
                  : algebra.as<Reduce>(each) != nullptr;
    };
    return !sourcesOf(id).empty() && std::ranges::none_of(algebra.cone({id}), isGradient);
  }

  /// The indices at which it reads a product's whole result, if it varies with no others.
  std::optional<Indices> pointOf(NodeId id, TensorId product) const {
    for (NodeId each : algebra.readsIn(id)) {
      const Read &read = *algebra.as<Read>(each);
      Indices point;
      for (auto [subscript, extent] =
               std::pair(read.subscripts.begin(), algebra.tensors[product].shape.begin());
           subscript != read.subscripts.end() && extent != algebra.tensors[product].shape.end();
           ++subscript, ++extent)
        if (const auto *index = algebra.as<IndexValue>(*subscript);
            index && algebra.indices[index->index].extent == *extent)
          point.push_back(index->index);
      if (point.size() == algebra.tensors[product].shape.size() &&
          std::ranges::is_permutation(point, algebra.freeIn(id)))
        return point;
    }
    return std::nullopt;
  }

  /// Counts a use of a residual, or with `notes` gives a read of its note.
  NodeId use(NodeId id, bool isFactor, const Equation &reader, bool notes) {
    Tensors products = sourcesOf(id);
    const Equation &first = *forward.equationOf(*products.begin());
    std::optional<Indices> point = pointOf(id, first.tensor);
    std::map<IndexId, NodeId> renamed;
    for (std::size_t d = 0; point && d < point->size(); ++d)
      renamed[(*point)[d]] = algebra.index(first.indices[d]);
    NodeId value = substitute(algebra, id, renamed);
    bool isTest = algebra[id].type == DType::boolean;

    Residual &residual = residuals[value];
    if (!notes) {
      // An `f16` could overflow where the forward kernel does not.
      auto hasRange = [&](TensorId product) { return candidates.at(product) == DType::bf16; };
      residual.products = products;
      residual.isAllowed &= point && !readsAny(id, late) &&
                            (isTest || (isFactor && std::ranges::all_of(products, hasRange)));
      residual.isRounded |=
          isTest || storageBits(algebra[reader.value].type) <= 16 || feedsRounding(reader);
      return id;
    }
    if (!residual.tensor) {
      Equation note =
          algebra.define(algebra.tensors[first.tensor].name + (isTest ? "_test" : "_factor"),
                         first.indices, isTest ? value : algebra.cast(value, DType::bf16));
      reversed.notes.push_back({{note}});
      residual.tensor = note.tensor;
    }
    return algebra.cast(algebra.read(*residual.tensor, point.value_or(Indices())),
                        algebra[id].type);
  }

  /// Whether another equation does nothing but round this one.
  bool feedsRounding(const Equation &equation) const {
    return std::ranges::any_of(reversed.stages, [&](const Stage &stage) {
      NodeId value = stage.equations.front().value;
      const auto *read = algebra.as<Read>(algebra.withoutCasts(value));
      return read && read->tensor == equation.tensor && storageBits(algebra[value].type) <= 16;
    });
  }

  NodeId replaceIn(const Equation &equation, bool notes) {
    constexpr std::size_t mostNodes = 400, mostFactors = 16;
    if (sourcesOf(equation.value).empty())
      return equation.value;
    if (algebra.cone({equation.value}).size() > mostNodes) {
      residuals[equation.value] = {sourcesOf(equation.value), /*isAllowed=*/false};
      return equation.value;
    }
    std::map<NodeId, NodeId> known;
    auto replace = [&](auto &self, NodeId id) -> NodeId {
      if (auto found = known.find(id); found != known.end())
        return found->second;
      if (sourcesOf(id).empty())
        return id;
      if (isResidual(id))
        return known[id] = use(id, /*isFactor=*/false, equation, notes);
      Nodes own, others;
      for (Nodes pending{id}; !pending.empty() && own.size() + others.size() < mostFactors;) {
        NodeId next = pending.back();
        pending.pop_back();
        if (const Nodes *both = algebra.operandsOf(next, Function::Mul); both && !isResidual(next))
          pending.insert(pending.end(), both->rbegin(), both->rend());
        else
          (isResidual(next) ? own : others).push_back(next);
      }
      if (own.empty() || own.size() + others.size() == mostFactors || !isFloat(algebra[id].type)) {
        Node node = algebra[id];
        frontend::forOperands(node, [&](NodeId &operand) { operand = self(self, operand); });
        return known[id] = algebra.add(std::move(node.what), node.type);
      }
      auto times = [&](NodeId a, NodeId b) { return algebra.times(a, b); };
      NodeId one = algebra.constant(1.0, algebra[id].type), product = one;
      for (NodeId other : others)
        product = times(product, self(self, other));
      return known[id] = times(product, use(std::accumulate(own.begin(), own.end(), one, times),
                                            /*isFactor=*/true, equation, notes));
    };
    algebra.position = equation.position;
    return replace(replace, equation.value);
  }

  /// Gives up the products whose residuals cannot be noted, or would take no less room.
  bool dropUnfit() {
    std::map<TensorId, double> bits;
    for (const auto &[value, residual] : residuals)
      for (TensorId product : residual.products)
        bits[product] += !residual.isAllowed || !residual.isRounded
                             ? HUGE_VAL
                             : (algebra[value].type == DType::boolean ? 8.0 : 16.0) /
                                   double(residual.products.size());
    return std::erase_if(candidates, [&](const auto &each) { return bits[each.first] >= 32; }) > 0;
  }

  Algebra &algebra;
  const Forward &forward;
  Reversed &reversed;
  /// The products whose results need not be saved so far, with the types of their operands.
  std::map<TensorId, DType> candidates;
  /// For each tensor, the candidates that it is an elementwise function of.
  std::map<TensorId, Tensors> sources;
  /// Those that wait for a reduction over a candidate, and those of the backward kernel.
  Tensors late, backward;
  /// By their values at the indices of their first product.
  std::map<NodeId, Residual> residuals;
};

} // namespace

void noteResiduals(Algebra &algebra, const Forward &forward, Reversed &reversed) {
  ResidualFinder(algebra, forward, reversed).run();
}

} // namespace heddle::gradient
