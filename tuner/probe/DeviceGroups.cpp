// The groups that ask the driver: what the card is, and how fast its copies are.

#include "runtime/plan/Message.h"
#include "tuner/probe/Groups.h"

#include <algorithm>

namespace heddle::probe {
namespace {

constexpr double kibibyte = 1 << 10, mebibyte = 1 << 20;

/// The power limit, and whether MIG is on. Both are only read.
void addManagedFacts(Lab &lab, std::vector<Row> &rows) {
  try {
    tuner::Nvml nvml(lab.settings.device.busId());
    unsigned milliwatts = 0, current = 0, pending = 0;
    if (nvml.ask("nvmlDeviceGetEnforcedPowerLimit", &milliwatts) == 0)
      rows.push_back({"power limit", milliwatts / 1e3, "W"});
    bool hasMig = nvml.ask("nvmlDeviceGetMigMode", &current, &pending) == 0;
    rows.push_back({"MIG", !hasMig ? "not available" : current ? "on" : "off", ""});
  } catch (const Error &fault) {
    lab.note(concat("The power limit and the MIG state are unknown: ", fault.what()));
  }
}

void addFacts(Lab &lab) {
  const runtime::Device &device = lab.settings.device;
  const runtime::DeviceFacts &facts = device.facts();
  std::size_t available = 0, total = 0;
  runtime::check(device.driver(), device.driver().cuMemGetInfo(&available, &total),
                 "asking for the memory's size");
  auto ask = [&](CUdevice_attribute which) -> double { return device.attribute(which); };
  double memoryKilohertz = ask(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  double busBits = ask(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  Table &table = lab.addTable({"facts",
                               "The card",
                               "As the driver reports it.",
                               {{"fact", "fact"}, {"value", "value"}, {"unit", "unit"}}});
  table.rows = {{"name", facts.name, ""},
                {"architecture", concat("sm_", facts.major, facts.minor), ""},
                {"driver", "CUDA " + runtime::cudaVersionText(facts.driverVersion), ""},
                {"SMs", ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), ""},
                {"highest SM clock", ask(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1e3, "MHz"},
                {"memory", total / mebibyte, "MiB"},
                {"memory clock", memoryKilohertz / 1e3, "MHz"},
                {"memory bus", busBits, "bits"},
                {"rate of the memory's pins", 2 * memoryKilohertz * busBits / 8 / 1e6, "GB/s"},
                {"L2", facts.l2Bytes / mebibyte, "MiB"},
                {"L2 that can persist",
                 ask(CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE) / mebibyte, "MiB"},
                {"shared memory of an SM",
                 ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / kibibyte, "KiB"},
                {"shared memory of a block", facts.sharedBytesPerBlock / kibibyte, "KiB"},
                {"compressible memory",
                 ask(CU_DEVICE_ATTRIBUTE_GENERIC_COMPRESSION_SUPPORTED) ? "yes" : "no", ""}};
  addManagedFacts(lab, table.rows);
}

/// Host memory that the copy engines can reach directly.
class PinnedMemory {
public:
  PinnedMemory(const runtime::Driver &driver, std::size_t bytes)
      : words(bytes / 4), driver(driver) {
    runtime::check(driver, driver.cuMemHostRegister(words.data(), bytes, 0), "pinning host memory");
  }
  PinnedMemory(const PinnedMemory &) = delete;
  PinnedMemory &operator=(const PinnedMemory &) = delete;
  ~PinnedMemory() { driver.cuMemHostUnregister(words.data()); }

  std::vector<std::uint32_t> words;

private:
  const runtime::Driver &driver;
};

bool isNoise(const std::vector<std::uint32_t> &words) {
  std::uint32_t position = 0;
  return std::ranges::all_of(words,
                             [&](std::uint32_t word) { return word == noiseAt(position++); });
}

void addPeer(Lab &lab, Table &table, int ordinal, std::size_t bytes) {
  const runtime::Device &device = lab.settings.device;
  const runtime::Driver &driver = device.driver();
  runtime::Device peer(driver, ordinal);
  runtime::DeviceBuffer remote(peer, bytes);
  // Where this is refused, the driver copies through the host.
  CUresult access = driver.cuCtxEnablePeerAccess(peer.context(), 0);
  auto copy = [&](CUdeviceptr to, CUdeviceptr from) {
    return bytes / 1e9 / lab.time([&] {
      runtime::check(driver, driver.cuMemcpyDtoDAsync(to, from, bytes, nullptr),
                     "copying between GPUs");
    });
  };
  lab.scratch.fill(0);
  double out = copy(remote.address(), lab.noise.address());
  double back = copy(lab.scratch.address(), remote.address());
  if (access == CUDA_SUCCESS)
    driver.cuCtxDisablePeerAccess(peer.context());
  std::vector<std::uint32_t> words(bytes / 4);
  lab.scratch.read(std::as_writable_bytes(std::span(words)));
  lab.noteCheck(isNoise(words), concat("the copy to GPU ", ordinal, " and back"));
  bool isDirect = access == CUDA_SUCCESS || access == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  table.rows.push_back(
      {concat("GPU ", ordinal), isDirect ? "direct" : "through the host", out, back});
}

void addPeers(Lab &lab, std::size_t bytes) {
  const runtime::Driver &driver = lab.settings.device.driver();
  int count = 0;
  runtime::check(driver, driver.cuDeviceGetCount(&count), "counting the GPUs");
  if (count < 2)
    lab.note("Peer bandwidth needs a second GPU, and the driver sees one.");
  Table &table = lab.addTable({"peers",
                               "Copies to and from other GPUs",
                               concat("The driver's copies of ", bytes >> 20, " MiB."),
                               {{"peer", "peer"},
                                {"path", "path"},
                                {"to_gbs", "to it, GB/s"},
                                {"from_gbs", "from it, GB/s"}},
                               {2, 3},
                               "GB/s"});
  for (int ordinal = 0; ordinal < count; ++ordinal)
    try {
      if (ordinal != lab.settings.device.facts().ordinal)
        addPeer(lab, table, ordinal, bytes);
    } catch (const Error &fault) {
      lab.note(concat("GPU ", ordinal, " was left out: ", fault.what()));
    }
}

} // namespace

void planDevice(Lab &lab) {
  if (lab.isTiming())
    addFacts(lab);
  if (lab.settings.target.largestCluster == 1)
    return lab.note("Clusters need sm_90a.");
  Table &table = lab.addTable(
      {"clusters",
       "Clusters that run at once",
       "With one block to an SM. A cluster must fit in one group of SMs, and the groups are "
       "uneven.",
       {{"blocks", "blocks in a cluster"}, {"clusters", "clusters"}, {"sms", "SMs used"}}});
  for (int size : clusterSizes)
    lab.addRow(table, {chaseInClusters(lab, size)},
               [=](const Readings &r) { return Row{1.0 * size, r[0].blocks / size, r[0].blocks}; });
}

void planTransfers(Lab &lab) {
  const runtime::Driver &driver = lab.settings.device.driver();
  const std::size_t most = std::min<std::size_t>(lab.noise.size(), 128 << 20);
  PinnedMemory pinned(driver, most);
  std::vector<std::uint32_t> pageable(most / 4);
  CUdeviceptr noise = lab.noise.address(), scratch = lab.scratch.address();
  auto check = [&](CUresult result) { runtime::check(driver, result, "copying"); };
  // In this order, each copy reads what an earlier one wrote.
  const std::function<void(std::size_t)> copies[] = {
      [&](std::size_t bytes) { check(driver.cuMemcpyDtoH(pinned.words.data(), noise, bytes)); },
      [&](std::size_t bytes) { check(driver.cuMemcpyHtoD(scratch, pinned.words.data(), bytes)); },
      [&](std::size_t bytes) { check(driver.cuMemcpyDtoH(pageable.data(), scratch, bytes)); },
      [&](std::size_t bytes) { check(driver.cuMemcpyHtoD(scratch, pageable.data(), bytes)); },
      [&](std::size_t bytes) { check(driver.cuMemcpyDtoDAsync(scratch, noise, bytes, nullptr)); }};
  lab.scratch.fill(0);
  for (const auto &copy : copies)
    copy(most);
  lab.noteCheck(isNoise(pageable), "the copy to the host and back");
  if (!lab.isTiming())
    return;

  Table &table = lab.addTable({"transfers",
                               "The driver's copies, in GB/s",
                               "Each byte counts once. Copies with the host wait for one another.",
                               {{"kib", "KiB"},
                                {"to_pinned_gbs", "to pinned"},
                                {"from_pinned_gbs", "from pinned"},
                                {"to_pageable_gbs", "to pageable"},
                                {"from_pageable_gbs", "from pageable"},
                                {"within_gbs", "within the GPU"}},
                               {1, 2, 3, 4},
                               "GB/s"});
  for (std::size_t bytes = 4 << 10; bytes <= most; bytes *= 8) {
    Row &row = table.rows.emplace_back(Row{bytes / kibibyte});
    for (const auto &copy : copies)
      row.emplace_back(bytes / 1e9 / lab.time([&] { copy(bytes); }));
  }
  addPeers(lab, most);
}

} // namespace heddle::probe
