#include "api/commands/Case.h"

#include "api/CommaList.h"
#include "api/commands/RandomInput.h"
#include "runtime/plan/Message.h"
#include "runtime/tensor/Sparse.h"
#include "runtime/tensor/TensorFile.h"

#include <future>

namespace heddle::commands {
namespace {

Options withDevice(Options options, Device kind) {
  options.device = kind;
  return options;
}

} // namespace

std::size_t findTensor(const plan::Signature &signature, const std::string &name, bool isOutput) {
  std::vector<std::string> choices;
  for (const plan::Parameter &parameter : signature.parameters) {
    if (parameter.isOutput != isOutput)
      continue;
    if (parameter.name == name)
      return &parameter - signature.parameters.data();
    choices.push_back(parameter.name);
  }
  fail("'", signature.name, "' has no ", isOutput ? "output" : "input", " named '", name,
       "'; it has ", choices.empty() ? "none" : api::commaList(choices));
}

Case::Case(const Job &job, frontend::Program checked)
    : job(job), program(std::move(checked)), layout(program.signature), call(layout),
      inputs(program.signature.parameters.size()) {
  for (const auto &[name, value] : job.defines)
    call.setValue(name, value);
  for (const auto &[name, file] : job.inputs)
    readInput(name, file);

  const plan::Signature &signature = program.signature;
  for (const auto &[name, value] : runtime::Call(call).finishPartly())
    if (std::ranges::count(signature.sizes, name) || signature.find(name))
      fixed[name] = value;
  findInPlace();
}

void Case::findInPlace() {
  const plan::Signature &signature = program.signature;
  std::map<std::size_t, std::size_t> outputs;
  for (const auto &[input, output] : job.inPlace)
    outputs[findTensor(signature, input, /*isOutput=*/false)] =
        findTensor(signature, output, /*isOutput=*/true);
  for (auto [first, second] : outputs) {
    const plan::Parameter &input = signature.parameters[first],
                          &output = signature.parameters[second];
    auto asGiven = [&](const plan::Expr &size) { return size.substitute(fixed); };
    if (input.isScalar() || input.isSparse || storageBits(input.type) != storageBits(output.type) ||
        !std::ranges::equal(input.shape, output.shape, {}, asGiven, asGiven))
      fail("--in-place needs one shape and elements of one size, but there are ",
           declarationOf(input), " and ", declarationOf(output));
    if (auto other = std::ranges::find(inPlace, output.name, &plan::InPlace::output);
        other != inPlace.end())
      fail("'", output.name, "' cannot overwrite both '", other->input, "' and '", input.name, "'");
    // Empty tensors share no byte, so a call on them is planned as if they were apart.
    if (std::ranges::none_of(input.shape,
                             [&](const plan::Expr &size) { return asGiven(size) == 0; }))
      inPlace.push_back({input.name, output.name});
  }
}

void Case::readInput(const std::string &name, const std::string &file) {
  std::size_t index = findTensor(program.signature, name, /*isOutput=*/false);
  const plan::Parameter &parameter = program.signature.parameters[index];
  runtime::HostTensor tensor = runtime::readTensor(file, parameter.type);
  if (parameter.isScalar()) {
    if (tensor.size() != 1)
      fail("'", name, "' is a scalar, but ", file, " has shape ",
           runtime::describe(tensor.shape()));
    return call.setScalar(index, tensor.get(0));
  }
  call.setShape(index, tensor.shape());
  inputs[index] = tensor.type() == parameter.type ? std::move(tensor)
                                                  : tensor.convertedTo(parameter.type, name);
  // The promise holds on every device, also on one that never compresses.
  if (parameter.isSparse)
    runtime::compressSparse(*inputs[index], name);
}

Options Case::options() const {
  Options options = job.options;
  options.fixed.insert(fixed.begin(), fixed.end());
  return options;
}

void Case::complete() {
  call.finish();
  std::vector<InputUse> uses = findInputUses(program, call.bindings());
  std::vector<std::string> filled;
  // A layer's weights take seconds to make.
  std::vector<std::future<void>> work;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const plan::Parameter &parameter = program.signature.parameters[index];
    if (inputs[index] || parameter.isOutput || parameter.isScalar())
      continue;
    Dims shape = call.shapeOf(index);
    work.push_back(std::async([&, index, shape] {
      inputs[index] = randomInput(parameter.type, {shape.begin(), shape.end()}, uses[index],
                                  job.seed * inputs.size() + index);
      if (parameter.isSparse)
        runtime::pruneSparse(*inputs[index]);
    }));
    filled.push_back(parameter.name);
  }
  for (std::future<void> &each : work)
    each.get();
  if (!filled.empty())
    job.note(
        concat("filled ", api::commaList(filled), " with random values (seed ", job.seed, ")"));
}

DeviceCase::DeviceCase(const Case &source, Device kind)
    : device(api::driverOf(kind)),
      kernel(std::make_shared<Kernel::State>(source.program, withDevice(source.options(), kind))),
      source(source) {
  const runtime::Call &call = source.call;
  for (const plan::Parameter &parameter : source.program.signature.parameters) {
    std::size_t index = buffers.size();
    const std::optional<runtime::HostTensor> &input = source.inputs[index];
    if (parameter.isScalar()) {
      buffers.emplace_back(device, 0);
      std::visit([&](auto value) { arguments.emplace_back(value); }, call.scalarOf(index));
      continue;
    }
    if (parameter.isOutput)
      buffers.emplace_back(device, call.bytesOf(index));
    else if (parameter.isSparse)
      buffers.emplace_back(device, runtime::compressSparse(*input, parameter.name).bytes());
    else
      buffers.emplace_back(device, input->bytes());
    arguments.emplace_back(
        TensorView(buffers.back().address(), parameter.type, call.shapeOf(index)));
  }
  for (const plan::InPlace &pair : source.inPlace) {
    const plan::Signature &signature = source.program.signature;
    std::size_t input = findTensor(signature, pair.input, /*isOutput=*/false);
    arguments[input] =
        TensorView(buffers[findTensor(signature, pair.output, /*isOutput=*/true)].address(),
                   signature.parameters[input].type, call.shapeOf(input));
    buffers[input] = runtime::DeviceBuffer(device, 0);
  }
  poisonOutputs();
}

void DeviceCase::run() const {
  Kernel callable(kernel);
  callable(arguments, {});
}

void DeviceCase::poisonOutputs() {
  for (std::size_t index = 0; index < buffers.size(); ++index)
    if (source.program.signature.parameters[index].isOutput)
      buffers[index].fill(poison);
  const plan::Signature &signature = source.program.signature;
  for (const plan::InPlace &pair : source.inPlace)
    buffers[findTensor(signature, pair.output, /*isOutput=*/true)].write(
        source.inputs[findTensor(signature, pair.input, /*isOutput=*/false)]->bytes());
}

runtime::HostTensor DeviceCase::readOutput(std::size_t parameter) const {
  device.synchronize();
  Dims shape = source.call.shapeOf(parameter);
  runtime::HostTensor output(source.program.signature.parameters[parameter].type,
                             {shape.begin(), shape.end()});
  buffers[parameter].read(output.bytes());
  return output;
}

} // namespace heddle::commands
