#include "api/jit/Platform.h"

#include "runtime/emulator/Emulator.h"
#include "runtime/plan/Message.h"
#include "tuner/cache/Cache.h"

namespace heddle::api {
namespace {

/// The share of its pins' rate that a copy reaches on an H100.
constexpr double memoryEfficiency = 0.9025;

bool canRun(const runtime::Device &device, const compiler::Target &target) {
  const runtime::DeviceFacts &facts = device.facts();
  if (device.driver().isEmulator && facts.major == 9)
    return true;
  if (!target.isForwardCompatible)
    return facts.arch == target.arch;
  return std::stoi(target.arch.substr(3)) <= facts.major * 10 + facts.minor;
}

/// A few SMs cannot draw all that the memory gives.
void capSms(compiler::Target &target, const Options &options) {
  constexpr double bytesPerSmAndSecond = 60e9;
  if (options.maxSms > 0 && options.maxSms < target.smCount) {
    target.smCount = options.maxSms;
    target.memoryBytesPerSecond =
        std::min(target.memoryBytesPerSecond, target.smCount * bytesPerSmAndSecond);
  }
}

} // namespace

const runtime::Driver &driverOf(Device device) {
  return device == Device::emulator ? runtime::emulatorDriver() : runtime::nvidiaDriver();
}

std::optional<compiler::Assembler> Platform::findAssembler() const {
  if (cubinArch.empty())
    return std::nullopt;
  // A driver cannot load the cubins of a later release, but it can still assemble the PTX itself.
  std::pair oldest = compiler::Target::forArch(cubinArch).oldestAssembler;
  return compiler::Assembler::find([&](const compiler::Assembler &assembler) {
    return assembler.release() >= oldest && assembler.release().first <= cudaRelease;
  });
}

Platform Platform::on(const runtime::Device &device, const Options &options) {
  const runtime::DeviceFacts &facts = device.facts();
  Platform platform{compiler::Target::forArch(options.arch.empty() ? facts.arch : options.arch)};
  compiler::Target &target = platform.target;
  // Code for Blackwell has no instruction that Hopper lacks, so its schedules can be tried there.
  if (facts.arch == "sm_90a" && !canRun(device, target)) {
    target.standIn = facts.arch;
    target.ptxVersion = compiler::Target::forArch(facts.arch).ptxVersion;
  } else if (!canRun(device, target))
    fail("code for ", target.arch, " cannot run on ", facts.name, ", which is sm_", facts.major,
         facts.minor);
  target.smCount = facts.smCount;
  target.sharedBytesPerBlock = std::min(target.sharedBytesPerBlock, facts.sharedBytesPerBlock);
  if (device.driver().isEmulator) {
    capSms(target, options);
    return platform;
  }

  target.l2Bytes = facts.l2Bytes;
  if (target.arch == facts.arch)
    target.adoptRates(facts.name, 1e3 * device.attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE));
  double transfers = 2e3 * device.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  double busBytes = device.attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8.0;
  if (transfers * busBytes > 0)
    target.memoryBytesPerSecond = transfers * busBytes * memoryEfficiency;
  int allSms = device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  // Looking for the kernel warns of a faulty cache, so this need not.
  tuner::Cache(options.cache, [](const std::string &) {})
      .findRates(facts.name, allSms)
      .refine(target);
  capSms(target, options);
  // A part of the card has the whole card's power to draw on.
  if (target.smCount < allSms)
    target.clockHertz =
        std::min(target.clockHertz * allSms / target.smCount, target.scalarClockHertz);
  platform.card = facts.name;
  platform.cudaRelease = facts.driverVersion / 1000;
  if (device.takesCubin(target.arch))
    platform.cubinArch = target.arch;
  else if (device.takesCubin(facts.arch))
    platform.cubinArch = facts.arch;
  return platform;
}

Platform Platform::assumed(const Options &options) {
  auto typical = compiler::Target::forArch(options.arch.empty() ? "sm_90a" : options.arch);
  if (options.device == Device::emulator || runtime::hasGpu()) {
    runtime::Device device(driverOf(options.device));
    if (options.arch.empty() || canRun(device, typical))
      return on(device, options);
  }
  capSms(typical, options);
  return {typical};
}

} // namespace heddle::api
