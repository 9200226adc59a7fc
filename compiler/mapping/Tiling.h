#pragma once

#include "compiler/analysis/Dependence.h"

/// How an equation is laid out on tiles: all that the tile generator is told.
namespace heddle::compiler {

struct IndexTiling {
  tile::Axis axis;
  /// The blocks of a cluster that take neighbouring tiles, and how far apart their ranks are.
  int blocks = 1, rankStride = 1;
  /// One step covers the extent, so there is no loop.
  bool isWhole = false;
  /// Its axis is exactly its extent, and its reduction steps along another tiled index.
  bool isInner = false;
  /// The axis's layout, if the form decides it.
  SmallVector<tile::Digit> digits;
  /// While the axis is that of a slice, the size of the whole tile.
  int unsliced = 0;

  /// How far the cluster moves in one step.
  int span() const { return (unsliced ? unsliced : axis ? axis.size : 1) * blocks; }
};

/// A read that goes through shared memory.
struct Staging {
  /// The tiled indices in the order of the shared tile, the contiguous one last.
  SmallVector<Value> indices;
  int depth = 1, peers = 1;
  /// If its rows are gathered, how many the copying threads take at once.
  int gathered = 0;
  /// Each row serves this many values of the first index.
  int repeat = 1;
  /// What the product reads, which may be wider than what is staged.
  Type element;
  /// An earlier read whose shared tile begins with this one's.
  Operation *owner = nullptr;
};

/// The columns of a sparse operand whose metadata, a bit for each, fills the narrowest box.
constexpr int metadataColumns = 128;

struct ProductTiling {
  /// Which term gives the rows.
  int sideA = 0;
  /// That term is cut into this many of the other's type.
  int pieces = 1;
  /// For each term, the read whose shared tile is the operand itself, if there is one.
  std::array<expr::ReadOp, 2> direct;
  /// The tensor cores' sum is added to the real one after each step, as FP8 needs.
  bool isPromoted = false;
};

/// Whether TMA can store a slice of an epilogue, whose rows in memory must have 32 bytes.
inline bool fillsBox(bool isSwapped, int64_t columns, int bits) {
  return isSwapped || columns * bits >= 256;
}

struct Tiling {
  expr::EquationOp equation;
  /// An index that is not here takes one value at a time.
  DenseMap<Value, IndexTiling> indices;
  /// The equation's indices that blocks divide among them, the fastest first.
  SmallVector<Value> grid;
  /// The others, which each block walks once its reductions are done.
  SmallVector<Value> swept;
  /// The index of the equation's scans, which each block walks around all else.
  Value scanned;
  /// The work of a tile grows along this index, or else `shrinks`, and the longest start first. A
  /// persistent block takes them in pairs, one from each end.
  Value balanced;
  bool shrinks = false;
  /// Indices that limit a reduction. Their values run side by side, since their results may
  /// interleave in memory, and each block gets them in turn, since their work differs.
  SmallVector<Value> phases;
  int consumers = 1;

  /// The indices of reductions that are written out, and their extents; or, if the reductions loop
  /// over pieces, how many values a piece has.
  DenseMap<Value, int> unrolled;
  bool loopsOverPieces = false;

  DenseMap<Operation *, Staging> staged;
  /// Reads that are contiguous along another axis than the writes are.
  DenseSet<Operation *> transposed;

  DenseMap<Operation *, ProductTiling> products;
  SmallVector<Value> rows;
  /// The staged read that is also the second factor of the `expr.across`, if there is one.
  Operation *acrossOwner = nullptr;
  /// What follows a product is done a slice of these columns at a time, to save registers. What is
  /// left over goes in narrower powers of two.
  Value sliced;
  int sliceWidth = 0;
  /// The writes that go through shared memory and TMA, and each warp's buffers for them.
  DenseSet<Operation *> buffered;
  int buffers = 0;
  /// Those that TMA cannot do, and that go through shared memory to be stored in long runs.
  DenseSet<Operation *> turned;
};

/// Gives each tiled index of an equation an axis with a name of its own.
class AxisNames {
public:
  tile::Axis make(Value index, int size);

private:
  DenseSet<StringAttr> taken;
};

} // namespace heddle::compiler
