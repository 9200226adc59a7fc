#include "tuner/worker/Stage.h"

#include "runtime/launch/LoneLaunches.h"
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

Stage::Stage(const runtime::Device &device, Workload workload, std::span<std::byte> file)
    : device(device), workload(std::move(workload)), file(file), workspace(device, guardBytes) {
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
    slots.push_back({tensor, pitch, lead, runtime::DeviceBuffer(device, pitch * setCount)});
  }
  for (const Result &result : this->workload.results)
    adopted.emplace_back(device, regionOf(result).bytes);
  restoreInputs();
}

void Stage::restoreInputs() {
  runtime::Device::Scope scope(device);
  for (Slot &slot : slots) {
    slot.sets.fill(filler);
    if (slot.placement.isOutput || slot.placement.bytes == 0)
      continue;
    slot.sets.write(file.subspan(slot.placement.fileOffset, slot.placement.bytes), slot.lead);
    for (std::size_t set = 1; set < setCount; ++set)
      copy(slot.spanOf(set), slot.spanOf(0), slot.placement.bytes);
  }
  for (std::size_t set = 0; set < setCount; ++set)
    refillOverwritten(set);
  device.synchronize();
}

const Stage::Slot &Stage::slotOf(std::size_t parameter) const {
  return *std::ranges::find(slots, parameter,
                            [](const Slot &each) { return each.placement.parameter; });
}

void Stage::refillOverwritten(std::size_t set) const {
  for (const Slot &slot : slots)
    if (slot.placement.overwrittenBy >= 0)
      copy(slotOf(slot.placement.overwrittenBy).spanOf(set), slot.spanOf(0), slot.placement.bytes);
}

Stage::Region Stage::regionOf(const Result &result) const {
  const Placement &tensor = result.placement;
  if (!tensor.isOutput)
    return {workspace.address() + tensor.address, tensor.bytes, 0};
  const Slot &slot = slotOf(tensor.parameter);
  return {slot.sets.address(), slot.pitch, slot.lead};
}

void Stage::copy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) const {
  if (bytes > 0)
    runtime::check(device.driver(), device.driver().cuMemcpyDtoDAsync(to, from, bytes, nullptr),
                   "copying a tensor");
}

std::pair<runtime::Call, runtime::Choice> Stage::bind(const runtime::LoadedKernel &kernel,
                                                      std::size_t set) const {
  runtime::Call call(kernel.layout());
  for (const auto &[name, value] : workload.values)
    call.setValue(name, value);
  for (const Slot &slot : slots) {
    const Placement &tensor = slot.placement;
    const Slot &home = tensor.overwrittenBy < 0 ? slot : slotOf(tensor.overwrittenBy);
    call.setTensor(tensor.parameter, TensorView(home.spanOf(set) - tensor.first, tensor.type,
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

void Stage::runPoisoned(const Sequence &sequence, Pace pace, bool isAdopting, const Visit &visit) {
  runtime::Device::Scope scope(device);
  const runtime::Driver &driver = device.driver();
  auto fill = [&](CUdeviceptr address, std::uint8_t value, std::size_t bytes) {
    if (bytes > 0)
      runtime::check(driver, driver.cuMemsetD8Async(address, value, bytes, nullptr), "poisoning");
  };
  auto poison = [&](const Result &result) {
    Region region = regionOf(result);
    fill(region.address, isAdopting ? adoptedPoison : checkedPoison(result.placement.type),
         region.bytes);
  };
  const std::vector<Result> &results = workload.results;
  for (const Result &result : results)
    if (result.placement.isOutput)
      poison(result);
  refillOverwritten(0);
  workspaceUsed = workspaceBytesOf(sequence);
  fill(workspace.address(), filler, workspaceUsed + guardBytes);

  std::size_t made = 0;
  if (pace == Pace::Whole)
    launch(sequence, 0, nullptr);
  else
    for (const auto &kernel : sequence.kernels) {
      auto [call, choice] = bind(*kernel, 0);
      for (std::size_t own = 0; own < runtime::launchCountOf(*kernel); ++own, ++made) {
        // Until now its place may have held an earlier temporary.
        for (const Result &result : results)
          if (!result.placement.isOutput && result.firstLaunch == made)
            poison(result);
        runtime::launchAlone(*kernel, own, call, choice, workspace.address());
        device.synchronize();
        for (std::size_t i = 0; i < results.size(); ++i)
          if (results[i].lastLaunch == made)
            visit(i);
      }
    }
  for (std::size_t i = 0; i < results.size(); ++i)
    if (results[i].placement.isOutput && results[i].lastLaunch >= made)
      visit(i);
    else if (pace == Pace::LaunchByLaunch && results[i].lastLaunch >= made)
      fail("it has ", made, " launches, which is fewer than the program has");
  device.synchronize();
}

void Stage::adopt(const Sequence &sequence, bool hasSources) {
  runPoisoned(sequence, workload.pace(), true, [&](std::size_t i) {
    const Result &result = workload.results[i];
    Region region = regionOf(result);
    copy(adopted[i].address(), region.address, region.bytes);
    if (!result.isSource)
      return;
    std::span shared = file.subspan(result.placement.fileOffset, result.placement.bytes);
    if (!hasSources)
      return adopted[i].read(shared, region.lead);
    // Atomic sums may not have given the same bits again.
    adopted[i].write(shared, region.lead);
    copy(region.address, adopted[i].address(), region.bytes);
  });
  if (!comparer)
    comparer.emplace(device);
}

std::vector<Finding> Stage::check(const Sequence &sequence, Pace pace,
                                  const std::vector<Probe> &probes) {
  std::map<std::size_t, runtime::DeviceBuffer> own;
  if (pace == Pace::BothWays) {
    runPoisoned(sequence, Pace::LaunchByLaunch, true, [&](std::size_t i) {
      if (Region region = regionOf(workload.results[i]); workload.results[i].placement.isOutput)
        copy(own.try_emplace(i, device, region.bytes).first->second.address(), region.address,
             region.bytes);
    });
    pace = Pace::Whole;
  }
  std::vector<Finding> findings(workload.results.size());
  runPoisoned(sequence, pace, false, [&](std::size_t i) {
    CUdeviceptr expected = (own.contains(i) ? own.at(i) : adopted[i]).address();
    const Placement &tensor = workload.results[i].placement;
    auto [address, bytes, lead] = regionOf(workload.results[i]);
    std::int64_t width = storageBits(tensor.type) / 8;
    Finding &finding = findings[i];
    finding = comparer.value().compare(expected, address, bytes / width, tensor.type, probes.at(i));
    // What lies between the rows of an overwritten input came with it, and is compared.
    bool isRefilled = tensor.isOutput && std::ranges::count(workload.tensors, tensor.parameter,
                                                            &Placement::overwrittenBy) > 0;
    finding.gaps =
        bytes / width - (isRefilled ? tensor.bytes / width : runtime::elementCount(tensor.shape));
    for (std::int64_t &suspect : finding.suspects)
      suspect -= lead / width;
    finding.suspectBits = comparer->gather(address + lead, tensor.type, finding.suspects);
    finding.sampleBits = comparer->gather(address + lead, tensor.type, probes[i].samples);
    if (workload.results[i].isSource)
      copy(address, adopted[i].address(), bytes);
  });
  return findings;
}

bool Stage::isWorkspaceGuardWhole() const {
  std::vector<std::byte> guard(guardBytes);
  workspace.read(guard, workspaceUsed);
  return std::ranges::count(guard, std::byte{filler}) == guardBytes;
}

} // namespace heddle::tuner
