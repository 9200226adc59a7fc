#pragma once

#include "compiler/nvvm/Launch.h"

namespace heddle::compiler {

/// Addresses within a swizzled tile.
///
/// A position is a thread's part plus a register's constant part, in rows and in bytes along a row.
/// The swizzle XORs the low bits of the row into the number of the 16-byte piece. The two parts
/// share no bits, so each can be swizzled by itself, and a register then costs one XOR at most.
class SharedTile {
public:
  SharedTile(Launch &launch, tile::SharedType type, Value start);

  /// Sets the thread's part outright, or from the layouts of the tile's axes.
  SharedTile &from(Value row, Value byte);
  SharedTile &fromLayouts();
  /// For `ldmatrix` and `stmatrix`: a warp moves blocks of 16 by 32 bytes, and each lane names one
  /// piece of 16 bytes. `spread` is the axes along which a fragment has 8 lanes, outermost first.
  /// A block's registers go along those first, or else across them.
  SharedTile &fromMatrixLanes(ArrayRef<tile::Axis> spread, bool isAcrossFirst = false);

  SharedAddress at(int row, int byte);
  SharedAddress at(const Offsets &offsets);

  /// The four registers of the block at `offsets`.
  Values loadMatrices(const Offsets &offsets);
  void storeMatrices(const Offsets &offsets, ValueRange registers);

private:
  SharedTile &fromThread(Value thread, Value moreRows, Value moreBytes);

  Launch &launch;
  Thread &b;
  tile::SharedType type;
  SmallVector<tile::Axis> axes;
  int bits, panel;
  /// The bits of an offset that the swizzle changes.
  int swizzle;
  bool isTransposed = false;
  Value start, swizzled;
  DenseMap<int, Value> bases;
};

} // namespace heddle::compiler
