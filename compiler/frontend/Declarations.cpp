#include "compiler/frontend/Declarations.h"

#include "compiler/frontend/Builtins.h"
#include "runtime/plan/Message.h"

#include <algorithm>

namespace heddle::frontend::draft {

using plan::Expr;
using syntax::Opcode;

Declarations::Declarations(Kernel &kernel, const syntax::Kernel &written, Module &module)
    : kernel(kernel), source(kernel.source) {
  kernel.signature.name = written.name.text;
  declareParameters(written);
  std::map<std::size_t, const syntax::Call *> calls;
  for (const auto &[tensor, indices, value, call] : written.equations) {
    auto isFunction = [&](std::string_view name) {
      return isCallable(name) || module.defs().contains(name);
    };
    if (call && (value.steps.empty() || module.isKernel(call->callee.text) ||
                 (!isFunction(call->callee.text) &&
                  !suggest(call->callee.text, module.kernelNames()).empty()))) {
      calls[kernel.equations.size()] = &*call;
      declareCall(*call, module);
    } else {
      declareEquation(declareTarget(tensor, indices.size()), tensor.span, {indices, &value});
    }
  }
  refuseMissingEquations();
  declareSizesOfBounds(written);
  for (auto [equation, call] : calls)
    bindArguments(*call, equation);
}

void Declarations::declareParameters(const syntax::Kernel &written) {
  auto &parameters = kernel.signature.parameters;
  for (const syntax::Parameter &parameter : written.parameters) {
    auto [name, span] = parameter.name;
    if (tensors.contains(name) || bareNames.contains(name))
      source.refuse(span, "there are two parameters named " + quote(name),
                    parameter.isOutput ? "name the output apart; a call may pass one buffer as both"
                                       : "");
    auto position = std::int32_t(parameters.size());
    parameters.push_back({std::string(name), parameter.type,
                          std::vector<Expr>(parameter.shape.size()), parameter.isOutput,
                          parameter.isSparse, parameter.defaultValue});
    if (parameters.back().isScalar())
      bareNames.emplace(name, Bare{Form::Scalar, position});
    else
      declareTensor({parameter.name, parameter.type, parameters.back().shape, position});
  }

  for (Tensor &tensor : kernel.tensors) {
    const auto &shape = written.parameters[*tensor.parameter].shape;
    for (std::size_t d = 0; d < shape.size(); ++d) {
      declareSizes(shape[d]);
      tensor.shape[d] = evaluateSize(shape[d]);
      kernel.requireValidSize(tensor.shape[d], shape[d].start);
    }
    parameters[*tensor.parameter].shape = tensor.shape;
  }
}

TensorId Declarations::declareTensor(Tensor tensor) {
  auto id = TensorId(kernel.tensors.size());
  tensors.emplace(tensor.name.text, id);
  if (tensor.shape.empty())
    bareNames.emplace(tensor.name.text, Bare{Form::Read, id});
  kernel.tensors.push_back(std::move(tensor));
  return id;
}

TensorId Declarations::declareUnnamed(const syntax::Name &place, const plan::Parameter &parameter) {
  kernel.tensors.push_back({.name = {parameter.name, place.span},
                            .type = parameter.type,
                            .shape = std::vector<Expr>(parameter.shape.size()),
                            .isOfCall = true});
  return TensorId(kernel.tensors.size() - 1);
}

TensorId Declarations::declareTarget(const syntax::Name &target, std::size_t rank) {
  auto [name, span] = target;
  auto bare = bareNames.find(name);
  if (bare != bareNames.end() && bare->second.form == Form::Size && rank == 0)
    source.refuse(span, quote(name) + " is a size, and cannot be assigned");

  auto known = tensors.find(name);
  TensorId id = known != tensors.end()
                    ? known->second
                    : declareTensor({target, DType::boolean, std::vector<Expr>(rank)});
  Tensor &tensor = kernel.tensors[id];
  if ((bare != bareNames.end() && bare->second.form == Form::Scalar) ||
      (tensor.parameter && !kernel.signature.parameters[*tensor.parameter].isOutput))
    source.refuse(span, quote(name) + " is an input, and cannot be assigned",
                  "give the result a name of its own");
  if (tensor.equation != none)
    source.refuse(span,
                  concat(quote(name), " already has an equation, on line ",
                         kernel.equations[tensor.equation].span.position.line),
                  "a tensor has exactly one; choose between cases with 'if' or '?\?'");
  if (rank != tensor.shape.size())
    source.refuse(span, concat(quote(name), " has ", countOf(tensor.shape.size(), "dimension"),
                               ", but its left side has ", rank));
  return id;
}

void Declarations::declareEquation(TensorId tensor, Span at, RightSide side) {
  rightSides[kernel.equations.size()] = side;
  kernel.tensors[tensor].equation = std::int32_t(kernel.equations.size());
  kernel.equations.push_back({tensor, at});
}

void Declarations::refuseMissingEquations() const {
  for (const Tensor &output : kernel.tensors) {
    if (output.equation != none || !kernel.signature.parameters[*output.parameter].isOutput)
      continue;
    std::string hint;
    for (const Tensor &other : kernel.tensors)
      if (!other.parameter && !suggest(output.name.text, {other.name.text}).empty())
        hint = concat("is ", quote(other.name.text), " on line ", other.name.span.position.line,
                      " meant to be it?");
    source.refuse(output.name.span, "the output " + quote(output.name.text) + " has no equation",
                  hint);
  }
}

/// A name that only an `i < size` holds is a size for the caller to give, unless it is an index.
void Declarations::declareSizesOfBounds(const syntax::Kernel &written) {
  std::set<std::string_view> indices;
  std::vector<const syntax::Expression *> bounds;
  auto collect = [&](const std::vector<syntax::Binder> &binders) {
    for (const syntax::Binder &binder : binders) {
      indices.insert(binder.name.text);
      if (binder.extent)
        bounds.push_back(&*binder.extent);
    }
  };
  for (const syntax::Equation &equation : written.equations) {
    collect(equation.indices);
    for (const auto &binders : equation.value.binders)
      collect(binders);
  }
  for (const syntax::Expression *bound : bounds)
    declareSizes(*bound, indices);
}

void Declarations::declareSizes(const syntax::Expression &size,
                                const std::set<std::string_view> &except) {
  for (const syntax::Step &step : size.steps) {
    auto [name, span] = step.name;
    if (step.opcode == Opcode::Name && !except.contains(name) &&
        bareNames.emplace(name, Bare{Form::Size}).second) {
      kernel.signature.sizes.emplace_back(name);
      kernel.requireValidSize(Expr::variable(std::string(name)), span);
    }
  }
}

Expr Declarations::sizeNamed(const syntax::Name &name, bool isInDef) const {
  if (isInDef)
    source.refuse(name.span, "within a def an extent must be a number");
  auto found = bareNames.find(name.text);
  if (found == bareNames.end() || found->second.form != Form::Size)
    source.refuse(name.span,
                  concat(quote(name.text), " is ",
                         found == bareNames.end() ? "an index" : "a scalar", ", not a size"),
                  concat("a reduction can stop at it with 'sum[k where k < ", name.text, "]'"));
  return Expr::variable(std::string(name.text));
}

Expr Declarations::evaluateSize(const syntax::Expression &size, bool isInDef) const {
  using enum Function;
  std::vector<Expr> stack;
  auto apply = [&](Function function) {
    Expr b = stack.back();
    if (function != Neg)
      stack.pop_back();
    Expr &a = stack.back();
    try {
      a = function == Neg        ? -b
          : function == Add      ? a + b
          : function == Sub      ? a - b
          : function == Mul      ? a * b
          : function == FloorDiv ? floorDiv(a, b)
                                 : mod(a, b);
      return isManageable(a);
    } catch (const Error &) {
      return false;
    }
  };

  for (const syntax::Step &step : size.steps) {
    Function function = step.function;
    bool isAllowed = function == Add || function == Sub || function == Mul ||
                     function == FloorDiv || function == Mod || function == Neg;
    const Wide *integer = std::get_if<Wide>(&step.value);
    if (step.opcode == Opcode::Name)
      stack.push_back(sizeNamed(step.name, isInDef));
    else if (step.opcode == Opcode::Number && integer && holdsExactly(DType::i64, *integer))
      stack.push_back(plan::wideConstant(*integer));
    else if (step.opcode == Opcode::Number && integer)
      source.refuse(step.name.span, "this size is too large; the limit is 2^31 - 1");
    else if (step.opcode != Opcode::Operator || !isAllowed)
      source.refuse(step.name.span, quote(step.name.text) + " cannot be part of a size",
                    function == Div ? "divide integers with '//'"
                                    : "a size is made of size names, integers and + - * // %");
    else if (!apply(function))
      source.refuse(step.name.span, "this size is too large or too deeply nested to work with");
  }
  return stack.back();
}

} // namespace heddle::frontend::draft
