#include "tuner/worker/Stage.h"

#include "runtime/plan/Message.h"

namespace heddle::tuner {
namespace {

constexpr std::int64_t guardBytes = 4096, keptAlignment = 256;
/// Past this, tensors are so small that their traffic does not show.
constexpr std::int64_t setLimit = 128;
/// Also around the inputs, where it is a NaN for a read that strays.
constexpr std::uint8_t filler = 0xff;

std::int64_t roundUp(std::int64_t bytes) {
  return (bytes + keptAlignment - 1) / keptAlignment * keptAlignment;
}

} // namespace

Stage::Stage(const runtime::Device &device, Workload workload, std::span<const std::byte> inputs)
    : device(device), workload(std::move(workload)), inputs(inputs), workspace(device, guardBytes) {
  std::int64_t touched = 1, spanned = 1;
  for (const Placement &tensor : this->workload.tensors) {
    touched +=
        std::min(tensor.bytes, runtime::elementCount(tensor.shape) * storageBits(tensor.type) / 8);
    spanned += tensor.bytes;
  }
  if (!device.driver().isEmulator) {
    runtime::Device::Scope scope(device);
    std::size_t free = 0, total = 0;
    runtime::check(device.driver(), device.driver().cuMemGetInfo(&free, &total),
                   "asking for memory");
    std::int64_t wanted = (std::int64_t{2} * device.facts().l2Bytes + touched - 1) / touched;
    setCount =
        std::clamp<std::int64_t>(std::min<std::int64_t>(wanted, free / 2 / spanned), 1, setLimit);
  }
  for (const Placement &tensor : this->workload.tensors) {
    auto lead =
        static_cast<std::int64_t>(guardBytes + (tensor.address + tensor.first) % keptAlignment);
    std::int64_t pitch = roundUp(lead + tensor.bytes) + guardBytes;
    slots.push_back({tensor, pitch, lead, runtime::DeviceBuffer(device, pitch * setCount),
                     runtime::DeviceBuffer(device, tensor.isOutput ? pitch : 0)});
  }
  restoreInputs();
}

void Stage::restoreInputs() {
  runtime::Device::Scope scope(device);
  const runtime::Driver &driver = device.driver();
  for (Slot &slot : slots) {
    slot.sets.fill(filler);
    if (slot.placement.isOutput || slot.placement.bytes == 0)
      continue;
    slot.sets.write(inputs.subspan(slot.placement.fileOffset, slot.placement.bytes), slot.lead);
    for (std::size_t set = 1; set < setCount; ++set)
      runtime::check(
          driver,
          driver.cuMemcpyDtoDAsync(slot.spanOf(set), slot.spanOf(0), slot.placement.bytes, nullptr),
          "copying an input");
  }
  device.synchronize();
}

std::pair<runtime::Call, runtime::Choice> Stage::bind(const runtime::LoadedKernel &kernel,
                                                      std::size_t set) const {
  runtime::Call call(kernel.layout());
  for (const auto &[name, value] : workload.values)
    call.setValue(name, value);
  for (const Slot &slot : slots) {
    const Placement &tensor = slot.placement;
    call.setTensor(tensor.parameter, TensorView(slot.spanOf(set) - tensor.first, tensor.type,
                                                tensor.shape, tensor.strides));
  }
  call.finish();
  std::optional<runtime::Choice> choice = kernel.choose(call);
  if (!choice)
    fail(kernel.whyNot(call));
  return {std::move(call), *choice};
}

std::int64_t Stage::workspaceBytesOf(const Sequence &sequence) const {
  std::int64_t bytes = 0;
  for (const auto &kernel : sequence.kernels)
    bytes = std::max(bytes, bind(*kernel, 0).second.workspaceBytes);
  return bytes;
}

bool Stage::reserveWorkspace(const Sequence &sequence) {
  std::size_t needed = workspaceBytesOf(sequence) + guardBytes;
  if (needed <= workspace.size())
    return false;
  workspace = runtime::DeviceBuffer(device, 0);
  workspace = runtime::DeviceBuffer(device, needed);
  return true;
}

void Stage::launch(const Sequence &sequence, std::size_t set, CUstream stream) const {
  for (const auto &kernel : sequence.kernels) {
    auto [call, choice] = bind(*kernel, set);
    kernel->launch(call, choice, workspace.address(), stream);
  }
}

void Stage::runPoisoned(const Sequence &sequence, bool isAdopting) {
  runtime::Device::Scope scope(device);
  const runtime::Driver &driver = device.driver();
  auto poison = [&](CUdeviceptr address, std::uint8_t value, std::size_t bytes) {
    runtime::check(driver, driver.cuMemsetD8Async(address, value, bytes, nullptr), "poisoning");
  };
  for (const Slot &slot : slots)
    if (slot.placement.isOutput)
      poison(slot.sets.address(), isAdopting ? adoptedPoison : checkedPoison(slot.placement.type),
             slot.pitch);
  workspaceUsed = workspaceBytesOf(sequence);
  poison(workspace.address(), filler, workspaceUsed + guardBytes);
  launch(sequence, 0, nullptr);
  device.synchronize();
}

void Stage::adopt(const Sequence &sequence) {
  runPoisoned(sequence, true);
  runtime::Device::Scope scope(device);
  const runtime::Driver &driver = device.driver();
  for (const Slot &slot : slots)
    if (slot.placement.isOutput)
      runtime::check(driver,
                     driver.cuMemcpyDtoDAsync(slot.adopted.address(), slot.sets.address(),
                                              slot.pitch, nullptr),
                     "copying an output");
  if (!comparer)
    comparer.emplace(device);
}

std::vector<Finding> Stage::check(const Sequence &sequence, const std::vector<Probe> &probes) {
  runPoisoned(sequence, false);
  std::vector<Finding> findings;
  for (const Slot &slot : slots) {
    if (!slot.placement.isOutput)
      continue;
    const Probe &probe = probes.at(findings.size());
    std::int64_t width = storageBits(slot.placement.type) / 8;
    auto bitsAt = [&](std::int64_t element) {
      std::uint64_t bits = 0;
      slot.sets.read({reinterpret_cast<std::byte *>(&bits), static_cast<std::size_t>(width)},
                     slot.lead + element * width);
      return bits;
    };
    Finding finding = comparer.value().compare(slot.adopted.address(), slot.sets.address(),
                                               slot.pitch / width, slot.placement.type, probe);
    finding.gaps = slot.pitch / width - runtime::elementCount(slot.placement.shape);
    for (std::int64_t &suspect : finding.suspects)
      finding.suspectBits.push_back(bitsAt(suspect -= slot.lead / width));
    for (std::int64_t sample : probe.samples)
      finding.sampleBits.push_back(bitsAt(sample));
    findings.push_back(std::move(finding));
  }
  return findings;
}

bool Stage::isWorkspaceGuardWhole() const {
  std::vector<std::byte> guard(guardBytes);
  workspace.read(guard, workspaceUsed);
  return std::ranges::count(guard, std::byte{filler}) == guardBytes;
}

} // namespace heddle::tuner
