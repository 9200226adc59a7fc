#pragma once

#include "compiler/nvvm/Launch.h"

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
  void run(function_ref<void(Block &)> lowerBlock);
  /// False if `op` has nothing to do with roles.
  bool tryLower(Operation *op);

private:
  struct Ring {
    tile::ChannelOp op;
    /// Variables. `oldest` is the slot that a consumer will release next.
    Value slot, parity, oldest;
  };

  Value barrier(Ring &ring, Value slot, bool isEmpty);

  void defineTiles(Ring &ring, ValueRange tiles);
  void advance(Ring &ring);
  void acquire(tile::AcquireOp acquire);
  void release(Ring &ring);
  void drain();
  void skip(Ring &ring, Value slots);
  void passTurn(bool takes);
  void setRegisters(bool isProducer);
  bool usesTma() { return op.getEngine() == tile::Engine::Tma; }

  Launch &launch;
  Thread &b;
  tile::RolesOp op;
  MapVector<Value, Ring> rings;
  Value storeTurn;
  /// What one thread runs at the very start.
  Block *preparing = nullptr;
};

} // namespace heddle::compiler
