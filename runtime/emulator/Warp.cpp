#include "runtime/emulator/Warp.h"

#include "runtime/emulator/Grid.h"

namespace heddle::emulator {

Warp::Warp(Block &block, int index, uint64_t *registers)
    : grid(block.cluster.grid), block(block), index(index),
      alive(lowBits(static_cast<int>(volume(grid.shape.block)) - index * warpSize)),
      registerBudget(grid.registersPerThread()),
      agent(block.cluster.addAgent({"warp ", static_cast<uint32_t>(index), block.rank})),
      localMemory(size_t{grid.kernel.localBytes} * warpSize, poisonByte), registers(registers) {
  tick();
  if (grid.kernel.usesWgmma)
    products.uses.resize(grid.kernel.slotNames.size());
  for (const Preset &preset : grid.kernel.presets)
    for (int lane = 0; lane < warpSize && preset.compute; ++lane)
      (*this)[preset.slot][lane] = preset.compute(*this, lane, preset.argument);
}

Mask Warp::lanesWhere(Slot predicate) const {
  const uint64_t *values = (*this)[predicate];
  Mask lanes = 0;
  for (int lane = 0; lane < warpSize; ++lane)
    lanes |= static_cast<Mask>(values[lane] & 1) << lane;
  return lanes;
}

void Warp::regroup() {
  // Lanes that were passed over go first, or one that spins on memory would starve them.
  Mask ready = alive & ~suspended;
  Mask candidates = ready & passedOver ? ready & passedOver : ready;
  pc = regroupAt = UINT32_MAX;
  for (int lane : EachLane{candidates})
    pc = std::min(pc, pcs[lane]);
  active = 0;
  for (int lane : EachLane{ready}) {
    if (pcs[lane] == pc)
      active |= Mask{1} << lane;
    else if (contains(candidates, lane))
      regroupAt = std::min(regroupAt, pcs[lane]);
  }
}

int Warp::run(int steps) {
  const Instruction *code = grid.kernel.code.data();
  Mask served = 0;
  int step = 0;
  try {
    while (step < steps && isReady()) {
      regroup();
      served |= active;
      do {
        const Instruction &instruction = code[pc];
        Mask lanes = active;
        if (instruction.guard != sinkSlot)
          lanes &= lanesWhere(instruction.guard) ^ (instruction.isGuardNegated ? allLanes : 0);
        if (lanes) {
          culprit = firstLane(lanes);
          if (products.awaited != products.issued)
            checkRegistersInFlight(instruction);
          instruction.action->run(*this, lanes);
        }
        ++pc;
      } while (++step < steps && active && pc < regroupAt);
      for (int lane : EachLane{active})
        pcs[lane] = pc;
      active = 0;
    }
  } catch (const Fault &cause) {
    rethrow(cause, culprit, pc);
  }
  passedOver = alive & ~suspended & ~served;
  return step;
}

void Warp::checkRegistersInFlight(const Instruction &instruction) {
  if (instruction.role == Instruction::Accumulates)
    return;
  Products::Use moved;
  for (Slot slot : instruction.reads) {
    Products::Use use = products.uses[slot];
    if (!use.isAccumulator || use.product <= std::max(products.awaited, moved.product))
      continue;
    if (instruction.role != Instruction::Renames)
      fault(registerInFlight, grid.kernel.slotNames[slot],
            " is read before a wgmma.wait_group covers the wgmma that writes it");
    moved = use;
  }
  for (Slot slot : instruction.writes) {
    if (instruction.role != Instruction::Renames && products.uses[slot].product > products.awaited)
      fault(registerInFlight, grid.kernel.slotNames[slot],
            " is written before a wgmma.wait_group covers the wgmma that uses it");
    if (slot != sinkSlot)
      products.uses[slot] = moved;
  }
}

void Warp::jump(Mask lanes, uint32_t target) {
  if (lanes == active) {
    pc = target - 1;
    return;
  }
  for (int lane : EachLane{lanes})
    pcs[lane] = target;
  active &= ~lanes;
  regroupAt = std::min(regroupAt, target);
}

void Warp::exit(Mask lanes) {
  alive &= ~lanes;
  active &= ~lanes;
  retry(meeting);
  block.noteExit(*this, lanes);
}

void Warp::suspend(Mask lanes) {
  for (int lane : EachLane{lanes & active})
    pcs[lane] = pc;
  active &= ~lanes;
  suspended |= lanes;
}

Mask Warp::meetAnywhere(Mask lanes, Mask members, uint32_t key) {
  if (lanes & ~members)
    fault(illegalUse, "lanes ", Hex{lanes & ~members}, " are not in the member mask");
  Mask met = lanes;
  for (int lane : EachLane{meeting & members})
    met |= Mask{meetingKeys[lane] == key} << lane;
  if (members & alive & ~met) {
    for (int lane : EachLane{lanes})
      meetingKeys[lane] = key;
    suspend(lanes);
    meeting |= lanes;
    return 0;
  }
  meeting &= ~met;
  for (int lane : EachLane{met & ~lanes})
    active |= Mask{pcs[lane] == pc} << lane;
  suspended &= ~active;
  return met;
}

bool Warp::meetWhole(Mask lanes) {
  lanes = meet(lanes);
  if (lanes && lanes != allLanes)
    fault(illegalUse, "the instruction needs all 32 lanes, but only ", Hex{lanes}, " are running");
  return lanes;
}

void Warp::resume(Mask lanes) {
  lanes &= suspended;
  for (int lane : EachLane{lanes})
    ++pcs[lane];
  retry(lanes);
}

void Warp::retry(Mask lanes) {
  suspended &= ~lanes;
  meeting &= ~lanes;
  if (lanes)
    regroupAt = 0;
}

void Warp::release(Clock &to) {
  to.join(clock);
  tick();
  ++grid.progress;
}

void Warp::synchroniseThroughMemory() {
  clock.join(block.cluster.memoryOrder);
  block.cluster.memoryOrder = clock;
  tick();
}

void Warp::rethrow(const Fault &cause, int causeLane, uint32_t causePc) const {
  refuse(cause.result, cause.what(), "\n  at ", grid.kernel.quote(causePc), "\n  in kernel ",
         grid.kernel.name, ", block ", toString(block.index), ", thread ",
         toString(unflatten(index * warpSize + causeLane, grid.shape.block)));
}

std::string Warp::describeWaits() const {
  std::string text;
  for (Mask rest = alive; rest;) {
    int first = firstLane(rest);
    Mask lanes = 0;
    for (int lane : EachLane{rest})
      lanes |= Mask{pcs[lane] == pcs[first]} << lane;
    rest &= ~lanes;
    text += concat("\n  block ", toString(block.index), ", warp ", index,
                   lanes == allLanes ? "" : concat(", lanes ", Hex{lanes}), " at ",
                   grid.kernel.quote(pcs[first]));
    std::string awaited =
        contains(meeting, first) ? "the rest of the warp" : block.describeWait(*this, first);
    if (!awaited.empty())
      text += "\n    waits for " + awaited;
  }
  return text;
}

} // namespace heddle::emulator
