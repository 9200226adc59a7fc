// Branches, moves between registers, and hints that change nothing here.

#include "runtime/emulator/Grid.h"
#include "runtime/emulator/instructions/Instructions.h"

namespace heddle::emulator {
namespace {

void decodeJump(Decoder &d, uint32_t label) {
  d.take("uni");
  d.emit([label](Warp &warp, Mask lanes) { warp.jump(lanes, warp.grid.kernel.labels[label]); });
}

void decodeIndexedJump(Decoder &d) {
  d.expect("idx");
  d.take("uni");
  Slot index = d.source();
  d.emitForEachLane([index, labels = d.labels()](Warp &warp, int lane) {
    auto choice = static_cast<uint32_t>(warp[index][lane]);
    if (choice >= labels.size())
      fault(illegalUse, "branch target ", choice, " of ", labels.size());
    warp.jump(Mask{1} << lane, warp.grid.kernel.labels[labels[choice]]);
  });
}

/// `ptxas` gives both sides of a move one register, so an accumulator in flight may pass through.
void decodeMove(Decoder &d) {
  d.instruction.role = Instruction::Renames;
  Type type = d.takeType();
  std::vector<Slot> results = d.destinations();
  if (results.size() == 1 && d.peek().kind == syntax::Operand::Name && d.peek().bits) {
    d.emitForEachLane([to = results[0], from = d.address(Space::Generic)](Warp &warp, int lane) {
      warp[to][lane] = from.of(warp, lane);
    });
    return;
  }
  std::vector<Slot> parts = d.sources(type, results.size() > 1 ? 1 : 0);
  int count = static_cast<int>(parts.size() * results.size()), bits = type.bits / count;
  if (count == 1) {
    d.emit([to = results[0], from = parts[0]](Warp &warp, Mask lanes) {
      if (lanes == allLanes && to != from)
        std::copy_n(warp[from], warpSize, warp[to]);
      else
        for (int lane : EachLane{lanes})
          warp[to][lane] = warp[from][lane];
    });
    return;
  }
  d.emitForEachLane([=](Warp &warp, int lane) {
    Word whole = parts.size() == 1 ? warp[parts[0]][lane] : 0;
    for (size_t i = 0; i < parts.size(); ++i)
      whole |= (warp[parts[i]][lane] & lowBits(bits)) << i * bits;
    for (size_t i = 0; i < results.size(); ++i)
      warp[results[i]][lane] = whole >> i * bits;
  });
}

/// Moves registers between a warp and its block's pool, waiting until the pool has enough.
void decodeSetRegisterCount(Decoder &d) {
  d.needs(90, true);
  d.expectOneOf({"inc", "dec"});
  d.expect("sync");
  d.expect("aligned");
  d.takeType();
  int64_t count = d.immediate();
  if (count < 24 || count > 256 || count % 8)
    d.reject("the count must be a multiple of 8 from 24 to 256");
  d.emit([count](Warp &warp, Mask lanes) {
    if (!warp.meetWhole(lanes))
      return;
    Block &block = warp.block;
    if (count > warp.registerBudget + block.spareRegisters) {
      warp.suspend(allLanes);
      block.shortOfRegisters.push_back(&warp);
      return;
    }
    block.spareRegisters += warp.registerBudget - count;
    warp.registerBudget = count;
    for (Warp *waiter : block.shortOfRegisters)
      waiter->retry(allLanes);
    block.shortOfRegisters.clear();
  });
}

void decodeGridDependency(Decoder &d) {
  d.needs(90);
  d.emit([waits = d.expectOneOf({"launch_dependents", "wait"}) == 1](Warp &warp, Mask) {
    bool &hasWaited = warp.block.cluster.hasAwaitedPredecessor;
    hasWaited |= waits;
    waits ? warp.grid.overlap.noteWait() : warp.grid.overlap.noteSignal(hasWaited);
  });
}

void decodeHint(Decoder &d) {
  if (d.opcode == "nanosleep") {
    d.source(d.takeType());
  } else if (d.opcode == "createpolicy") {
    d.expect("fractional");
    while (!d.takePrefixed("L2::").empty())
      continue;
    d.takeType();
    d.destination();
    if (d.operandsLeft())
      d.source(f32Type);
  } else {
    d.takeOneOf({"tensormap", "L1", "L2", "L2::evict_last", "L2::evict_normal"});
    d.address(d.takeSpace());
  }
  d.emit([](Warp &, Mask) {});
}

} // namespace

bool decodeControl(Decoder &d) {
  std::string_view op = d.opcode;
  if (op == "mov")
    decodeMove(d);
  else if (op == "bra")
    decodeJump(d, d.labels().front());
  else if (op == "brx")
    decodeIndexedJump(d);
  else if (op == "ret")
    decodeJump(d, d.returnLabel());
  else if (op == "exit")
    d.emit([](Warp &warp, Mask lanes) { warp.exit(lanes); });
  else if (op == "trap" || op == "brkpt")
    d.emit([](Warp &, Mask) { fault(trapped, "the kernel stopped itself"); });
  else if (op == "setmaxnreg")
    decodeSetRegisterCount(d);
  else if (op == "griddepcontrol")
    decodeGridDependency(d);
  else if (op == "nanosleep" || op == "createpolicy" || op == "prefetch" || op == "prefetchu")
    decodeHint(d);
  else
    return false;
  return true;
}

} // namespace heddle::emulator
