#include "compiler/reference/Evaluator.h"

#include "compiler/reference/Machine.h"
#include "runtime/plan/Message.h"

namespace heddle::reference {
namespace {

/// The value of each scalar parameter. Those that are integers join `values`.
std::vector<Number> bindScalars(const plan::Signature &signature, const std::vector<Input> &inputs,
                                plan::Bindings &values) {
  auto wanted = std::ranges::count(signature.parameters, false, &plan::Parameter::isOutput);
  if (std::ssize(inputs) != wanted)
    fail("'", signature.name, "' takes ", wanted, " inputs, not ", inputs.size());
  std::vector<Number> scalars(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const plan::Parameter &parameter = signature.parameters[i];
    const Number *given = std::get_if<Number>(&inputs[i]);
    if (parameter.isScalar() != (given != nullptr))
      fail("'", parameter.name, "' should be a ", given ? "tensor" : "scalar");
    if (!given)
      continue;
    std::optional<Number> value = runtime::convertExactly(*given, parameter.type);
    if (!value)
      fail("'", parameter.name, "' is ", runtime::describeMisfit(*given, parameter.type));
    scalars[i] = *value;
    if (!isFloat(parameter.type))
      values[parameter.name] = std::get<std::int64_t>(*value);
  }
  return scalars;
}

} // namespace

Evaluator::Evaluator(const frontend::Program &program, const plan::Bindings &sizes,
                     const std::vector<Input> &inputs, Options options)
    : program(&program) {
  plan::Bindings values = sizes;
  std::vector<Number> scalars = bindScalars(program.signature, inputs, values);
  for (const plan::Requirement &requirement : program.signature.requirements)
    if (requirement.holds.evaluate(values) == 0)
      fail(requirement.message);

  std::vector<runtime::Shape> shapes;
  std::vector<std::optional<TensorReader>> readers;
  for (const frontend::Tensor &tensor : program.tensors) {
    runtime::Shape &shape = shapes.emplace_back();
    for (const plan::Expr &extent : tensor.shape)
      shape.push_back(extent.evaluate(values));
    std::optional<TensorReader> &reader = readers.emplace_back();
    if (tensor.parameter && *tensor.parameter < std::ssize(inputs))
      reader.emplace(std::get<TensorView>(inputs[*tensor.parameter]),
                     program.signature.parameters[*tensor.parameter], shape, tensor.name);
  }
  machine = std::make_unique<Machine>(flatten(program, values, scalars, options.fastAccum),
                                      std::move(readers), std::move(shapes),
                                      std::move(options.shouldStop));
}

Evaluator::Evaluator(Evaluator &&) noexcept = default;
Evaluator &Evaluator::operator=(Evaluator &&) noexcept = default;
Evaluator::~Evaluator() = default;

frontend::TensorId Evaluator::find(std::string_view output) const {
  const plan::Parameter *parameter = program->signature.find(output);
  if (!parameter || !parameter->isOutput)
    fail("'", program->signature.name, "' has no output named '", output, "'");
  return frontend::TensorId(std::ranges::find(program->tensors, output, &frontend::Tensor::name) -
                            program->tensors.begin());
}

DType Evaluator::typeOf(std::string_view output) const {
  return program->tensors[find(output)].type;
}

runtime::Shape Evaluator::shapeOf(std::string_view output) const {
  return machine->tableOf(find(output)).shape;
}

runtime::HostTensor Evaluator::whole(std::string_view output) {
  frontend::TensorId tensor = find(output);
  const Table &table = machine->tableOf(tensor);
  runtime::HostTensor result(typeOf(output), table.shape);
  std::vector<Cell> cells;
  for (std::int64_t page = 0; page < table.pageCount; ++page) {
    Point start = table.startOf(page);
    cells.resize(table.lengthOfPageAt(start));
    machine->evaluate(tensor, start, cells);

    std::int64_t position = 0, stride = 0;
    for (std::size_t d = 0; d < table.shape.size(); ++d) {
      position = position * table.shape[d] + start[d];
      stride = stride * table.shape[d] + (d == table.pageDimension);
    }
    for (const Cell &cell : cells) {
      result.set(position, numberOf(cell, result.type()));
      position += stride;
    }
  }
  return result;
}

Estimate Evaluator::at(std::string_view output, std::int64_t position) {
  frontend::TensorId tensor = find(output);
  const runtime::Shape &shape = machine->tableOf(tensor).shape;
  if (position < 0 || position >= runtime::elementCount(shape))
    fail("'", output, "' has shape ", runtime::describe(shape), ", and no element ", position);
  Point point{};
  std::ranges::copy(runtime::subscriptsOf(position, shape), point.begin());
  Cell cell{};
  machine->evaluate(tensor, point, {&cell, 1});
  return {numberOf(cell, program->tensors[tensor].type), cell.bound};
}

std::int64_t Evaluator::work() const { return machine->work(); }

} // namespace heddle::reference
