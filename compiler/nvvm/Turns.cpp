#include "compiler/nvvm/Turns.h"

namespace heddle::compiler {

using Effect = Thread::Effect;

Turns::Turns(Launch &launch, tile::OrderOp op)
    : launch(launch), b(launch.b), passed(b.variable(b.i32(0))), seen(b.variable(b.i32(0))),
      reached(b.variable(b.i32(0))) {
  SharedAddress place{launch.sharedAddress(*op.getScratch())};
  b.when(b.equal(NVVM::ThreadIdXOp::create(b, b.getI32Type()), 0), [&] {
    launch.storeShared(place, b.ptx("atom.relaxed.gpu.global.add.u32 $0, [$1], 1;", Effect::Ordered,
                                    b.getI32Type(), {},
                                    launch.integer(expr::addressOf(op.getTurns()), 64)));
  });
  NVVM::Barrier0Op::create(b);
  // A shuffle shows that it is uniform.
  ticket = NVVM::ShflOp::create(b, b.getI32Type(), b.i32(-1),
                                launch.loadShared(place, b.getI32Type()).front(), b.i32(0),
                                b.i32(31), NVVM::ShflKind::idx, nullptr);
}

Value Turns::counterOf(tile::OrderOp op, Value block) {
  Value number = b.add(b.add(b.mul(block, launch.op.getWarps()), launch.warp()), 1);
  return b.add(launch.integer(expr::addressOf(op.getTurns()), 64), b.mul(b.resize(number, 64), 4));
}

void Turns::lower(tile::OrderOp op) {
  Value own = launch.scalarOf(op.getOwn()), isLeader = b.equal(launch.lane(), 0);
  Value said = b.add(b.get(reached), 1);
  if (op.getPosition()) {
    said = b.mul(launch.scalarOf(op.getPosition()), 2);
    Value next = b.add(said, 2);
    auto isBehind = [&](ValueRange state) {
      return b.both(b.below(b.add(own, state[0]), launch.scalarOf(op.getLast())),
                    b.below(state[1], next));
    };
    Values state = b.loop({b.get(passed), b.get(seen)}, isBehind, [&](ValueRange state) {
      Value counter = b.ptx("ld.relaxed.gpu.global.u32 $0, [$1];", Effect::Ordered, b.getI32Type(),
                            {}, counterOf(op, b.add(b.add(own, state[0]), 1)))
                          .front();
      // One that ended before this position says nothing of those before it.
      Value isPassed = b.both(b.resize(counter, 1), b.below(counter, next));
      return Values{b.add(state[0], b.resize(isPassed, 32)), counter};
    });
    b.set(passed, state[0]);
    b.set(seen, state[1]);
    b.set(reached, next);
  }
  b.ptxIf(isLeader, "cp.async.bulk.wait_group 0;", {});
  b.ptxIf(isLeader, "st.relaxed.gpu.global.u32 [$0], $1;", {counterOf(op, own), said});
  launch.synchroniseWarp();
}

} // namespace heddle::compiler
