#include "api/commands/Verification.h"

#include "compiler/Compiler.h"
#include "runtime/launch/LoneLaunches.h"
#include "runtime/plan/Message.h"

namespace heddle::commands {
namespace {

using api::Json;
using compiler::StoredValue;

/// A stored value in one call, with a copy of its bytes while later launches' checks need it.
struct Copy {
  Copy(const StoredValue &value, const plan::Bindings &bindings)
      : view(nullptr, value.type, reference::evaluateAll(value.shape, bindings),
             reference::evaluateAll(value.strides, bindings)),
        size(runtime::Storage(value.type).byteRange(view.shape, view.strides).second),
        offset(value.offset.value_or(0).evaluate(bindings)) {}

  TensorView view;
  std::int64_t size, offset;
  std::vector<std::byte> bytes;
  /// The last value that is computed from it.
  std::size_t lastUser = 0;
};

/// A few seconds' work in all, but enough for each value however many there are.
reference::Sampling samplingAmong(std::size_t values) {
  std::int64_t whole = reference::Sampling().work;
  return {.work = std::max(2 * whole / static_cast<std::int64_t>(values + 1), whole / 32)};
}

std::size_t positionOf(const Case &bound, const std::string &output) {
  return findTensor(bound.program.signature, output, /*isOutput=*/true);
}

} // namespace

reference::Evaluator evaluatorFor(const Case &bound, std::vector<StoredValue> stored) {
  std::vector<reference::Input> inputs;
  for (const plan::Parameter &parameter : bound.program.signature.parameters) {
    if (parameter.isScalar())
      inputs.emplace_back(bound.call.scalarOf(inputs.size()));
    else if (!parameter.isOutput)
      inputs.emplace_back(bound.inputs[inputs.size()]->view());
  }
  return {bound.program,
          bound.call.bindings(),
          inputs,
          {.fastAccum = bound.job.options.fastAccum, .stored = std::move(stored)}};
}

Verification::Verification(const Case &bound, DeviceCase *onDevice) : bound(bound) {
  if (onDevice) {
    api::Binding binding(onDevice->kernel->layout, onDevice->arguments, {});
    binding.call.finish();
    api::Platform platform = api::Platform::on(onDevice->device, bound.job.options);
    std::vector<StoredValue> stored =
        compiler::PlannedProgram(
            onDevice->kernel->builder.requestFor(platform, binding.call.bindings(), bound.inPlace))
            .storedValues();
    if (reference::hasSources(stored))
      runLaunchByLaunch(*onDevice, platform, binding.call, stored);
    else
      onDevice->run();
  }
  reference::Evaluator evaluator = evaluatorFor(bound);
  for (const plan::Parameter &parameter : bound.program.signature.parameters) {
    const std::string &name = parameter.name;
    if (!parameter.isOutput ||
        std::ranges::any_of(checks, [&](const Check &each) { return each.verdict.output == name; }))
      continue;
    runtime::HostTensor result =
        onDevice ? onDevice->readOutput(positionOf(bound, name)) : evaluator.whole(name);
    add(reference::verify(evaluator, name, result.view()));
  }
}

void Verification::runLaunchByLaunch(DeviceCase &onDevice, const api::Platform &platform,
                                     const runtime::Call &call,
                                     const std::vector<StoredValue> &stored) {
  const runtime::Device &device = onDevice.device;
  runtime::Device::Scope scope(device);
  plan::Bindings bindings = call.bindings();
  tuner::Binary binary = onDevice.kernel->builder.obtain(platform, bindings, bound.inPlace);
  runtime::LoadedKernel kernel(device, runtime::withLoneLaunches(binary.plan), binary.image,
                               {.smLimit = bound.job.options.maxSms});
  std::optional<runtime::Choice> choice = kernel.choose(call);
  if (!choice)
    fail(kernel.whyNot(call));
  runtime::DeviceBuffer workspace(device, choice->workspaceBytes);

  // Launches overlap in a call, and a fault in that would not show when they run one at a time.
  workspace.fill(poison);
  kernel.launch(call, *choice, workspace.address());
  std::map<std::string, runtime::HostTensor> wholeRun;
  std::vector<Copy> copies;
  for (const StoredValue &value : stored) {
    if (!value.offset && value.isRepeatable)
      wholeRun[value.name] = onDevice.readOutput(positionOf(bound, value.name));
    for (std::size_t source : value.sources)
      copies[source].lastUser = copies.size();
    copies.emplace_back(value, bindings);
  }
  onDevice.poisonOutputs();

  reference::Evaluator evaluator = evaluatorFor(bound, stored);
  std::vector<TensorView> views;
  for (std::size_t launch = 0; launch < runtime::launchCountOf(kernel); ++launch) {
    for (std::size_t i = checks.size(); i < stored.size(); ++i)
      if (stored[i].offset && stored[i].firstLaunch == launch && copies[i].size > 0)
        runtime::check(device.driver(),
                       device.driver().cuMemsetD8Async(workspace.address() + copies[i].offset,
                                                       poison, copies[i].size, nullptr),
                       "poisoning a temporary");
    runtime::launchAlone(kernel, launch, call, *choice, workspace.address());
    device.synchronize();

    for (std::size_t i = checks.size(); i < stored.size() && stored[i].lastLaunch == launch; ++i) {
      const StoredValue &value = stored[i];
      Copy &copy = copies[i];
      copy.bytes.resize(copy.size);
      copy.view.data = copy.bytes.data();
      const runtime::DeviceBuffer &home =
          value.offset ? workspace : onDevice.bufferOf(positionOf(bound, value.name));
      home.read(copy.bytes, copy.offset);
      views.push_back(copy.view);
      evaluator.assumeSourcesOf(value.name, views);
      Check &check =
          add(reference::verify(evaluator, value.name, copy.view, samplingAmong(stored.size())),
              value.sources);
      if (value.offset)
        check.launch = launch + 1;
      for (std::size_t source : value.sources)
        if (copies[source].lastUser == i)
          copies[source].bytes = std::vector<std::byte>();
    }
  }
  for (Check &check : checks)
    if (auto first = wholeRun.find(check.verdict.output);
        first != wholeRun.end() && check.outcome != Outcome::Wrong &&
        first->second != onDevice.readOutput(positionOf(bound, first->first))) {
      check.outcome = Outcome::Wrong;
      check.cause = concat("'", first->first, "' differs between a whole call and its launches ",
                           "made one at a time");
    }
}

Verification::Check &Verification::add(reference::Verdict verdict,
                                       std::span<const std::size_t> sources) {
  Check check{std::move(verdict)};
  const std::string &name = check.verdict.output;
  if (!check.verdict.isCorrect()) {
    check.outcome = Outcome::Wrong;
    check.cause = concat("'", name, "' differs from the reference by more than its bound");
  } else if (!check.verdict.isConclusive) {
    check.outcome = Outcome::NotVerified;
    check.cause = concat("'", name, "' is not verified: with these inputs, rounding alone could ",
                         "give almost any value at most of its points");
  }
  // The earliest fault is the one to name.
  for (std::size_t source : sources)
    if (checks[source].outcome != Outcome::Verified && checks[source].outcome >= check.outcome) {
      check.outcome = checks[source].outcome;
      check.cause = checks[source].cause;
    }
  return checks.emplace_back(std::move(check));
}

std::string Verification::describe() const {
  constexpr std::string_view labels[] = {"verified: ", "not verified: ", "WRONG: "};
  std::string text;
  for (const Check &check : checks) {
    const reference::Verdict &verdict = check.verdict;
    bool isSound = verdict.isCorrect() && verdict.isConclusive;
    if (check.launch)
      text += concat("  launch ", *check.launch, ": ", verdict.describe(), "\n");
    else
      text += concat(labels[static_cast<int>(check.outcome)], verdict.describe(),
                     isSound && !check.cause.empty() ? ", but " + check.cause : "", "\n");
  }
  return text;
}

Json::Members Verification::membersOf(const Check &check) {
  constexpr std::string_view names[] = {"verified", "not-verified", "wrong"};
  const reference::Verdict &verdict = check.verdict;
  return {{"verdict", names[static_cast<int>(check.outcome)]},
          {"correct", check.outcome == Outcome::Verified},
          {"checked", verdict.checked},
          {"wrong", verdict.wrong},
          {"unbounded", verdict.unbounded},
          {"where", Json::arrayOf(verdict.where)},
          {"error", verdict.error},
          {"bound", verdict.bound}};
}

Json Verification::jsonOf(const std::string &output) const {
  return Json::object(membersOf(*std::ranges::find_if(
      checks, [&](const Check &each) { return each.verdict.output == output; })));
}

Json Verification::jsonOfTemporaries() const {
  Json::Members temporaries;
  for (const Check &check : checks)
    if (check.launch) {
      Json::Members members = membersOf(check);
      members.emplace_back("launch", static_cast<std::int64_t>(*check.launch));
      temporaries.emplace_back(check.verdict.output, Json::object(members));
    }
  return Json::object(temporaries);
}

std::string Verification::failure() const {
  auto worst = std::ranges::max_element(checks, {}, &Check::outcome);
  return worst == checks.end() ? "" : worst->cause;
}

} // namespace heddle::commands
