#include "runtime/emulator/Grid.h"

#include <cfenv>

namespace heddle::emulator {
namespace {

enum Landing : uint8_t { Late, Early, Random, LandingCount };

/// Keeps the caller's rounding mode and flush-to-zero setting away from the kernel, and back.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved); }

private:
  std::fenv_t saved;
};

} // namespace

Dim3 unflatten(uint64_t number, const Dim3 &size) {
  return {static_cast<uint32_t>(number % size[0]),
          static_cast<uint32_t>(number / size[0] % size[1]),
          static_cast<uint32_t>(number / size[0] / size[1])};
}

std::string toString(const Dim3 &index) {
  return concat("(", index[0], ", ", index[1], ", ", index[2], ")");
}

Grid::Grid(const Kernel &kernel, const LaunchShape &shape, std::vector<uint8_t> parameters,
           const runtime::EmulatorSettings &settings, GlobalMemory &memory, Overlap &overlap)
    : kernel(kernel), shape(shape), parameters(std::move(parameters)), settings(settings),
      memory(memory), overlap(overlap), randomState(settings.seed) {
  uint64_t clusters = volume(shape.clusterCounts());
  uint64_t resident = std::max<uint64_t>(settings.smCount / volume(shape.cluster), 1);
  size_t wordsPerWarp = kernel.slotNames.size() * warpSize;
  size_t wordsPerCluster = volume(shape.cluster) * shape.warpsPerBlock() * wordsPerWarp;
  // Registers are virtual, and a long kernel on many SMs would have gigabytes of them.
  constexpr size_t mostWords = size_t{1} << 24;
  resident = std::min<uint64_t>(resident, mostWords / wordsPerCluster + 1);
  seats.resize(shape.isCooperative ? clusters : std::min(clusters, resident));
  for (Seat &seat : seats) {
    seat.registers.assign(wordsPerCluster, ~0ULL);
    for (size_t start = 0; start < seat.registers.size(); start += wordsPerWarp)
      for (const Preset &preset : kernel.presets)
        std::fill_n(&seat.registers[start + size_t{preset.slot} * warpSize], warpSize,
                    preset.argument);
  }
}

uint32_t Grid::registersPerThread() const {
  uint32_t threads = shape.warpsPerBlock() * warpSize;
  return std::min(kernel.registerLimit, registersPerSm / threads / kernel.leastBlocksPerSm / 8 * 8);
}

uint64_t Grid::random(uint64_t bound) {
  randomState = randomState * 6364136223846793005ULL + 1442695040888963407ULL;
  return (randomState >> 32) * bound >> 32;
}

bool Grid::landsEarly() {
  uint64_t landing = settings.seed % LandingCount;
  return landing == Early || (landing == Random && random(2));
}

void Grid::defer(Warp &issuer, std::function<void()> land) {
  if (settings.seed % LandingCount == Early)
    return land();
  issuer.block.cluster.inFlight.emplace_back(
      [&issuer, lane = issuer.culprit, pc = issuer.pc, land = std::move(land)] {
        try {
          land();
        } catch (const Fault &cause) {
          issuer.rethrow(cause, lane, pc);
        }
      });
}

bool Grid::landOne() {
  size_t start = random(seats.size());
  for (size_t i = 0; i < seats.size(); ++i) {
    Cluster *cluster = seats[(start + i) % seats.size()].cluster.get();
    if (!cluster || cluster->inFlight.empty())
      continue;
    std::swap(cluster->inFlight[random(cluster->inFlight.size())], cluster->inFlight.back());
    cluster->inFlight.back()();
    cluster->inFlight.pop_back();
    ++progress;
    return true;
  }
  return false;
}

void Grid::seatClusters() {
  warps.clear();
  for (Seat &seat : seats) {
    if (seat.cluster && seat.cluster->runningThreads == 0) {
      for (auto &land : seat.cluster->inFlight)
        land();
      seat.cluster.reset();
    }
    if (!seat.cluster && startedClusters < volume(shape.clusterCounts()))
      seat.cluster = std::make_unique<Cluster>(*this, startedClusters++, seat.registers.data());
    if (seat.cluster)
      for (Block &block : seat.cluster->blocks)
        for (Warp &warp : block.warps)
          warps.push_back(&warp);
  }
}

Warp *Grid::pickWarp() {
  auto isReady = [](Warp *warp) { return warp->isReady(); };
  auto start = warps.begin() + random(warps.size());
  if (auto found = std::find_if(start, warps.end(), isReady); found != warps.end())
    return *found;
  auto found = std::find_if(warps.begin(), start, isReady);
  return found != start ? *found : nullptr;
}

std::string Grid::describeWaits() const {
  for (const Seat &seat : seats) {
    if (!seat.cluster)
      continue;
    std::string text = "kernel " + kernel.name;
    for (const Block &block : seat.cluster->blocks)
      for (const Warp &warp : block.warps)
        text += warp.describeWaits();
    return text;
  }
  return "";
}

/// A wait on an mbarrier may give up, and a kernel may count on that to get on with other work.
/// Only when giving up leads nowhere, time after time, is it a deadlock.
void Grid::breakStall() {
  constexpr int patience = 16;
  fruitlessStalls = progress == progressAtStall ? fruitlessStalls + 1 : 0;
  progressAtStall = progress;
  if (fruitlessStalls > patience)
    fault(deadlock, "no thread can go on in ", describeWaits());
  for (Seat &seat : seats)
    if (seat.cluster)
      for (Block &block : seat.cluster->blocks)
        for (auto &[offset, barrier] : block.mbarriers)
          barrier.timeOut();
}

void Grid::run() {
  // Even late copies land now and then, for the sake of threads that spin on plain memory.
  constexpr uint64_t turnsBetweenLateLandings = 4096;
  DefaultFloatEnvironment environment;
  overlap.start(shape.mayStartEarly);
  seatClusters();
  for (uint64_t turn = 1, instructions = 0; !warps.empty(); ++turn) {
    while ((landsEarly() || turn % turnsBetweenLateLandings == 0) && landOne())
      continue;
    Warp *warp = pickWarp();
    if (!warp) {
      if (!landOne())
        breakStall();
      continue;
    }
    instructions += warp->run(16 << random(8));
    if (warp->block.cluster.runningThreads == 0)
      seatClusters();
    else if (instructions > settings.instructionLimit)
      fault(endlessLoop, "stopped after ", instructions, " instructions of ", describeWaits());
  }
  overlap.end();
}

} // namespace heddle::emulator
