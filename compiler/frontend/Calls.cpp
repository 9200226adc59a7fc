/// Calls of kernels: what their results and arguments stand for, and whether they fit the callee.
/// `inferExtents` solves their sizes, and `lower` inlines them.

#include "compiler/frontend/Builtins.h"
#include "compiler/frontend/Declarations.h"
#include "runtime/plan/Message.h"

#include <algorithm>

namespace heddle::frontend::draft {

using plan::Expr;

void Declarations::declareCall(const syntax::Call &written, Module &module) {
  auto [name, span] = written.callee;
  if (isCallable(name) || module.defs().contains(name))
    source.refuse(span,
                  quote(name) +
                      " is a function, which gives one value and takes its arguments in order");
  if (!module.isKernel(name))
    source.refuse(span, "unknown kernel " + quote(name), suggest(name, module.kernelNames()));
  Call call{&module.callee(written.callee), written.callee};
  const std::vector<plan::Parameter> &parameters = call.parameters();
  std::size_t outputs = std::ranges::count(parameters, true, &plan::Parameter::isOutput);
  if (written.results.size() != outputs)
    source.refuse(span,
                  concat(quote(name), " gives ", countOf(outputs, "result"), ", not ",
                         written.results.size()),
                  written.results.size() < outputs ? "name those that you do not need '_'" : "");
  std::size_t inputs = parameters.size() - outputs;
  call.tensors.assign(inputs, none);
  call.spans.assign(inputs, span);
  auto equation = std::int32_t(kernel.equations.size());
  kernel.equations.push_back({none, span});
  for (const syntax::Name &result : written.results) {
    const plan::Parameter &output = parameters[call.tensors.size()];
    auto known = tensors.find(result.text);
    if (known != tensors.end() && kernel.tensors[known->second].shape.size() != output.shape.size())
      source.refuse(result.span,
                    concat(quote(result.text), " has ",
                           countOf(kernel.tensors[known->second].shape.size(), "dimension"),
                           ", but the result ", quote(output.name), " is ", declarationOf(output)));
    TensorId id = result.text == "_" ? declareUnnamed(result, output)
                                     : declareTarget(result, output.shape.size());
    Tensor &tensor = kernel.tensors[id];
    tensor.equation = equation;
    tensor.isOfCall = !tensor.parameter;
    tensor.type = tensor.parameter ? tensor.type : output.type;
    call.tensors.push_back(id);
    call.spans.push_back(result.span);
  }
  kernel.equations.back().tensor = call.tensors[inputs];
  kernel.equations.back().call = std::move(call);
}

TensorId Declarations::tensorNamedBy(const syntax::Expression &argument,
                                     const plan::Parameter &parameter) const {
  const syntax::Step &step = argument.steps.front();
  auto [name, span] = step.name;
  if (argument.steps.size() > 1 || step.opcode != syntax::Opcode::Name)
    source.refuse(
        argument.start,
        concat("the argument for ", quote(parameter.name), " must be a tensor's bare name"),
        "give the value an equation of its own, and pass its name");
  auto found = tensors.find(name);
  if (found == tensors.end()) {
    auto names = std::views::keys(tensors);
    if (auto bare = bareNames.find(name); bare != bareNames.end())
      source.refuse(span, concat(quote(name), " is a ", bare->second.noun(), ", but ",
                                 quote(parameter.name), " is ", declarationOf(parameter)));
    source.refuse(span, "unknown tensor " + quote(name),
                  suggest(name, {names.begin(), names.end()}));
  }
  if (std::size_t rank = kernel.tensors[found->second].shape.size(); rank != parameter.shape.size())
    source.refuse(span, concat(quote(name), " has ", countOf(rank, "dimension"), ", but ",
                               quote(parameter.name), " is ", declarationOf(parameter)));
  return found->second;
}

void Declarations::bindArguments(const syntax::Call &written, std::size_t equation) {
  // A copy, since scalars add equations.
  Call call = *kernel.equations[equation].call;
  const plan::Signature &callee = call.callee->signature;
  std::size_t inputs = call.tensors.size() - written.results.size(), next = 0;
  std::vector<std::string_view> names(callee.sizes.begin(), callee.sizes.end());
  for (std::size_t i = 0; i < inputs; ++i)
    names.push_back(callee.parameters[i].name);

  bool hasKeywords = false;
  for (const auto &[keyword, value] : written.arguments) {
    Span at = keyword ? keyword->span : value.start;
    if (!keyword && hasKeywords)
      source.refuse(at, "an argument without a name cannot follow one with a name");
    if (!keyword && next == inputs)
      source.refuse(at,
                    concat(quote(callee.name), " takes ", countOf(inputs, "argument"), ", not ",
                           written.arguments.size()),
                    "a size is given by its name, as in 'K = 3'");
    hasKeywords = keyword.has_value();
    std::string name(keyword ? keyword->text : callee.parameters[next++].name);
    if (std::ranges::count(names, name) == 0)
      source.refuse(at, concat(quote(callee.name), " has no input or size named ", quote(name)),
                    suggest(name, names));
    const plan::Parameter *parameter = callee.find(name);
    // A size may have a tensor's name, which is then meant unless that is given already.
    std::size_t position = parameter ? parameter - callee.parameters.data() : inputs;
    if ((position >= inputs || call.tensors[position] != none) &&
        std::ranges::count(callee.sizes, name) > 0 && !call.sizes.contains(name)) {
      declareSizes(value);
      call.sizes[name] = evaluateSize(value);
      continue;
    }
    if (position >= inputs || call.tensors[position] != none)
      source.refuse(at, quote(name) + " is given twice");
    call.spans[position] = value.start;
    call.tensors[position] = parameter->isScalar() ? declareUnnamed({name, value.start}, *parameter)
                                                   : tensorNamedBy(value, *parameter);
    if (parameter->isScalar())
      declareEquation(call.tensors[position], value.start, {{}, &value});
  }
  for (std::size_t i = 0; i < inputs; ++i)
    if (const plan::Parameter &parameter = callee.parameters[i];
        call.tensors[i] == none && !parameter.defaultValue)
      source.refuse(call.name.span, concat(quote(callee.name), " needs an argument for '",
                                           parameter.name, ": ", declarationOf(parameter), "'"));
  kernel.equations[equation].call = std::move(call);
}

static void checkTensor(Kernel &kernel, const Call &call, std::size_t position) {
  const plan::Parameter &parameter = call.parameters()[position];
  const Tensor &tensor = kernel.tensors[call.tensors[position]];
  Span at = call.spans[position];
  DType type = tensor.parameter ? tensor.type : unpacked(tensor.type);
  bool isSparse = tensor.parameter && kernel.signature.parameters[*tensor.parameter].isSparse;
  std::string name = quote(tensor.name.text);
  std::string wanted = concat(quote(parameter.name), " of ", quote(call.name.text), " is ",
                              declarationOf(parameter));
  if (parameter.isOutput ? isFloat(parameter.type) && !isFloat(type)
                         : type != parameter.type || isSparse != parameter.isSparse)
    kernel.source.refuse(
        at, concat(name, " is ", nameOf(type), isSparse ? " sparse" : "", ", but ", wanted),
        isPacked(parameter.type) || isSparse || parameter.isSparse
            ? ""
            : concat("cast it in an equation of its own, with '",
                     nameOf(parameter.isOutput ? type : parameter.type), "(...)'"));
  for (std::size_t d = 0; d < parameter.shape.size(); ++d) {
    Expr extent = parameter.shape[d].substitute(call.sizes);
    // As in an equation, two names are never the same size.
    bool isName = parameter.shape[d].variables() == std::set{parameter.shape[d].str()};
    kernel.require(isName || tensor.isOfCall ? Expr(extent == tensor.shape[d])
                                             : equal(extent, tensor.shape[d]),
                   at,
                   concat("dimension ", d, " of ", name, " is ", tensor.shape[d], ", but must be ",
                          extent, ", since ", wanted));
  }
}

/// The value of an integer scalar, if the sizes and scalars of the caller's own call give it.
static std::optional<Expr> valueOfScalar(const Kernel &kernel, const Call &call,
                                         std::size_t position) {
  const plan::Parameter &parameter = call.parameters()[position];
  if (call.tensors[position] == none)
    return std::get<std::int64_t>(*parameter.defaultValue);
  const Term &term =
      kernel.terms[kernel.equations[kernel.tensors[call.tensors[position]].equation].value];
  if (term.form == Form::Literal)
    return std::get<std::int64_t>(convertLiteral(term.literal, parameter.type));
  std::optional<Expr> value = term.size;
  if (term.form == Form::Scalar)
    value = Expr::variable(kernel.signature.parameters[term.subject].name);
  auto [lowest, highest] = integerRange(parameter.type);
  if (value && term.type.element != parameter.type)
    value = parameter.type == DType::boolean ? isFalse(equal(*value, 0))
            : parameter.type == DType::i64   ? *value
                                             : min(max(*value, lowest), highest);
  return value;
}

static void takeOnRequirements(Kernel &kernel, const Call &call) {
  std::map<std::string, Expr> values = call.sizes;
  for (std::size_t i = 0; i < call.tensors.size(); ++i)
    if (const plan::Parameter &parameter = call.parameters()[i];
        parameter.isScalar() && !isFloat(parameter.type))
      if (std::optional<Expr> value = valueOfScalar(kernel, call, i))
        values[parameter.name] = *value;
  std::string note = noteAt(call.name.span, "in this call of " + quote(call.name.text));
  for (const auto &[condition, message] : call.callee->signature.requirements) {
    for (const std::string &name : condition.variables())
      if (!values.contains(name))
        kernel.source.refuse(
            call.spans[call.callee->signature.find(name) - call.parameters().data()],
            concat(
                quote(name), " keeps a read of ", quote(call.name.text),
                " in range, so it must be a scalar of this kernel, or made of sizes and numbers"));
    Expr holds = condition.substitute(values);
    if (holds == 0)
      throw Error(message + note);
    if (holds != 1 && kernel.required.insert(holds).second)
      kernel.signature.requirements.push_back({holds, message + note});
  }
}

void checkCalls(Kernel &kernel, std::size_t &expansionLeft) {
  std::size_t equations = std::ranges::count_if(kernel.equations, [&](const Equation &equation) {
    return !equation.call && !kernel.tensors[equation.tensor].isOfCall;
  });
  for (const Equation &equation : kernel.equations) {
    if (!equation.call)
      continue;
    const Call &call = *equation.call;
    for (const frontend::Stage &stage : call.callee->stages)
      equations += stage.equations.size();
    if (equations > limits::equations)
      kernel.source.refuse(
          call.name.span,
          concat("too many equations once calls are inlined; the limit is ", limits::equations));
    if (call.callee->nodes.size() > expansionLeft)
      kernel.source.refuse(call.name.span,
                           concat("the file is too large once calls are inlined; the limit is ",
                                  limits::expandedFile, " names, numbers and operations"));
    expansionLeft -= call.callee->nodes.size();
    for (std::size_t i = 0; i < call.tensors.size(); ++i)
      if (!call.parameters()[i].isScalar())
        checkTensor(kernel, call, i);
    takeOnRequirements(kernel, call);
  }
}

} // namespace heddle::frontend::draft
