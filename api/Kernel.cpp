#include "heddle/heddle.h"

#include "api/Explanation.h"
#include "api/jit/Enqueue.h"
#include "api/jit/Search.h"
#include "compiler/frontend/Frontend.h"
#include "compiler/gradient/Gradient.h"
#include "runtime/plan/Message.h"

namespace heddle {
namespace {

/// What the arguments say of a call, for work that launches nothing.
plan::Bindings exampleOf(const Kernel::State &kernel, Arguments arguments) {
  return api::Binding(kernel.layout, arguments, {}).call.finishPartly();
}

std::vector<Dims> outputShapesFor(const plan::Signature &signature, const plan::Bindings &values) {
  std::vector<Dims> shapes;
  for (const plan::Parameter &parameter : signature.parameters) {
    if (!parameter.isOutput)
      continue;
    runtime::Shape shape;
    for (const plan::Expr &dimension : parameter.shape) {
      plan::Expr extent = dimension.substitute(values);
      if (!extent.constant())
        fail("the shape of '", parameter.name, "' depends on the size ",
             *extent.variables().begin(), ", which no argument gives");
      shape.push_back(*extent.constant());
    }
    shapes.emplace_back(shape);
  }
  return shapes;
}

void refuseSlowCopies(Kernel::State &kernel, api::Variant &variant, const api::Binding &binding,
                      const api::Aliasing &aliasing) {
  if (aliasing.copyBytes() <= variant.cheapCopyBytes || !kernel.builder.options.requireFast)
    return;
  api::Explanation checked(kernel.builder, binding.call.bindings(), aliasing.inPlace(), &aliasing);
  variant.cheapCopyBytes = aliasing.copyBytes();
}

/// Returns 0, or the size of a workspace that it lacks and may not allocate.
std::size_t call(Kernel::State &kernel, Arguments inputs, Arguments outputs, Stream stream,
                 Workspace workspace, bool mayAllocate) {
  api::Binding binding(kernel.layout, inputs, outputs);
  binding.requireTensors(/*outputsToo=*/true);
  binding.call.finish();
  api::Aliasing aliasing(binding);
  api::ContextState &context = kernel.contextFor(binding, stream);
  context.checkMemory(binding, aliasing);
  api::Selection selection = kernel.select(context, binding.call, aliasing);
  refuseSlowCopies(kernel, selection.variant, binding, aliasing);
  std::size_t needed = aliasing.workspaceBytes(selection.choice.workspaceBytes);
  if (!mayAllocate && needed > (workspace.data ? workspace.bytes : 0) && !binding.isOnHost())
    return needed;
  api::enqueue(context, selection, binding, aliasing, stream, workspace);
  return 0;
}

} // namespace

struct Plan::State {
  std::shared_ptr<Kernel::State> kernel;
  api::ContextState &context;
  api::Variant &variant;
  /// With every size fixed.
  runtime::CallLayout layout;
  std::vector<Dims> outputShapes;
  std::size_t workspaceBytes;
};

const char *version() { return HEDDLE_VERSION; }

bool hasGpu() { return runtime::hasGpu(); }

Kernel Kernel::fromFile(const std::string &path, const Options &options) {
  return Kernel(std::make_shared<State>(api::readProgram(path, options.kernel), options));
}

Kernel Kernel::fromSource(std::string_view source, const Options &options) {
  return Kernel(
      std::make_shared<State>(frontend::parseProgram(source, "<source>", options.kernel), options));
}

const std::string &Kernel::name() const { return state->layout.signature().name; }

std::vector<Parameter> Kernel::parameters() const {
  std::vector<Parameter> parameters;
  for (const plan::Parameter &each : state->layout.signature().parameters) {
    parameters.push_back(
        {each.name, each.type, {}, each.isOutput, each.isSparse, each.defaultValue});
    for (const plan::Expr &dimension : each.shape)
      parameters.back().shape.push_back(dimension.str());
  }
  return parameters;
}

void Kernel::operator()(Arguments inputs, Arguments outputs, Stream stream,
                        Workspace workspace) const {
  call(*state, inputs, outputs, stream, workspace, /*mayAllocate=*/true);
}

std::size_t Kernel::tryCall(Arguments inputs, Arguments outputs, Stream stream,
                            Workspace workspace) const {
  return call(*state, inputs, outputs, stream, workspace, /*mayAllocate=*/false);
}

Plan Kernel::prepare(Arguments inputs, Arguments outputs, Stream stream) const {
  api::Binding binding(state->layout, inputs, outputs);
  binding.call.finish();
  api::Aliasing aliasing(binding);
  api::ContextState &context = state->contextFor(binding, stream);
  auto [variant, choice] = state->select(context, binding.call, aliasing);
  refuseSlowCopies(*state, variant, binding, aliasing);

  const plan::Signature &signature = state->layout.signature();
  plan::Bindings values = binding.call.bindings(), fixed = state->builder.fixed;
  for (const std::string &size : signature.sizes)
    fixed[size] = values.at(size);
  return Plan(std::make_shared<Plan::State>(Plan::State{
      state, context, variant, runtime::CallLayout(signature, fixed),
      outputShapesFor(signature, values), aliasing.workspaceBytes(choice.workspaceBytes)}));
}

TuneResult Kernel::tune(Arguments inputs, Arguments outputs, const TuneOptions &options) const {
  api::Binding binding(state->layout, inputs, outputs);
  tuner::TuneResult result = api::search(*state, binding, options);
  return {result.best.configuration, result.best.seconds, result.best.defaultSeconds,
          result.best.candidatesTried, result.failed};
}

std::vector<Dims> Kernel::outputShapes(Arguments arguments) const {
  return outputShapesFor(state->layout.signature(), exampleOf(*state, arguments));
}

std::string Kernel::explain(Arguments arguments) const {
  api::Binding binding(state->layout, arguments, {});
  plan::Bindings example = binding.call.finishPartly();
  api::Aliasing aliasing(binding);
  return api::Explanation(state->builder, example, aliasing.inPlace(), &aliasing).json().str();
}

std::vector<std::string> Kernel::configurations(Arguments arguments) const {
  const api::KernelBuilder &builder = state->builder;
  api::Binding binding(state->layout, arguments, {});
  plan::Bindings example = binding.call.finishPartly();
  return builder.configurations(api::Platform::assumed(builder.options), example,
                                api::Aliasing(binding).inPlace());
}

Statistics Kernel::statistics() const {
  return {state->builder.compiles, state->builder.cacheHits, state->variantCount};
}

Gradient Kernel::gradient(const std::vector<std::string> &wrt, bool reuse) const {
  gradient::Derived derived = gradient::derive(state->builder.program, wrt, reuse);
  auto kernelOf = [&](frontend::Program &program) {
    Options options = state->builder.options;
    options.kernel = program.signature.name;
    options.configuration.clear();
    if (!program.signature.find(options.persist))
      options.persist.clear();
    return Kernel(std::make_shared<State>(std::move(program), options));
  };
  return {kernelOf(derived.forward),
          kernelOf(derived.backward),
          derived.wrt,
          derived.saved,
          derived.reusable,
          derived.source};
}

const std::vector<Dims> &Plan::outputShapes() const { return state->outputShapes; }

std::size_t Plan::workspaceBytes() const { return state->workspaceBytes; }

void Plan::launch(Arguments inputs, Arguments outputs, Stream stream, Workspace workspace) const {
  api::Binding binding(state->layout, inputs, outputs);
  binding.requireTensors(/*outputsToo=*/true);
  binding.call.finish();
  api::Aliasing aliasing(binding);
  state->context.checkMemory(binding, aliasing);
  const runtime::LoadedKernel &code = state->variant.code;
  std::optional<runtime::Choice> choice = code.choose(binding.call);
  if (!choice)
    fail("the plan was prepared for tensors that lie otherwise: ", code.whyNot(binding.call));
  aliasing.copyAllBut(code.plan().variants[choice->variant].inPlace);
  if (std::size_t needed = aliasing.workspaceBytes(choice->workspaceBytes);
      needed && !workspace.data)
    fail("a plan never allocates, and this call needs a workspace of ", needed, " bytes");
  api::enqueue(state->context, {state->variant, *choice}, binding, aliasing, stream, workspace);
}

} // namespace heddle
