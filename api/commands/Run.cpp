// heddle run.

#include "api/Explanation.h"
#include "api/commands/Case.h"
#include "api/commands/Outputs.h"
#include "compiler/reference/Verify.h"
#include "runtime/plan/Message.h"
#include "runtime/tensor/TensorFile.h"

namespace heddle::commands {
namespace {

using api::Json;

/// How many values of an output to show when it goes to no file.
constexpr std::int64_t previewLength = 8;

runtime::TensorOutputs claimOutputs(const Case &bound, const RunSettings &settings) {
  runtime::TensorOutputs files(outputsSparing(bound.job.options.cache, bound.job.file));
  for (const auto &[name, location] : settings.outputs) {
    findTensor(bound.program.signature, name, /*isOutput=*/true);
    files.claim(name, location);
  }
  return files;
}

reference::Evaluator evaluatorFor(const Case &bound) {
  std::vector<reference::Input> inputs;
  for (const plan::Parameter &parameter : bound.program.signature.parameters) {
    if (parameter.isScalar())
      inputs.emplace_back(bound.call.scalarOf(inputs.size()));
    else if (!parameter.isOutput)
      inputs.emplace_back(bound.inputs[inputs.size()]->view());
  }
  return {bound.program, bound.call.bindings(), inputs, {bound.job.options.fastAccum}};
}

std::string preview(const runtime::HostTensor &tensor) {
  std::string text;
  for (std::int64_t position = 0; position < std::min(tensor.size(), previewLength); ++position)
    std::visit([&](auto value) { text += concat(" ", value); }, tensor.get(position));
  return text + (tensor.size() > previewLength ? " ..." : "");
}

Json jsonOf(const reference::Verdict &verdict) {
  return Json::object({{"correct", verdict.isCorrect()},
                       {"checked", verdict.checked},
                       {"wrong", verdict.wrong},
                       {"unbounded", verdict.unbounded},
                       {"where", Json::arrayOf(verdict.where)},
                       {"error", verdict.error},
                       {"bound", verdict.bound}});
}

} // namespace

Report run(const Job &job, const RunSettings &settings) {
  Case bound(job);
  const plan::Signature &signature = bound.program.signature;
  runtime::TensorOutputs files = claimOutputs(bound, settings);
  bound.complete();

  std::string device = !settings.device.empty() ? settings.device : hasGpu() ? "gpu" : "emulator";
  std::optional<DeviceCase> onDevice;
  if (device != "reference") {
    onDevice.emplace(bound, device == "gpu" ? Device::gpu : Device::emulator);
    if (settings.device.empty())
      job.note(device == "gpu" ? concat("running on the GPU (", onDevice->device.facts().name, ")")
                               : "there is no GPU, so running on the emulator");
    Kernel kernel(onDevice->kernel);
    kernel(onDevice->arguments, {});
  }
  std::optional<reference::Evaluator> evaluator;
  if (!onDevice || settings.verifies)
    evaluator = evaluatorFor(bound);

  Report report;
  Json::Members outputs;
  for (std::size_t index = 0; index < signature.parameters.size(); ++index) {
    if (!signature.parameters[index].isOutput)
      continue;
    const std::string &name = signature.parameters[index].name;
    runtime::HostTensor tensor = onDevice ? onDevice->readOutput(index) : evaluator->whole(name);
    auto file = settings.outputs.find(name);
    bool isWritten = file != settings.outputs.end();
    if (!isWritten)
      report.text += concat(name, ": ", nameOf(tensor.type()), runtime::describe(tensor.shape()),
                            " =", preview(tensor), "\n");
    Json::Members members{{"type", nameOf(tensor.type())},
                          {"shape", Json::arrayOf(tensor.shape())},
                          {"file", isWritten ? Json(file->second) : Json()}};

    if (settings.verifies) {
      reference::Verdict verdict = reference::verify(*evaluator, name, tensor.view());
      report.text +=
          concat(verdict.isCorrect() ? "verified: " : "WRONG: ", verdict.describe(), "\n");
      members.emplace_back("verify", jsonOf(verdict));
      if (!verdict.isCorrect())
        report.failure = concat("'", name, "' differs from the reference by more than its bound");
    }
    outputs.emplace_back(name, Json::object(members));
    if (isWritten)
      files.put(name, std::move(tensor));
  }
  files.commit();
  report.json =
      Json::object({{"kernel", signature.name},
                    {"device", device},
                    {"sizes", Json::objectOf(api::sizesAmong(bound.call.bindings(), signature))},
                    {"outputs", Json::object(outputs)}})
          .str();
  return report;
}

} // namespace heddle::commands
