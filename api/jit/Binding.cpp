#include "api/jit/Binding.h"

#include "api/CommaList.h"
#include "runtime/plan/Message.h"

namespace heddle::api {
namespace {

Number numberOf(const Argument &argument) {
  if (const auto *real = std::get_if<double>(&argument.value))
    return *real;
  return std::get<std::int64_t>(argument.value);
}

} // namespace

Binding::Binding(const runtime::CallLayout &layout, Arguments inputs, Arguments outputs)
    : call(layout), given(layout.signature().parameters.size()) {
  std::ranges::fill(given, nullptr);
  bindAll(inputs, 0);
  auto firstOutput = std::ranges::find_if(parameters(), &plan::Parameter::isOutput);
  bindAll(outputs, firstOutput - parameters().begin());
}

void Binding::bindAll(Arguments arguments, std::size_t next) {
  for (const Argument &argument : arguments)
    if (!argument.name.empty())
      bindByName(argument);
  for (const Argument &argument : arguments) {
    if (!argument.name.empty())
      continue;
    // A tensor passes over the scalars that have a value already, by name or by default.
    bool isTensor = std::holds_alternative<TensorView>(argument.value);
    while (isTensor && next < given.size() && parameters()[next].isScalar() &&
           (given[next] || parameters()[next].defaultValue))
      ++next;
    if (next >= given.size())
      fail("too many arguments: '", call.layout().signature().name, "' takes ",
           commaList(parameters(), &plan::Parameter::name));
    bind(next++, argument);
  }
}

void Binding::bindByName(const Argument &argument) {
  const plan::Signature &signature = call.layout().signature();
  bool isTensor = std::holds_alternative<TensorView>(argument.value);
  // A size may share its name with a tensor.
  if (!isTensor && std::ranges::count(signature.sizes, argument.name))
    return call.setValue(argument.name, numberOf(argument));
  const plan::Parameter *parameter = signature.find(argument.name);
  if (!parameter)
    fail("'", signature.name, "' has no ", isTensor ? "tensor" : "size or scalar", " named '",
         argument.name, "'; its parameters are ", commaList(parameters(), &plan::Parameter::name));
  bind(parameter - parameters().data(), argument);
}

void Binding::bind(std::size_t parameter, const Argument &argument) {
  const plan::Parameter &declared = parameters()[parameter];
  if (std::exchange(given[parameter], &argument))
    fail("'", declared.name, "' is given twice");
  const TensorView *tensor = tensorOf(parameter);
  if (declared.isScalar() == (tensor != nullptr))
    fail("'", declared.name, "' is ", tensor ? "a scalar" : "a tensor", ", but ",
         tensor ? "a tensor" : "a number", " was given");
  if (tensor)
    call.setTensor(parameter, *tensor);
  else
    call.setScalar(parameter, numberOf(argument));
}

void Binding::requireTensors(bool outputsToo) const {
  for (std::size_t index = 0; index < given.size(); ++index) {
    const plan::Parameter &parameter = parameters()[index];
    if (!given[index] && !parameter.isScalar() && (outputsToo || !parameter.isOutput))
      fail("the ", parameter.isOutput ? "output" : "input", " '", parameter.name, "' is missing");
  }
}

void Binding::refuseHostMemory() const {
  for (std::size_t index = 0; index < given.size(); ++index)
    if (const TensorView *tensor = tensorOf(index); tensor && tensor->isHost)
      fail("'", parameters()[index].name, "' is in host memory, but this call runs on the GPU");
}

bool Binding::isOnHost() const {
  bool hasTensor = false;
  for (std::size_t index = 0; index < given.size(); ++index)
    if (const TensorView *tensor = tensorOf(index)) {
      if (!tensor->isHost)
        return false;
      hasTensor = true;
    }
  return hasTensor;
}

} // namespace heddle::api
