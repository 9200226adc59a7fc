// A libcuda.so.1 that is the emulator, except that one launch spoils one of the values it writes.
// FAULTY_ENTRY is a shell pattern for its entry. FAULT is "exponent", "nan", or "overlap" for
// only when nothing has waited for the launch before it.

#include "runtime/emulator/Emulator.h"
#include "tests/tools/AssemblingEmulator.h"
#include "tests/tools/ExportDriver.h"

#include <map>
#include <string>
#include <utility>
#include <vector>

#include <fnmatch.h>

namespace {

using heddle::runtime::Driver;
using heddle::runtime::emulatorDriver;
using Words = std::vector<std::uint16_t>;

std::map<CUdeviceptr, std::size_t> allocations;
std::map<CUfunction, std::string> entries;
bool isBusy = false;

std::string setting(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

std::map<CUdeviceptr, Words> readMemory() {
  emulatorDriver().cuCtxSynchronize();
  std::map<CUdeviceptr, Words> memory;
  for (auto [address, bytes] : allocations) {
    Words &words = memory[address] = Words(bytes / 2);
    emulatorDriver().cuMemcpyDtoH(words.data(), address, 2 * words.size());
  }
  return memory;
}

/// The upper half of a 32-bit word has the exponent of a float of any width.
void spoilOneChange(const std::map<CUdeviceptr, Words> &before) {
  std::vector<std::pair<CUdeviceptr, std::uint16_t>> changes;
  for (const auto &[address, words] : readMemory())
    for (std::size_t i = 1; i < words.size(); i += 2)
      if (words[i] != before.at(address)[i])
        changes.emplace_back(address + 2 * i, words[i]);
  if (changes.empty())
    return;
  auto [address, word] = changes[changes.size() / 3];
  word = setting("FAULT") == "nan" ? 0x7fff : word ^ 0x4000;
  emulatorDriver().cuMemcpyHtoD(address, &word, sizeof word);
}

Driver standIn() {
  Driver driver = assemblingEmulator();
  driver.cuMemAlloc = [](CUdeviceptr *address, std::size_t bytes) {
    CUresult result = emulatorDriver().cuMemAlloc(address, bytes);
    allocations[*address] = bytes;
    return result;
  };
  driver.cuMemFree = [](CUdeviceptr address) {
    allocations.erase(address);
    return emulatorDriver().cuMemFree(address);
  };
  driver.cuModuleGetFunction = [](CUfunction *function, CUmodule module, const char *name) {
    CUresult result = emulatorDriver().cuModuleGetFunction(function, module, name);
    entries[*function] = name;
    return result;
  };
  driver.cuStreamSynchronize = [](CUstream stream) {
    isBusy = false;
    return emulatorDriver().cuStreamSynchronize(stream);
  };
  driver.cuLaunchKernelEx = [](const CUlaunchConfig *launch, CUfunction function, void **arguments,
                               void **extra) {
    bool overlaps = std::exchange(isBusy, entries[function].starts_with("heddle_"));
    if (fnmatch(setting("FAULTY_ENTRY").c_str(), entries[function].c_str(), 0) != 0 ||
        (setting("FAULT") == "overlap" && !overlaps))
      return emulatorDriver().cuLaunchKernelEx(launch, function, arguments, extra);
    std::map<CUdeviceptr, Words> before = readMemory();
    CUresult result = emulatorDriver().cuLaunchKernelEx(launch, function, arguments, extra);
    spoilOneChange(before);
    return result;
  };
  return driver;
}

} // namespace

HEDDLE_DRIVER_FUNCTIONS(EXPORT_FROM_STAND_IN)
