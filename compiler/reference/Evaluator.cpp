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

runtime::Shape evaluateAll(std::span<const plan::Expr> extents, const plan::Bindings &sizes) {
  runtime::Shape values;
  for (const plan::Expr &extent : extents)
    values.push_back(extent.evaluate(sizes));
  return values;
}

Evaluator::Evaluator(const frontend::Program &program, const plan::Bindings &sizes,
                     const std::vector<Input> &inputs, Options options)
    : program(&program), stored(std::move(options.stored)) {
  plan::Bindings values = sizes;
  std::vector<Number> scalars = bindScalars(program.signature, inputs, values);
  for (const plan::Requirement &requirement : program.signature.requirements)
    if (requirement.holds.evaluate(values) == 0)
      fail(requirement.message);

  std::vector<runtime::Shape> shapes;
  std::vector<std::optional<TensorReader>> readers;
  for (const frontend::Tensor &tensor : program.tensors) {
    runtime::Shape &shape = shapes.emplace_back(evaluateAll(tensor.shape, values));
    std::optional<TensorReader> &reader = readers.emplace_back();
    if (tensor.parameter && *tensor.parameter < std::ssize(inputs))
      reader.emplace(std::get<TensorView>(inputs[*tensor.parameter]),
                     program.signature.parameters[*tensor.parameter], shape, tensor.name);
  }

  auto subjectFor = [&](const std::string &name) {
    auto tensor = std::ranges::find(program.tensors, name, &frontend::Tensor::name);
    return Subject{std::int32_t(tensor - program.tensors.begin()), tensor->type};
  };
  for (const plan::Parameter &parameter : program.signature.parameters)
    if (parameter.isOutput)
      subjects[parameter.name] = subjectFor(parameter.name);
  std::vector<frontend::NodeId> parts;
  for (const compiler::StoredValue &value : stored) {
    auto nextPart = std::int32_t(program.tensors.size() + parts.size());
    subjects[value.name] = {value.node ? nextPart : subjectFor(value.name).table, value.type};
    if (value.node)
      parts.push_back(*value.node);
  }
  machine = std::make_unique<Machine>(flatten(program, values, scalars, options.fastAccum, parts),
                                      std::move(readers), std::move(shapes),
                                      std::move(options.shouldStop));
}

Evaluator::Evaluator(Evaluator &&) noexcept = default;
Evaluator &Evaluator::operator=(Evaluator &&) noexcept = default;
Evaluator::~Evaluator() = default;

Evaluator::Subject Evaluator::find(std::string_view name) const {
  auto subject = subjects.find(name);
  if (subject == subjects.end())
    fail("'", program->signature.name, "' has no output named '", name, "'");
  return subject->second;
}

DType Evaluator::typeOf(std::string_view output) const { return find(output).type; }

runtime::Shape Evaluator::shapeOf(std::string_view output) const {
  return machine->tableOf(find(output).table).shape;
}

runtime::HostTensor Evaluator::whole(std::string_view output) {
  std::int32_t tensor = find(output).table;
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
  auto [tensor, type] = find(output);
  const runtime::Shape &shape = machine->tableOf(tensor).shape;
  if (position < 0 || position >= runtime::elementCount(shape))
    fail("'", output, "' has shape ", runtime::describe(shape), ", and no element ", position);
  Point point{};
  std::ranges::copy(runtime::subscriptsOf(position, shape), point.begin());
  Cell cell{};
  machine->evaluate(tensor, point, {&cell, 1});
  return {numberOf(cell, type), cell.bound};
}

void Evaluator::assumeSourcesOf(std::string_view name, std::span<const TensorView> views) {
  std::map<std::int32_t, TensorReader> known;
  if (auto value = std::ranges::find(stored, name, &compiler::StoredValue::name);
      value != stored.end())
    for (std::size_t source : value->sources) {
      const std::string &its = stored[source].name;
      known.try_emplace(find(its).table, views[source], typeOf(its), shapeOf(its), its);
    }
  machine->assume(std::move(known));
}

std::int64_t Evaluator::work() const { return machine->work(); }

} // namespace heddle::reference
