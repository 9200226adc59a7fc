#include "compiler/nvvm/Roles.h"

#include "compiler/analysis/Dependence.h"
#include "compiler/nvvm/Lowerings.h"

namespace heddle::compiler {

using namespace tile;

static WarpRoles divideWarps(Launch &launch, RolesOp op) {
  int tileRegisters = 0;
  for (DotOp dot : collect<DotOp>(op))
    tileRegisters += launch.fragmentOf(dot.getType()).size() +
                     (dot.getScale() ? dot.getColumnAxis().size / 2 : 0);
  return {launch.consumerThreads() / lanesPerWarp, op.getEngine() == Engine::Tma, launch.b.target,
          /*frugal=*/tileRegisters > 128};
}

Roles::Roles(Launch &launch, RolesOp op)
    : launch(launch), b(launch.b), op(op), warps(divideWarps(launch, op)) {
  auto zero = [&] { return b.variable(b.i32(0)); };
  for (auto channel : launch.op.getOps<ChannelOp>())
    rings[channel] = {channel, {zero(), zero()}, {zero(), zero()}, zero()};
  storeTurn = zero();
  isMixed = b.target.hasTma && llvm::any_of(collect<CopyOp>(op), needsThreads);
  launch.description.threadsPerBlock += warps.producerThreads;
  launch.function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                           b.getI32IntegerAttr(warps.blocks));
}

Value Roles::barrier(Ring &ring, Value slot, bool isEmpty) {
  return b.add(launch.sharedAddress(*ring.op.getBarriers() + 8 * isEmpty), b.mul(slot, 16));
}

void Roles::prepare() {
  b.when(b.equal(NVVM::ThreadIdXOp::create(b, b.getI32Type()), 0), [&] {
    for (auto &[channel, ring] : rings)
      for (int slot : llvm::seq<int>(ring.op.getDepth())) {
        int releases = launch.op.getWarps() * (ring.op.getMulticast() ? launch.op.getBlocks() : 1);
        for (auto [isEmpty, count] : {std::pair(false, usesTma() ? 1 : copyingThreads() + isMixed),
                                      std::pair(true, releases)})
          NVVM::MBarrierInitOp::create(b, launch.pointerTo({barrier(ring, b.i32(slot), isEmpty)}),
                                       b.i32(count), Value());
      }
    if (usesTma() || isMixed)
      NVVM::FenceMbarrierInitOp::create(b);
    preparing = b.getBlock();
  });
  if (launch.op.getBlocks() == 1)
    return (void)NVVM::Barrier0Op::create(b);
  NVVM::ClusterArriveRelaxedOp::create(b, mlir::UnitAttr());
  NVVM::ClusterWaitOp::create(b, mlir::UnitAttr());
}

void Roles::setRegisters(bool isProducer) {
  if (!warps.producerRegisters)
    return;
  NVVM::SetMaxRegisterOp::create(b, isProducer ? warps.producerRegisters : warps.consumerRegisters,
                                 isProducer ? NVVM::SetMaxRegisterAction::decrease
                                            : NVVM::SetMaxRegisterAction::increase);
}

void Roles::run(function_ref<void(Block &)> lowerBlock, Turns *turns) {
  if (!warps.producerThreads)
    return lowerBlock(op.getConsumer().front());
  int consumerWarps = launch.consumerThreads() / lanesPerWarp;
  int couriers = turns ? consumerWarps / warpsPerGroup : 0;
  // One thread may not start copies as fast as short steps use them up. A block that shares its SM
  // has neighbours instead, and no registers to spare.
  bool hasRoom =
      warps.producerRegisters || 2 * launch.description.sharedBytes > b.target.sharedBytesPerBlock;
  fillers = usesTma() && !turns && hasRoom ? 2 : 1;
  launch.description.threadsPerBlock = std::max(
      launch.description.threadsPerBlock, (consumerWarps + fillers + couriers) * lanesPerWarp);
  auto inOneThread = [&](Value isChosenWarp, function_ref<void()> body) {
    b.when(isChosenWarp, [&] {
      b.when(NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()), body);
      launch.synchroniseWarp();
    });
  };
  // No block may leave while another can still signal its barriers.
  auto leave = [&] {
    if (launch.op.getBlocks() > 1) {
      NVVM::ClusterArriveRelaxedOp::create(b, mlir::UnitAttr());
      NVVM::ClusterWaitOp::create(b, mlir::UnitAttr());
    }
    return Values();
  };
  auto consume = [&] {
    setRegisters(/*isProducer=*/false);
    lowerBlock(op.getConsumer().front());
    if (llvm::any_of(collect<StoreOp>(op), [](StoreOp store) { return store.getBuffers(); }))
      b.ptxIf(b.equal(launch.lane(), 0), "cp.async.bulk.wait_group.read 0;", {});
    return leave();
  };
  auto produce = [&] {
    setRegisters(/*isProducer=*/true);
    if (usesTma()) {
      filler = b.sub(launch.warp(), consumerWarps);
      inOneThread(b.below(filler, fillers), [&] {
        lowerBlock(op.getProducer().front());
        drain();
      });
      if (turns) {
        Value group = b.sub(launch.warp(), consumerWarps + 1);
        inOneThread(b.below(group, couriers), [&] { turns->deliver(group); });
      }
    } else {
      lowerBlock(op.getProducer().front());
      b.ptxIf(nullptr, "cp.async.wait_all;", {});
    }
    return leave();
  };
  b.choose(b.below(launch.warp(), consumerWarps), consume, produce);

  // Only now are the tensor maps known. Fetching them early hides a trip to memory.
  Thread::InsertionGuard guard(b);
  b.setInsertionPointToStart(preparing);
  for (Value argument : launch.function.front().getArguments())
    if (isa<LLVM::LLVMPointerType>(argument.getType()))
      b.ptxIf(nullptr, "prefetch.tensormap [$0];", argument);
}

void Roles::defineTiles(Ring &ring, Cursor cursor, ValueRange tiles) {
  Value start = b.add(launch.sharedAddress(*ring.op.getScratch()),
                      b.mul(b.get(cursor.slot), ring.op.getType().getSlotBytes()));
  for (Value tile : tiles) {
    launch.define(tile, {start});
    start = b.add(start, cast<SharedType>(tile.getType()).getBytes());
  }
}

void Roles::advance(Ring &ring, Cursor cursor) {
  Value next = b.add(b.get(cursor.slot), 1), wraps = b.equal(next, ring.op.getDepth());
  b.set(cursor.slot, b.select(wraps, b.i32(0), next));
  b.set(cursor.parity, b.bitXor(b.get(cursor.parity), b.resize(wraps, 32)));
}

/// A new barrier passes a wait for the parity before its first, so the first round is free.
void Roles::waitUntilEmpty(Ring &ring, Launch::Wait how) {
  launch.waitFor(barrier(ring, b.get(ring.filled.slot), /*isEmpty=*/true),
                 b.bitXor(b.get(ring.filled.parity), 1), how);
}

/// A slot keeps its filler, which so sees each flip of its parity.
Value Roles::ownsSlot(Ring &ring) {
  return fillers > 1 ? b.equal(b.rem(b.get(ring.filled.slot), fillers), filler) : nullptr;
}

/// Waits for the last release of each slot. A relaxed cluster barrier can overtake another block's
/// release, which faults if it finds this block gone.
void Roles::drain() {
  for (auto &[channel, ring] : rings)
    for (unsigned left = ring.op.getMulticast() ? ring.op.getDepth() : 0; left > 0; --left) {
      b.when(ownsSlot(ring), [&] { waitUntilEmpty(ring, Launch::Wait::Eager); });
      advance(ring, ring.filled);
    }
}

void Roles::acquire(AcquireOp acquire) {
  Ring &ring = rings[acquire.getChannel()];
  waitUntilEmpty(ring, warps.producerThreads ? Launch::Wait::Patient : Launch::Wait::Eager);
  defineTiles(ring, ring.filled, acquire.getTiles());
  int bytes = 0;
  for (Operation *user : acquire->getUsers())
    if (SharedType tile = cast<CopyOp>(user).getTarget().getType(); goesByTma(cast<CopyOp>(user)))
      bytes += tile.getRows() * tile.getRowBytes();
  if (usesTma() || isMixed)
    b.ptxIf(isMixed ? isFirstCopier() : nullptr,
            "mbarrier.arrive.expect_tx.shared.b64 _, [$0], $1;",
            {fullBarrier(ring, ring.filled), b.i32(bytes)});
}

void Roles::copy(CopyOp copy) {
  Ring &ring = rings[copy.getTarget().getDefiningOp<AcquireOp>().getChannel()];
  if (!goesByTma(copy))
    return copyAsync(launch, copy, copyingThreads());
  b.when(isMixed ? isFirstCopier() : nullptr,
         [&] { copyByTma(launch, copy, fullBarrier(ring, ring.filled)); });
}

void Roles::fill(CommitOp commit) {
  Ring &ring = rings[commit.getChannel()];
  Operation *first = commit;
  while (!isa<AcquireOp>(first))
    first = first->getPrevNode();
  b.when(ownsSlot(ring), [&] {
    acquire(cast<AcquireOp>(first));
    for (Operation *each = first; each != commit; each = each->getNextNode())
      if (isa<CopyOp>(each))
        copy(cast<CopyOp>(each));
  });
  if (!usesTma())
    b.ptxIf(nullptr, "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];",
            fullBarrier(ring, ring.filled));
  advance(ring, ring.filled);
}

static bool isWgmma(Operation *op) {
  auto dot = dyn_cast<DotOp>(op);
  return dot && dot.getUnit() == Unit::Wgmma;
}

/// Whether lanes may still be loading from a slot at its release. They are not if what they load
/// goes into a `wgmma` on that slot, which has been awaited.
static bool isReadByLanes(ChannelOp channel) {
  return llvm::any_of(channel->getUsers(), [&](Operation *wait) {
    if (!isa<WaitOp>(wait))
      return false;
    DenseSet<Operation *> awaited;
    for (Operation *user : tile::readersOf(wait))
      if (isWgmma(user))
        awaited.insert_range(coneOf(user->getResults(), user->getParentOp()));
    return !llvm::all_of(tile::readersOf(wait),
                         [&](Operation *user) { return awaited.contains(user); });
  });
}

void Roles::release(Ring &ring) {
  Value slot = b.get(ring.oldest), empty = barrier(ring, slot, /*isEmpty=*/true),
        lane = launch.lane();
  // Lanes that read the slot themselves must all have done so.
  if (isReadByLanes(ring.op)) {
    // An arrival can overtake loads that are still queued, and TMA would then write under them.
    if (usesTma() || isMixed)
      launch.fenceAsyncProxy();
    launch.synchroniseWarp();
  }
  if (ring.op.getMulticast()) {
    int blocks = launch.op.getBlocks();
    b.ptxIf(b.below(lane, blocks), "mbarrier.arrive.shared::cluster.b64 _, [$0];",
            launch.inBlock(empty, b.rem(lane, blocks)));
  } else {
    b.ptxIf(b.equal(lane, 0), "mbarrier.arrive.shared.b64 _, [$0];", empty);
  }
  Value next = b.add(slot, 1);
  b.set(ring.oldest, b.select(b.equal(next, ring.op.getDepth()), b.i32(0), next));
}

void Roles::skip(Ring &ring, Value slots) {
  Value next = b.add(b.get(ring.used.slot), slots);
  b.set(ring.used.parity,
        b.bitXor(b.get(ring.used.parity), b.rem(b.div(next, ring.op.getDepth()), 2)));
  for (Value variable : {ring.used.slot, ring.oldest})
    b.set(variable, b.rem(next, ring.op.getDepth()));
}

/// Each warpgroup waits at a barrier of its own, which the one before it arrives at.
void Roles::passTurn(bool takes) {
  constexpr int firstBarrier = 2;
  int groups = launch.consumerThreads() / tile::threadsPerGroup;
  Value group = b.div(launch.warp(), warpsPerGroup), pair = b.i32(2 * tile::threadsPerGroup);
  if (takes)
    return (void)NVVM::BarrierOp::create(b, Type(), b.add(group, firstBarrier), pair, nullptr,
                                         Value());
  Value next = b.select(b.equal(group, groups - 1), b.i32(0), b.add(group, 1));
  b.ptxIf(nullptr, "bar.arrive $0, $1;", {b.add(next, firstBarrier), pair});
}

bool Roles::tryLower(Operation *other) {
  if (auto store = dyn_cast<StoreOp>(other); store && (!store.getBuffers() || store.getAdds()))
    return false;
  bool isHandled = true;
  TypeSwitch<Operation *>(other)
      .Case<ChannelOp, AcquireOp, CopyOp>([](Operation *) {})
      .Case([&](CommitOp commit) { fill(commit); })
      .Case([&](WaitOp wait) {
        Ring &ring = rings[wait.getChannel()];
        launch.waitFor(fullBarrier(ring, ring.used), b.get(ring.used.parity));
        if (!usesTma() && llvm::any_of(tile::readersOf(wait), isWgmma))
          launch.fenceAsyncProxy();
        defineTiles(ring, ring.used, wait.getTiles());
        advance(ring, ring.used);
      })
      .Case([&](ReleaseOp signal) { release(rings[signal.getChannel()]); })
      .Case([&](SkipOp signal) {
        skip(rings[signal.getChannel()], launch.scalarOf(signal.getSlots()));
      })
      .Case<TakeTurnOp, PassTurnOp>([&](Operation *turn) { passTurn(isa<TakeTurnOp>(turn)); })
      .Case([&](StoreOp store) { storeByTma(launch, store, storeTurn); })
      .Default([&](Operation *) { isHandled = false; });
  return isHandled;
}

} // namespace heddle::compiler
