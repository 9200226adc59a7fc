#include "tuner/measure/Judge.h"

#include "compiler/reference/Verify.h"
#include "runtime/plan/Message.h"
#include "tuner/Clock.h"

#include <cmath>
#include <iomanip>
#include <numeric>

namespace heddle::tuner {
namespace {

/// Each is one small copy from the device, for every candidate.
constexpr std::int64_t samplePoints = 128;
constexpr double disputeSeconds = 0.2;
/// Where no tighter bound is known, the part of an output's typical size by which two kernels may
/// differ. Temporaries that are rounded to 16 bits make it this wide.
constexpr double blindTolerance = 1.0 / 32;
/// A candidate may err this many times as much as the baseline does at its worst sample.
constexpr double errorOverBaseline = 16;
/// Rounding tips a few elements over an edge (a tie, a threshold), but not one in this many.
constexpr std::int64_t rareShare = 50, fewElements = 8;

double realOf(Number value) {
  return std::visit([](auto number) { return static_cast<double>(number); }, value);
}

std::string textOf(Number value) {
  return std::visit([](auto number) { return concat(std::setprecision(9), number); }, value);
}

/// The distance from 1 to the next value.
double epsilonOf(DType type) {
  return realOf(decode(encode(1.0, type) + (type == DType::tf32 ? 1 << 13 : 1), type)) - 1;
}

bool agrees(Number got, const reference::Estimate &expected) {
  double x = realOf(got), y = realOf(expected.value);
  if (got == expected.value || (std::isnan(x) && std::isnan(y)))
    return true;
  return expected.bound > 0 && std::abs(x - y) <= expected.bound;
}

std::int64_t elementOf(const Placement &tensor, std::int64_t position) {
  runtime::Shape subscripts = runtime::subscriptsOf(position, tensor.shape);
  return std::inner_product(subscripts.begin(), subscripts.end(), tensor.strides.begin(),
                            -tensor.first / (storageBits(tensor.type) / 8));
}

/// The reverse; nothing for an element in a gap.
std::optional<std::int64_t> positionOf(const Placement &tensor, std::int64_t element) {
  std::vector<std::size_t> order(tensor.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](auto d) { return std::abs(tensor.strides[d]); });
  Dims dense = runtime::Storage(tensor.type).denseStrides(tensor.shape);
  std::int64_t position = 0;
  for (std::size_t d : order) {
    std::int64_t stride = std::abs(tensor.strides[d]), last = tensor.shape[d] - 1;
    std::int64_t steps =
        stride == 0 ? 0 : std::max<std::int64_t>(std::min(element / stride, last), 0);
    element -= steps * stride;
    position += (tensor.strides[d] < 0 ? last - steps : steps) * dense[d];
  }
  return element == 0 && tensor.bytes > 0 ? std::optional(position) : std::nullopt;
}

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

} // namespace

Judge::Judge(const frontend::Program &program, const Snapshot &snapshot, bool fastAccum,
             double seconds, std::function<void()> whileWaiting)
    : whileWaiting(std::move(whileWaiting)),
      evaluator(evaluatorFor(program, snapshot, {fastAccum, [this] {
                                                   this->whileWaiting();
                                                   return steadySeconds() > deadline;
                                                 }})) {
  for (const Placement &tensor : snapshot.workload().tensors)
    if (tensor.isOutput)
      outputs.push_back({program.signature.parameters[tensor.parameter].name, tensor});
  double end = steadySeconds() + seconds;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    deadline = std::lerp(steadySeconds(), end, 1.0 / static_cast<double>(outputs.size() - i));
    sample(outputs[i]);
  }
}

void Judge::sample(Output &output) {
  try {
    reference::Expectation expectation(evaluator, output.name, {.points = samplePoints});
    for (std::size_t i = 0; i < expectation.positions().size(); ++i)
      if (std::isfinite(expectation.estimates()[i].bound)) {
        output.positions.push_back(expectation.positions()[i]);
        output.estimates.push_back(expectation.estimates()[i]);
      }
  } catch (const reference::Stopped &) { // NOLINT(bugprone-empty-catch): see `unreferenced`.
  }
  if (output.estimates.empty()) {
    std::int64_t count = runtime::elementCount(output.placement.shape);
    for (std::int64_t position = 0; position < count; position += (count / samplePoints) | 1)
      output.positions.push_back(position);
  }
  for (std::int64_t position : output.positions)
    output.probe.samples.push_back(elementOf(output.placement, position));
}

std::vector<Probe> Judge::probes() const {
  std::vector<Probe> probes;
  for (const Output &output : outputs)
    probes.push_back(output.probe);
  return probes;
}

void Judge::calibrate(const std::vector<Finding> &baseline) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Output &output = outputs[i];
    DType type = output.placement.type;
    if (!isFloat(type))
      continue;
    double squares = 0, error = 0, bound = 0;
    for (std::size_t point = 0; point < output.positions.size(); ++point) {
      double value = realOf(decode(baseline[i].sampleBits[point], type));
      if (!std::isfinite(value))
        continue;
      squares += value * value / static_cast<double>(output.positions.size());
      if (!output.estimates.empty()) {
        error = std::max(error, std::abs(value - realOf(output.estimates[point].value)));
        bound = std::max(bound, output.estimates[point].bound);
      }
    }
    output.probe.absolute =
        std::max(blindTolerance * std::sqrt(squares), errorOverBaseline * error);
    output.probe.relative = 2 * epsilonOf(type);
    if (output.estimates.empty())
      output.probe.relative = std::max(output.probe.relative, blindTolerance);
    else
      output.probe.absolute = std::min(output.probe.absolute, 2 * bound);
  }
}

std::optional<std::string> Judge::objection(const std::vector<Finding> &findings) {
  deadline = steadySeconds() + disputeSeconds;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    if (std::optional<std::string> found = objection(outputs[i], findings[i]))
      return found;
  return std::nullopt;
}

std::optional<std::string> Judge::objection(const Output &output, const Finding &finding) {
  const Placement &tensor = output.placement;
  auto describe = [&](std::int64_t position, std::uint64_t bits) {
    return concat(output.name, runtime::describe(runtime::subscriptsOf(position, tensor.shape)),
                  " is ", textOf(decode(bits, tensor.type)));
  };
  auto mismatch = [&](std::int64_t position, std::uint64_t bits,
                      const reference::Estimate &expected) -> std::optional<std::string> {
    if (agrees(decode(bits, tensor.type), expected))
      return std::nullopt;
    return concat(describe(position, bits), ", expected ", textOf(expected.value), " within ",
                  expected.bound);
  };

  if (finding.untouched < finding.gaps)
    return concat("it wrote outside ", output.name);
  // An integer may look like the poison and be right; it is among the suspects below.
  if (std::int64_t unwritten =
          finding.untouched - finding.gaps + (isFloat(tensor.type) ? finding.unwritten : 0))
    return concat("it left ", unwritten, " elements of ", output.name, " unwritten");
  for (std::size_t i = 0; i < output.estimates.size(); ++i)
    if (auto found = mismatch(output.positions[i], finding.sampleBits[i], output.estimates[i]))
      return found;

  for (std::size_t i = 0; i < finding.suspects.size(); ++i) {
    std::optional<std::int64_t> position = positionOf(tensor, finding.suspects[i]);
    if (!position)
      return concat("it wrote outside ", output.name);
    std::optional<reference::Estimate> expected;
    try {
      if (!output.estimates.empty())
        expected = evaluator.at(output.name, *position);
    } catch (const reference::Stopped &) { // NOLINT(bugprone-empty-catch): it stays in doubt.
    }
    if (!expected || std::isinf(expected->bound))
      return concat(describe(*position, finding.suspectBits[i]), ", unlike the default's (",
                    finding.differing, " elements differ)");
    if (auto found = mismatch(*position, finding.suspectBits[i], *expected))
      return found;
  }
  if (finding.differing > fewElements + runtime::elementCount(tensor.shape) / rareShare)
    return concat(finding.differing, " elements of ", output.name, " are unlike the default's");
  return std::nullopt;
}

std::vector<std::string> Judge::unreferenced() const {
  std::vector<std::string> names;
  for (const Output &output : outputs)
    if (output.estimates.empty() && !output.positions.empty())
      names.push_back(output.name);
  return names;
}

} // namespace heddle::tuner
