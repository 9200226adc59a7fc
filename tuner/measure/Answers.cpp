#include "tuner/measure/Answers.h"

namespace heddle::tuner {
namespace {

reference::Evaluator evaluatorFor(const frontend::Program &program, const Snapshot &snapshot,
                                  reference::Options options) {
  const plan::Signature &signature = program.signature;
  std::map<std::string, Number> values(snapshot.workload().values.begin(),
                                       snapshot.workload().values.end());
  plan::Bindings sizes;
  for (const std::string &name : signature.sizes)
    sizes[name] = std::get<std::int64_t>(values.at(name));

  std::vector<reference::Input> inputs;
  auto tensor = snapshot.workload().tensors.begin();
  for (const plan::Parameter &parameter : signature.parameters) {
    if (parameter.isScalar()) {
      inputs.emplace_back(values.at(parameter.name));
    } else if (!parameter.isOutput) {
      runtime::Shape shape(tensor->shape.begin(), tensor->shape.end());
      if (parameter.isSparse)
        shape.back() = runtime::Storage(parameter).rowBytes(shape.back());
      TensorView view(snapshot.hostAddressOf(*tensor),
                      parameter.isSparse ? DType::u8 : tensor->type, shape, tensor->strides);
      view.isHost = true;
      inputs.emplace_back(view);
      ++tensor;
    }
  }
  return {program, sizes, inputs, std::move(options)};
}

reference::Options stoppedBy(reference::Options options, std::function<bool()> shouldStop) {
  options.shouldStop = std::move(shouldStop);
  return options;
}

} // namespace

Answers::Answers(const frontend::Program &program, const Snapshot &snapshot,
                 const reference::Options &options, std::function<bool()> shouldStop)
    : evaluator(evaluatorFor(program, snapshot, stoppedBy(options, std::move(shouldStop)))) {
  for (const Result &result : snapshot.workload().results) {
    const Placement &tensor = result.placement;
    sources.emplace_back(result.isSource ? snapshot.hostAddressOf(tensor) : nullptr, tensor.type,
                         tensor.shape, tensor.strides);
  }
}

std::optional<reference::Expectation> Answers::sample(const std::string &name,
                                                      std::int64_t points) {
  evaluator.assumeSourcesOf(latest = name, sources);
  try {
    return reference::Expectation(evaluator, name, {.points = points});
  } catch (const reference::Stopped &) {
    return std::nullopt;
  }
}

std::optional<reference::Estimate> Answers::at(const std::string &name, std::int64_t position) {
  if (name != latest)
    evaluator.assumeSourcesOf(latest = name, sources);
  try {
    return evaluator.at(name, position);
  } catch (const reference::Stopped &) {
    return std::nullopt;
  }
}

} // namespace heddle::tuner
