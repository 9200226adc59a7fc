#pragma once

#include "compiler/mapping/Resources.h"
#include "compiler/nvvm/Lowerings.h"
#include "compiler/nvvm/Turns.h"

namespace heddle::compiler {

/// The producer and the consumers of a launch, and the rings between them.
///
/// Each slot of a ring has two `mbarrier`s. `full` flips when the producer's copies have landed,
/// and `empty` when every consumer warp has released the slot. A role remembers which slot is next
/// and how often it has been round, and waits for the flip of that parity.
class Roles {
public:
  Roles(Launch &launch, tile::RolesOp op);

  /// Readies the barriers. It touches no device memory, so it can run before the last launch ends.
  void prepare();
  /// With `turns`, further warps of the producer are its couriers.
  void run(function_ref<void(Block &)> lowerBlock, Turns *turns);
  /// False if `op` has nothing to do with roles.
  bool tryLower(Operation *op);

private:
  /// Variables: the next slot, and the parity of the round.
  struct Cursor {
    Value slot, parity;
  };
  struct Ring {
    tile::ChannelOp op;
    Cursor filled, used;
    /// A variable: the slot that a consumer will release next.
    Value oldest;
  };

  Value barrier(Ring &ring, Value slot, bool isEmpty);

  Value fullBarrier(Ring &ring, Cursor cursor) { return barrier(ring, b.get(cursor.slot), false); }
  void waitUntilEmpty(Ring &ring, Launch::Wait how);
  void defineTiles(Ring &ring, Cursor cursor, ValueRange tiles);
  void advance(Ring &ring, Cursor cursor);
  void acquire(tile::AcquireOp acquire);
  void release(Ring &ring);
  /// Null if there is one filler.
  Value ownsSlot(Ring &ring);
  void drain();
  void skip(Ring &ring, Value slots);
  void passTurn(bool takes);
  void setRegisters(bool isProducer);
  int copyingThreads() {
    return warps.producerThreads ? warps.producerThreads : launch.consumerThreads();
  }
  bool usesTma() { return op.getEngine() == tile::Engine::Tma; }
  bool goesByTma(tile::CopyOp copy) { return usesTma() || (isMixed && !needsThreads(copy)); }
  void copy(tile::CopyOp copy);
  /// Lowers the `tile.acquire` and the copies in front of `commit` too.
  void fill(tile::CommitOp commit);
  Value isFirstCopier() { return b.equal(b.rem(launch.thread, copyingThreads()), 0); }

  Launch &launch;
  Thread &b;
  tile::RolesOp op;
  WarpRoles warps;
  /// Threads copy only what they must, and one of them starts TMA for the rest.
  bool isMixed = false;
  /// The warps that drive TMA, which share out the slots; and which of them this is.
  int fillers = 1;
  Value filler;

  MapVector<Value, Ring> rings;
  Value storeTurn;
  /// What one thread runs at the very start.
  Block *preparing = nullptr;
};

} // namespace heddle::compiler
