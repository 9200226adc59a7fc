#include "compiler/gradient/Gradient.h"

#include "compiler/frontend/Frontend.h"
#include "compiler/frontend/Source.h"
#include "compiler/gradient/Activity.h"
#include "compiler/gradient/FileText.h"
#include "compiler/gradient/Naming.h"
#include "compiler/gradient/Residuals.h"
#include "compiler/gradient/Saving.h"
#include "runtime/plan/Message.h"

#include <algorithm>

namespace heddle::gradient {
namespace {

using frontend::quote;
using Tensors = std::vector<TensorId>;

/// In the order of the signature.
Tensors parametersOf(const Algebra &algebra, bool areOutputs) {
  std::map<std::int32_t, TensorId> byPlace;
  for (TensorId id = 0; id < std::ssize(algebra.tensors); ++id)
    if (auto place = algebra.tensors[id].parameter;
        place && algebra.signature.parameters[*place].isOutput == areOutputs)
      byPlace[*place] = id;
  Tensors tensors;
  for (auto [place, id] : byPlace)
    tensors.push_back(id);
  return tensors;
}

Tensors chooseInputs(const Algebra &algebra, const std::vector<std::string> &names) {
  Tensors inputs = parametersOf(algebra, false), chosen;
  Tensors possible = differentiableInputs(algebra, algebra.written);
  std::vector<std::string_view> known;
  for (TensorId id : inputs)
    known.push_back(algebra.tensors[id].name);
  for (const std::string &name : names) {
    std::string hint = frontend::suggest(name, known);
    if (!contains(known, name))
      fail(quote(algebra.signature.name), " has no input named ", quote(name),
           hint.empty() ? "" : "; ", hint);
    TensorId id = inputs[std::ranges::find(known, name) - known.begin()];
    if (contains(chosen, id))
      fail("the gradient of ", quote(name), " is asked for twice");
    if (!contains(possible, id))
      refuseInput(algebra, algebra.written, id);
    chosen.push_back(id);
  }
  if (!names.empty())
    return chosen;

  std::erase_if(inputs, [&](TensorId id) {
    return algebra.tensors[id].shape.empty() || !isFloat(algebra.tensors[id].type);
  });
  if (inputs.empty())
    fail(quote(algebra.signature.name), " has no floating-point input tensor to differentiate for");
  std::ranges::copy_if(inputs, std::back_inserter(chosen),
                       [&](TensorId id) { return contains(possible, id); });
  if (chosen.empty())
    refuseInput(algebra, algebra.written, inputs.front());
  return chosen;
}

Stages joined(Stages first, const Stages &second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A temporary that can take the place of a saved tensor: it alone reads that, and only at its own
/// point, and it would be stored anyway, for several sums.
std::optional<TensorId> findHeir(const Algebra &algebra, const Kernel &kernel, TensorId saved) {
  auto readersOf = [&](TensorId id) {
    std::vector<std::pair<Equation, const Read *>> readers;
    for (const Stage &stage : kernel.stages)
      for (const Equation &equation : stage.equations)
        for (NodeId node : algebra.readsIn(equation.value))
          if (algebra.as<Read>(node)->tensor == id)
            readers.emplace_back(equation, algebra.as<Read>(node));
    return readers;
  };
  auto reduces = [&](const auto &reader) {
    return std::ranges::any_of(algebra.cone({reader.first.value}),
                               [&](NodeId node) { return algebra.as<Reduce>(node) != nullptr; });
  };
  auto readers = readersOf(saved);
  if (readers.size() != 1 || reduces(readers.front()))
    return std::nullopt;
  auto [equation, read] = readers.front();
  auto isIndex = [&](NodeId subscript, IndexId index) {
    const auto *value = algebra.as<IndexValue>(subscript);
    return value && value->index == index;
  };
  const frontend::Tensor &heir = algebra.tensors[equation.tensor], &old = algebra.tensors[saved];
  bool fits = heir.type == old.type && heir.shape == old.shape && !old.shape.empty() &&
              std::ranges::equal(read->subscripts, equation.indices, isIndex);
  return fits && !contains(kernel.outputs, equation.tensor) &&
                 std::ranges::count_if(readersOf(equation.tensor), reduces) > 1
             ? std::optional(equation.tensor)
             : std::nullopt;
}

} // namespace

Derived derive(const frontend::Program &program, const std::vector<std::string> &wrt, bool reuses) {
  Algebra algebra(program);
  Slopes slopes(algebra);
  const std::string &name = program.signature.name;
  Tensors inputs = parametersOf(algebra, false), outputs = parametersOf(algebra, true);
  Kernel kernels[] = {
      {name + "_forward", concat("As ", name, ", and it saves what the next kernel needs."), inputs,
       outputs},
      {name + "_backward", "The gradients of the inputs, from those of the outputs.", inputs}};
  auto &[ahead, back] = kernels;

  Derived derived;
  std::map<TensorId, TensorId> gradients;
  auto declareGradient = [&](TensorId id) {
    const frontend::Tensor &tensor = algebra.tensors[id];
    return gradients[id] = algebra.newTensor("d" + tensor.name, tensor.type, tensor.shape);
  };
  for (TensorId input : chooseInputs(algebra, wrt)) {
    back.outputs.push_back(declareGradient(input));
    derived.wrt.push_back(algebra.tensors[input].name);
  }
  Tensors seeds;
  for (TensorId output : outputs)
    if (isFloat(algebra.tensors[output].type))
      seeds.push_back(declareGradient(output));

  auto firstNamed = TensorId(algebra.tensors.size());
  Forward forward(algebra, nameReductions(algebra, algebra.written));
  auto endNamed = TensorId(algebra.tensors.size());
  Reversed reversed = reverse(algebra, slopes, forward, gradients);
  reversed.stages = neededFor(algebra, reversed.stages, back.outputs);
  noteResiduals(algebra, forward, reversed);
  Saving saving = chooseSaved(algebra, forward, reversed);

  for (TensorId id : saving.saved)
    if (!contains(outputs, id))
      ahead.outputs.push_back(id);
  for (TensorId id : ahead.outputs)
    if (saving.saved.contains(id)) {
      back.inputs.push_back(id);
      derived.saved.push_back(algebra.tensors[id].name);
    }
  back.inputs.insert(back.inputs.end(), seeds.begin(), seeds.end());
  ahead.stages = joined(forward.stages, reversed.notes);
  back.stages = joined(saving.repeated, reversed.stages);
  back.positive = reversed.divisors;

  std::set<TensorId> inlinable;
  for (TensorId id = firstNamed; id < endNamed; ++id)
    if (!saving.saved.contains(id))
      inlinable.insert(id);
  for (Kernel &kernel : kernels) {
    Stages stages = neededFor(algebra, kernel.stages, kernel.outputs);
    stages = neededFor(algebra, inlineSingleReads(algebra, stages, inlinable), kernel.outputs);
    kernel.stages = nameRepeats(algebra, slopes, stages);
  }

  for (TensorId id : ahead.outputs)
    if (auto heir = contains(outputs, id) ? std::nullopt : findHeir(algebra, back, id)) {
      derived.reusable.push_back(algebra.tensors[id].name);
      if (!reuses)
        continue;
      back.outputs.push_back(*heir);
      back.comment += concat("\n# ", algebra.tensors[*heir].name, " is scratch, and can overwrite ",
                             algebra.tensors[id].name, ".");
    }

  derived.source = textOf(algebra, slopes, kernels);
  try {
    std::vector<frontend::Program> programs =
        frontend::parsePrograms(derived.source, concat("<gradient of ", name, ">"));
    derived.forward = std::move(programs[0]);
    derived.backward = std::move(programs[1]);
  } catch (const Error &fault) {
    algebra.refuse(
        program.stages.back().equations.back().position,
        concat("the language cannot hold the gradient of ", quote(name), "\n", fault.what()));
  }
  return derived;
}

} // namespace heddle::gradient
