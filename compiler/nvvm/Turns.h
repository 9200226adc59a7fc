#pragma once

#include "compiler/nvvm/Launch.h"

namespace heddle::compiler {

/// The order in which blocks add to the same places; see `tile.order`.
///
/// Each warp has a counter. Twice `p` there says that this warp and those of all earlier blocks
/// have made their additions at positions below `p`, and the low bit that this one will make no
/// more. The additions are atomic, so the counters need order nothing else.
class Turns {
public:
  /// Draws the block's ticket. All its threads must come here.
  Turns(Launch &launch, tile::OrderOp op);

  void lower(tile::OrderOp op);

  Value ticket;

private:
  Value counterOf(tile::OrderOp op, Value block);

  Launch &launch;
  Thread &b;
  /// Variables: how many earlier blocks are known to be done, the counter of the one before those,
  /// and what this warp can vouch for once its latest addition has landed.
  Value passed, seen, reached;
};

} // namespace heddle::compiler
