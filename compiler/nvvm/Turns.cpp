#include "compiler/nvvm/Turns.h"

#include "compiler/analysis/Dependence.h"
#include "compiler/nvvm/Lowerings.h"
#include "compiler/tiles/Scratch.h"

namespace heddle::compiler {

using Effect = Thread::Effect;

/// The words of a note. The coordinates of a box follow.
enum Word : uint8_t { Position, Own, Last, Coordinates };
/// The position in the note that ends a courier's work.
constexpr int none = -1;

Turns::Turns(Launch &launch, tile::OrderOp op)
    : launch(launch), b(launch.b), first(op),
      store(
          *llvm::find_if(collect<tile::StoreOp>(launch.op), std::mem_fn(&tile::StoreOp::getAdds))),
      slots(*store.getBuffers()), posted(b.variable(b.i32(0))) {
  SharedAddress place{launch.sharedAddress(*op.getScratch())};
  b.when(b.equal(NVVM::ThreadIdXOp::create(b, b.getI32Type()), 0), [&] {
    launch.storeShared(place, b.ptx("atom.relaxed.gpu.global.add.u32 $0, [$1], 1;", Effect::Ordered,
                                    b.getI32Type(), {},
                                    launch.integer(expr::addressOf(op.getTurns()), 64)));
    for (int number : llvm::seq<int>(launch.op.getWarps() / tile::warpsPerGroup * slots)) {
      Mailbox box = mailboxOf(b.i32(number / slots), b.i32(number));
      for (auto [barrier, count] : {std::pair(box.full, tile::warpsPerGroup), {box.empty, 1}})
        NVVM::MBarrierInitOp::create(b, launch.pointerTo({barrier}), b.i32(count), Value());
    }
  });
  NVVM::Barrier0Op::create(b);
  // A shuffle shows that it is uniform.
  ticket = NVVM::ShflOp::create(b, b.getI32Type(), b.i32(-1),
                                launch.loadShared(place, b.getI32Type()).front(), b.i32(0),
                                b.i32(31), NVVM::ShflKind::idx, nullptr);
}

Turns::Mailbox Turns::mailboxOf(Value group, Value turn) {
  Value start =
      b.add(launch.sharedAddress(*first.getScratch() + OrderScratch::ticketBytes),
            b.mul(b.add(b.mul(group, slots), b.rem(turn, slots)), OrderScratch::mailboxBytes));
  return {start, b.add(start, 8), b.add(start, 16), b.rem(b.div(turn, slots), 2)};
}

Value Turns::counterOf(Value group, Value block) {
  Value number = b.add(b.add(b.mul(block, launch.op.getWarps() / tile::warpsPerGroup), group), 1);
  return b.add(launch.integer(expr::addressOf(first.getTurns()), 64),
               b.mul(b.resize(number, 64), 4));
}

Turns::Mailbox Turns::acquire() {
  Mailbox box = mailboxOf(b.div(launch.warp(), tile::warpsPerGroup), b.get(posted));
  launch.waitFor(box.empty, b.bitXor(box.parity, 1));
  return box;
}

void Turns::post(tile::OrderOp op, function_ref<Values()> fill) {
  Mailbox box = acquire();
  Values note{op.getPosition() ? launch.scalarOf(op.getPosition()) : b.i32(none),
              launch.scalarOf(op.getOwn()), launch.scalarOf(op.getLast())};
  note.append(fill());
  b.set(posted, b.add(b.get(posted), 1));
  note.resize(llvm::alignTo(note.size(), 4), b.i32(0));
  Value place =
      b.add(box.notes, b.mul(b.rem(launch.warp(), tile::warpsPerGroup), OrderScratch::noteBytes));
  launch.synchroniseWarp();
  b.when(b.equal(launch.lane(), 0), [&] {
    for (int word = 0; word < std::ssize(note); word += 4)
      launch.storeShared({place, 4 * word}, ArrayRef(note).slice(word, 4));
    b.ptxIf(nullptr, "mbarrier.arrive.shared.b64 _, [$0];", box.full);
  });
}

void Turns::lower(tile::OrderOp op) {
  latest = op;
  if (op.getPosition())
    return;
  post(op, [] { return Values(); });
  // The epilogue's stores take the buffers over.
  if (slots > 1)
    acquire();
}

void Turns::lower(tile::StoreOp op) {
  post(latest,
       [&] { return fillBuffer(launch, op, bufferOf(launch, op, launch.warp(), b.get(posted))); });
}

Values Turns::awaitTurn(Value group, ValueRange note, ValueRange known) {
  Value next = b.add(b.mul(note[Position], 2), 2);
  auto isBehind = [&](ValueRange state) {
    return b.both(b.below(b.add(note[Own], state[0]), note[Last]), b.below(state[1], next));
  };
  return b.loop(known, isBehind, [&](ValueRange state) {
    Value counter = b.ptx("ld.relaxed.gpu.global.u32 $0, [$1];", Effect::Ordered, b.getI32Type(),
                          {}, counterOf(group, b.add(b.add(note[Own], state[0]), 1)))
                        .front();
    // One that ended before this position says nothing of those before it.
    Value isPassed = b.both(b.resize(counter, 1), b.below(counter, next));
    return Values{b.add(state[0], b.resize(isPassed, 32)), counter};
  });
}

void Turns::deliver(Value group) {
  auto noteOf = [&](const Mailbox &box, int warp) {
    Values note;
    for (int word = 0; word < Coordinates + store.getTensor().getType().getRank(); word += 4)
      note.append(launch.loadShared({box.notes, warp * OrderScratch::noteBytes + 4 * word},
                                    b.getI32Type(), 4));
    return note;
  };
  auto publish = [&](Value block, Value counter) {
    b.ptxIf(nullptr, "st.relaxed.gpu.global.u32 [$0], $1;", {counterOf(group, block), counter});
  };
  auto hasMail = [&](ValueRange state) {
    Mailbox box = mailboxOf(group, state[0]);
    launch.waitFor(box.full, box.parity, Launch::Wait::Patient);
    return b.compare(LLVM::ICmpPredicate::ne, noteOf(box, 0)[Position], none);
  };
  // The deliveries so far, this courier's counter, and what it knows of the earlier ones.
  Values last = b.loop(Values(4, b.i32(0)), hasMail, [&](ValueRange state) {
    Mailbox box = mailboxOf(group, state[0]);
    Values note = noteOf(box, 0), known = awaitTurn(group, note, state.drop_front(2));
    launch.fenceAsyncProxy();
    for (int warp : llvm::seq(tile::warpsPerGroup))
      sendBuffer(launch, store,
                 bufferOf(launch, store, b.add(b.mul(group, tile::warpsPerGroup), warp), state[0]),
                 ArrayRef(noteOf(box, warp)).drop_front(Coordinates), /*isSender=*/nullptr);
    b.ptxIf(nullptr, "cp.async.bulk.commit_group;", {});
    b.ptxIf(nullptr, "cp.async.bulk.wait_group.read 0;", {});
    b.ptxIf(nullptr, "mbarrier.arrive.shared.b64 _, [$0];", box.empty);
    b.ptxIf(nullptr, "cp.async.bulk.wait_group 0;", {});
    Value reached = b.add(b.mul(note[Position], 2), 2);
    publish(note[Own], reached);
    return Values{b.add(state[0], 1), reached, known[0], known[1]};
  });
  publish(noteOf(mailboxOf(group, last[0]), 0)[Own], b.add(last[1], 1));
}

} // namespace heddle::compiler
