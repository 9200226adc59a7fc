#pragma once

#include "compiler/nvvm/Launch.h"

namespace heddle::compiler {

/// The order in which blocks add to the same places; see `tile.order`.
///
/// Waiting for a turn and for TMA would take a quarter of a consumer's time. So it only leaves its
/// share in a buffer, with a note of where that goes, and a spare warp of the producer is the
/// *courier* of each warpgroup.
///
/// Each courier has a counter. Twice `p` there says that this one and those of all earlier blocks
/// have made their additions at positions below `p`, and the low bit that this one will make no
/// more. The additions are atomic, so the counters need order nothing else.
class Turns {
public:
  /// Draws the block's ticket. All its threads must come here.
  Turns(Launch &launch, tile::OrderOp op);
  void lower(tile::OrderOp op);
  /// For a store that adds, which follows its `tile.order`.
  void lower(tile::StoreOp op);
  /// The whole program of a courier's one thread.
  void deliver(Value group);

  Value ticket;

private:
  /// For each buffer of a warpgroup: two `mbarrier`s, a note from each warp, and the present round.
  struct Mailbox {
    Value full, empty, notes, parity;
  };

  Mailbox mailboxOf(Value group, Value turn);
  /// Waits until the next one is free.
  Mailbox acquire();
  void post(tile::OrderOp op, function_ref<Values()> fill);
  /// Gives how many earlier blocks are known to be done, and the counter of the one before those.
  Values awaitTurn(Value group, ValueRange note, ValueRange known);
  Value counterOf(Value group, Value block);

  Launch &launch;
  Thread &b;
  tile::OrderOp first, latest;
  tile::StoreOp store;
  int slots;
  /// A variable of the consumers: the notes so far.
  Value posted;
};

} // namespace heddle::compiler
