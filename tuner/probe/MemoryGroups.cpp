// The groups on memory: its levels, copies into shared memory, and that of other blocks.

#include "runtime/plan/Message.h"
#include "tuner/probe/Groups.h"

#include <algorithm>
#include <bit>

namespace heddle::probe {
namespace {

constexpr int fullBlock = 1024;

Trial chaseLines(std::int64_t lines) {
  auto expected = [=](const Place &at) -> std::uint32_t {
    std::uint32_t read = (lines + fullBlock - 1 - at.thread) / fullBlock;
    return read + (at.thread ? 0 : ringStride * checkedSteps * chainLength % lines);
  };
  return {.kernel = chaseGlobal(), .expected = expected, .knob = lines, .steps = 128};
}

Trial chaseWords(int threads, int spread, int blocks, int blocksPerCluster = 1) {
  auto expected = [=](const Place &at) {
    return at.thread % 32 * spread + checkedSteps * chainLength % sharedRows * wordsInRow;
  };
  return {chaseShared(threads, blocksPerCluster), expected, blocks, spread};
}

/// The sum of a thread's words in a chunk of the noise.
std::uint32_t sumInChunk(std::uint32_t chunk, std::uint32_t thread) {
  std::uint32_t sum = 0;
  for (int word = 0; word < 16; ++word)
    sum += noiseAt(chunk * (chunkBytes / 4) + 4 * (word / 4 * chunkThreads + thread) + word % 4);
  return sum;
}

/// The knob with which `blocks` go round at most `footprint` bytes.
std::int64_t knobFor(double footprint, int blocks, int bytesInChunk) {
  return std::bit_floor(std::max<std::uint64_t>(footprint / blocks / bytesInChunk, 1)) - 1;
}

/// Each half of the L2 keeps its own copy of what its SMs read.
double footprintInL2(const Lab &lab) { return 0.4 * lab.settings.device.facts().l2Bytes; }

Trial read(Level level, int blocks, std::int64_t knob, int blocksPerCluster = 1) {
  auto expected = [=](const Place &at) {
    std::uint32_t sum = 0;
    std::uint32_t owner =
        at.block / blocksPerCluster * blocksPerCluster + (at.block + 1) % blocksPerCluster;
    for (int step = 0; step < checkedSteps; ++step)
      sum += sumInChunk(owner + (step & knob) * at.blocks, at.thread);
    return sum;
  };
  return {readChunks(level, blocksPerCluster), expected, blocks, knob};
}

void addLatencies(Lab &lab) {
  Table &table = lab.addTable(
      {"latency",
       "Latency of global memory",
       "One thread follows links between cache lines that its block has just read. The steps of "
       "the curve are the L1, the near half of the L2, the far half, and DRAM.",
       {{"kib", "footprint, KiB"}, {"clocks", "clocks"}, {"nanoseconds", "ns"}},
       {1},
       "clocks"});
  for (std::size_t kibibytes :
       {16, 128, 512, 4 << 10, 16 << 10, 32 << 10, 48 << 10, 64 << 10, 256 << 10})
    if (ringOffset + (kibibytes << 10) <= lab.scratch.size())
      lab.addRow(table, {chaseLines((kibibytes << 10) / lineBytes)}, [=](const Readings &r) {
        double clocks = r[0].clocks / chainLength;
        return Row{1.0 * kibibytes, clocks, 1e9 * clocks / r[0].hertz};
      });
}

void addThroughputs(Lab &lab) {
  Table &table = lab.addTable(
      {"throughput",
       "Throughput",
       "All SMs, 16 bytes an access, on noise. The copy counts what it reads and what it writes.",
       {{"level", "level"}, {"gbs", "GB/s"}, {"bytes_per_clock", "bytes a clock on an SM"}},
       {1},
       "GB/s"});
  auto addRead = [&](const char *name, const Trial &trial) {
    lab.addRow(table, {trial}, [name, &lab](const Readings &r) {
      return Row{name, r[0].perSecond(chunkBytes) / 1e9, lab.perClock(r[0], chunkBytes)};
    });
  };
  int blocks = 2 * lab.smCount();
  addRead("shared memory", read(Level::Shared, blocks, 0));
  addRead("L1", read(Level::L1, blocks, 0));
  addRead("L2", read(Level::L2, blocks, knobFor(footprintInL2(lab), blocks, chunkBytes)));
  addRead("DRAM, read", read(Level::L2, blocks, knobFor(lab.noise.size(), blocks, chunkBytes)));

  for (bool copies : {false, true}) {
    Trial trial{.kernel = copies ? copyMemory() : writeNoise(),
                .expected = [](const Place &at) { return noiseAt(at.position); },
                .isOneStep = true};
    int bytes = 16 * trial.kernel.launch.threadsPerBlock;
    trial.blocks = lab.noise.size() / bytes;
    lab.addRow(table, {trial}, [=, &lab](const Readings &r) {
      double rate = r[0].perSecond(bytes) * (copies ? 2 : 1);
      if (copies)
        lab.rates.memoryBytesPerSecond = rate;
      return Row{copies ? "DRAM, copy" : "DRAM, write", rate / 1e9, NAN};
    });
  }
}

void addBankConflicts(Lab &lab) {
  Table &table = lab.addTable({"banks",
                               "Shared memory, by bank conflicts",
                               "Lanes follow links a word at a time: one warp for the latency, and "
                               "32 on each SM for the throughput.",
                               {{"ways", "lanes to a bank"},
                                {"latency_clocks", "latency, clocks"},
                                {"bytes_per_clock", "bytes a clock on an SM"}},
                               {2},
                               "bytes a clock on an SM"});
  for (int ways = 1; ways <= 32; ways *= 2)
    lab.addRow(table, {chaseWords(32, ways, 1), chaseWords(fullBlock, ways, 2 * lab.smCount())},
               [=, &lab](const Readings &r) {
                 return Row{1.0 * ways, r[0].clocks / chainLength,
                            lab.perClock(r[1], 4 * fullBlock * chainLength)};
               });
}

void addDivergence(Lab &lab) {
  Table &table =
      lab.addTable({"divergence",
                    "Divergence",
                    concat("The lanes of a warp take different branches, each of ", chainLength,
                           " integer multiply-adds."),
                    {{"paths", "paths in a warp"}, {"per_clock", "multiply-adds a clock on an SM"}},
                    {1},
                    "multiply-adds a clock on an SM"});
  for (int paths = 1; paths <= 32; paths *= 2) {
    auto expected = [=](const Place &at) {
      std::uint32_t x = at.position;
      for (int i = 0; i < checkedSteps * chainLength; ++i)
        x = x * x + at.thread % paths;
      return x;
    };
    lab.addRow(table, {{diverge(paths, fullBlock), expected, lab.smCount()}},
               [=, &lab](const Readings &r) {
                 if (paths == 1)
                   lab.rates.scalarClockHertz = r[0].hertz;
                 return Row{1.0 * paths, lab.perClock(r[0], fullBlock * chainLength)};
               });
  }
}

Trial stage(const Lab &lab, Engine engine, int threads, double footprint) {
  std::int64_t knob = knobFor(footprint, lab.smCount(), 32 * threads);
  auto expected = [=](const Place &at) {
    std::uint32_t sum = 0;
    for (int step = 0; step < checkedSteps; ++step)
      sum += noiseAt((at.block + (step & knob) * at.blocks) * 8 * threads +
                     4 * (threads - 1 - at.thread));
    return sum;
  };
  return {stageChunks(engine, threads, lab.noise.size()), expected, lab.smCount(), knob};
}

} // namespace

void planMemory(Lab &lab) {
  addLatencies(lab);
  addThroughputs(lab);
  addBankConflicts(lab);
  addDivergence(lab);
}

void planCopies(Lab &lab) {
  std::vector engines{Engine::Loads, Engine::Async, Engine::Tma};
  if (!lab.settings.target.hasTma) {
    lab.note("TMA needs sm_90a.");
    engines.pop_back();
  }
  for (bool isInL2 : {true, false}) {
    Table &table = lab.addTable(
        {isInL2 ? "from_l2" : "from_dram",
         concat("Copies to shared memory from ", isInL2 ? "the L2" : "DRAM", ", in GB/s"),
         "One block to an SM copies 32 bytes a thread and then meets at a barrier. The "
         "asynchronous copies run three chunks ahead.",
         {{"threads", "threads"},
          {"kib", "chunk, KiB"},
          {"loads_gbs", "loads and stores"},
          {"async_gbs", "cp.async"},
          {"tma_gbs", "TMA"}},
         {2, 3, 4},
         "GB/s"});
    double footprint = std::min<double>(isInL2 ? footprintInL2(lab) : INFINITY, lab.noise.size());
    for (int threads = 64; threads <= fullBlock; threads *= 2) {
      std::vector<Trial> trials;
      trials.reserve(engines.size());
      for (Engine engine : engines)
        trials.push_back(stage(lab, engine, threads, footprint));
      if (trials[0].kernel.launch.sharedBytes > lab.settings.target.sharedBytesPerBlock)
        break;
      lab.addRow(table, trials, [=](const Readings &readings) {
        Row row{1.0 * threads, threads / 32.0, NAN, NAN, NAN};
        for (std::size_t i = 0; i < readings.size(); ++i)
          row[2 + i] = readings[i].perSecond(32 * threads) / 1e9;
        return row;
      });
    }
  }
}

Trial chaseInClusters(const Lab &lab, int blocksPerCluster) {
  return chaseWords(32, 1, lab.smCount(), blocksPerCluster);
}

void planCluster(Lab &lab) {
  Table &table = lab.addTable(
      {"ring",
       "Distributed shared memory",
       "One block to an SM. Each reads the shared memory of the next block in its cluster, or "
       "copies its own there, 16 bytes an access.",
       {{"blocks", "blocks in a cluster"},
        {"sms", "SMs used"},
        {"latency_clocks", "latency, clocks"},
        {"read_gbs", "read, GB/s"},
        {"copy_gbs", "ring copy, GB/s"}},
       {3, 4},
       "GB/s"});
  for (int size : clusterSizes) {
    auto received = [=](const Place &at) {
      return sumInChunk(at.block / size * size + (at.block + size - 1) % size, at.thread);
    };
    lab.addRow(table,
               {chaseInClusters(lab, size),
                read(Level::Shared, lab.smCount(), 0, size),
                {copyRoundRing(size), received, lab.smCount()}},
               [=](const Readings &r) {
                 return Row{1.0 * size, r[1].blocks, r[0].clocks / chainLength,
                            r[1].perSecond(chunkBytes) / 1e9, r[2].perSecond(chunkBytes) / 1e9};
               });
  }
}

} // namespace heddle::probe
