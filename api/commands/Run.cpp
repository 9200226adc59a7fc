// heddle run.

#include "api/Explanation.h"
#include "api/commands/Outputs.h"
#include "api/commands/Verification.h"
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

std::string preview(const runtime::HostTensor &tensor) {
  std::string text;
  for (std::int64_t position = 0; position < std::min(tensor.size(), previewLength); ++position)
    std::visit([&](auto value) { text += concat(" ", value); }, tensor.get(position));
  return text + (tensor.size() > previewLength ? " ..." : "");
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
  }
  std::optional<Verification> verification;
  if (settings.verifies)
    verification.emplace(bound, onDevice ? &*onDevice : nullptr);
  else if (onDevice)
    onDevice->run();
  std::optional<reference::Evaluator> evaluator;
  if (!onDevice)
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
    if (verification)
      members.emplace_back("verify", verification->jsonOf(name));
    outputs.emplace_back(name, Json::object(members));
    if (isWritten)
      files.put(name, std::move(tensor));
  }
  files.commit();
  Json::Members members{
      {"kernel", signature.name},
      {"device", device},
      {"sizes", Json::objectOf(api::sizesAmong(bound.call.bindings(), signature))},
      {"outputs", Json::object(outputs)}};
  if (verification) {
    report.text += verification->describe();
    report.failure = verification->failure();
    members.emplace_back("temporaries", verification->jsonOfTemporaries());
  }
  report.json = Json::object(members).str();
  return report;
}

} // namespace heddle::commands
