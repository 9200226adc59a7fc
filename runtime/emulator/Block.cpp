#include "runtime/emulator/Block.h"

#include "runtime/emulator/Grid.h"

#include <cstring>

namespace heddle::emulator {

/// What an mbarrier holds in shared memory, so that one that is overwritten is noticed.
static constexpr uint64_t mbarrierMark = 0x7ff7'ba44'7ff7'ba44;

void Gathering::await(Warp &warp, Mask lanes) {
  warp.suspend(lanes);
  waiters.emplace_back(&warp, lanes);
}

bool Gathering::isAwaitedBy(const Warp &warp, int lane) const {
  return std::ranges::any_of(
      waiters, [&](auto waiter) { return waiter.first == &warp && contains(waiter.second, lane); });
}

void Gathering::resumeAll() {
  for (auto [warp, lanes] : waiters) {
    warp->clock.join(clock);
    warp->resume(lanes);
  }
  waiters.clear();
}

Block::Block(Cluster &cluster, uint32_t rank, const Dim3 &index)
    : cluster(cluster), rank(rank), index(index),
      shared(cluster,
             cluster.grid.kernel.dynamicSharedStart() + cluster.grid.shape.dynamicSharedBytes,
             cluster.grid.settings.checksSharedMemory) {}

Block &Block::owner(uint32_t address) {
  if (address >> rankShift >= cluster.blocks.size())
    fault(outOfRange, "shared address ", Hex{address}, " is in none of the cluster's ",
          cluster.blocks.size(), " blocks");
  Block &block = cluster.blocks[address >> rankShift];
  block.requireRunning();
  return block;
}

Block &Block::owner(uint32_t address, Space space) {
  if (address >> rankShift == rank)
    return *this;
  if (space == Space::Shared)
    fault(outOfRange, "shared address ", Hex{address}, " is not in this block, whose addresses ",
          "start at ", Hex{rank << rankShift});
  return owner(address);
}

void Block::requireRunning() const {
  if (runningWarps == 0)
    fault(exitedBlock, "the shared memory of block ", toString(index), " is gone");
}

Mbarrier &Block::mbarrier(uint32_t offset, const Warp &user) {
  auto found = mbarriers.find(offset);
  if (std::memcmp(shared.at(offset, 8, 8), &mbarrierMark, 8) != 0 || found == mbarriers.end())
    fault(misusedBarrier, "shared address ", Hex{offset}, " of block ", toString(index),
          " holds no initialised mbarrier");
  shared.noteRead(offset, 8, user.accessor(Accessor::Strong));
  return found->second;
}

void Block::initializeMbarrier(uint32_t offset, uint32_t count, const Warp &user) {
  std::memcpy(shared.at(offset, 8, 8), &mbarrierMark, 8);
  shared.noteWrite(offset, 8, user.accessor());
  if (!mbarriers.contains(offset))
    mbarriers.try_emplace(
        offset, cluster.addAgent({"a copy that signals the mbarrier at byte ", offset, rank}),
        offset);
  mbarriers.at(offset).initialize(count);
}

void Block::completeIfDone(NamedBarrier &barrier) {
  uint32_t expected = barrier.expectedThreads ? barrier.expectedThreads : runningWarps * warpSize;
  if (barrier.arrivedThreads == 0 || barrier.arrivedThreads < expected)
    return;
  for (auto &tell : barrier.tellers)
    tell(barrier.voters, barrier.ayes);
  barrier.resumeAll();
  barrier = {};
}

void Block::noteExit(Warp &warp, Mask lanes) {
  ++cluster.grid.progress;
  cluster.runningThreads -= std::popcount(lanes);
  cluster.arrivedThreads -=
      std::popcount(lanes & warp.inClusterBarrier & ~warp.throughClusterBarrier);
  if (!warp.alive)
    cluster.barrier.clock.join(warp.clock);
  cluster.completeBarrierIfDone();
  if (warp.alive)
    return;
  --runningWarps;
  for (NamedBarrier &barrier : barriers)
    completeIfDone(barrier);
  if (runningWarps > 0)
    return;
  for (Warp &exited : warps) {
    for (auto &[lane, queue] : exited.bulkCopies) {
      if (queue.awaited < queue.issued)
        fault(bufferInFlight, "the block exits with no cp.async.bulk.wait_group for ",
              cluster.describe(queue.agent), "\n  earlier ",
              cluster.grid.kernel.quote(queue.lastPc));
      queue.landUpTo(queue.issued);
    }
  }
}

std::string Block::describeWait(const Warp &warp, int lane) const {
  for (const auto &[offset, barrier] : mbarriers)
    if (barrier.isAwaitedBy(warp, lane))
      return barrier.describe();
  for (const NamedBarrier &barrier : barriers)
    if (barrier.isAwaitedBy(warp, lane))
      return concat(
          "barrier ", &barrier - barriers.data(), ", which has ", barrier.arrivedThreads, " of ",
          barrier.expectedThreads ? barrier.expectedThreads : runningWarps * warpSize, " threads");
  if (cluster.barrier.isAwaitedBy(warp, lane))
    return concat("the cluster's barrier, which has ", cluster.arrivedThreads, " of ",
                  cluster.runningThreads, " threads");
  if (warpgroups[warp.index / warpsPerWarpgroup].isAwaitedBy(warp, lane))
    return "the rest of the warpgroup";
  if (std::ranges::count(shortOfRegisters, &warp))
    return concat("registers, of which ", spareRegisters * warpSize, " are spare");
  return "";
}

Cluster::Cluster(Grid &grid, uint64_t number, uint64_t *registers)
    : grid(grid), index(unflatten(number, grid.shape.clusterCounts())), agents(1) {
  const LaunchShape &shape = grid.shape;
  for (uint32_t rank = 0; rank < volume(shape.cluster); ++rank) {
    Dim3 blockIndex = unflatten(rank, shape.cluster);
    for (int axis = 0; axis < 3; ++axis)
      blockIndex[axis] += index[axis] * shape.cluster[axis];
    Block &block = blocks.emplace_back(*this, rank, blockIndex);
    for (; block.runningWarps < shape.warpsPerBlock(); ++block.runningWarps) {
      block.warps.emplace_back(block, block.runningWarps, registers);
      registers += grid.kernel.slotNames.size() * warpSize;
    }
    runningThreads += volume(shape.block);
  }
}

Agent Cluster::addAgent(const AgentName &name) {
  if (agents.size() > UINT16_MAX)
    fault(illegalUse, "the cluster has more mbarriers than the emulator can follow");
  agents.push_back(name);
  return agents.size() - 1;
}

std::string Cluster::describe(Agent agent) const {
  const AgentName &name = agents[agent];
  return concat(name.role, name.number, " of block ", toString(blocks[name.rank].index));
}

void Cluster::noteGlobal(const uint8_t *bytes, uint64_t size, bool isWrite) const {
  grid.overlap.noteAccess(reinterpret_cast<uint64_t>(bytes), size, isWrite, hasAwaitedPredecessor);
}

void Cluster::completeBarrierIfDone() {
  if (arrivedThreads == 0 || arrivedThreads < runningThreads)
    return;
  arrivedThreads = 0;
  completedBarrier = barrier.clock;
  for (auto [warp, lanes] : barrier.waiters)
    warp->inClusterBarrier &= ~lanes;
  barrier.resumeAll();
  for (Block &block : blocks)
    for (Warp &warp : block.warps)
      warp.throughClusterBarrier = warp.inClusterBarrier;
}

} // namespace heddle::emulator
