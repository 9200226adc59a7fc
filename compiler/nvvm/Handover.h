#pragma once

#include "compiler/nvvm/Launch.h"

namespace heddle::compiler {

/// Passes the tile of a `tile.put` to a product without making the warps meet. Each says when it
/// has written its part and when its product has ended, and waits for the others only where it
/// must. So one warpgroup can run ahead, and multiply while the other does its scalar work.
class Handover {
public:
  /// Readies the two `mbarrier`s at this place. The block must synchronise before they are used.
  Handover(Launch &launch, int scratch);

  void lower(tile::PutOp op);
  /// Each does nothing unless the operation is that of a product that reads the tile.
  void before(tile::DotOp op);
  void after(tile::AwaitOp op);

private:
  void arrive(Value barrier);

  Launch &launch;
  Thread &b;
  Value full, empty;
  /// A variable.
  Value parity;
};

} // namespace heddle::compiler
