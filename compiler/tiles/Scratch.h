#pragma once

#include "dialects/tile/Tile.h"

/// How operations use the shared memory that they are given. Both the pass that allocates it and
/// the lowering that addresses it go by these.
namespace heddle::compiler {

/// All buffered stores of a launch take their turns in the same buffers, which are this large.
inline int storeBufferBytes(tile::LaunchOp launch) {
  int bytes = 0;
  launch.walk([&](tile::StoreOp store) {
    if (store.getShape())
      bytes = std::max(bytes, cast<tile::SharedType>(*store.getShape()).getBytes());
  });
  return bytes;
}

/// The bytes that a value takes on its way through shared memory.
inline int scratchBytesOf(Type type) { return std::max(storageBits(expr::dtypeOf(type)), 8) / 8; }

/// The input, row-major with the first axis innermost. Rows are an odd number of words apart, so
/// that neither rows nor columns meet in a bank.
struct RenameScratch {
  explicit RenameScratch(tile::RenameOp op) : elementBytes(scratchBytesOf(op.getType())) {
    int64_t first = op.getInput().getType().getShape().front();
    rows = op.getType().getNumElements() / first;
    pitch = first + std::max(4 / elementBytes, 1);
  }
  int64_t bytes() const { return rows * pitch * elementBytes; }

  int elementBytes;
  int64_t rows, pitch;
};

/// For each result, the partial result of each warp along the axis; then a barrier, and those of
/// each block.
struct ReduceScratch {
  explicit ReduceScratch(tile::ReduceOp op) : elementBytes(scratchBytesOf(op.getType())) {
    auto launch = op->getParentOfType<tile::LaunchOp>();
    if (tile::findAxis(op.getType(), op.getAxisAttr()))
      return;
    for (tile::Axis axis : tile::axesOf(op.getType()))
      results *= axis.size;
    warpMask = launch.getLayout(op.getAxisAttr()).getThreadMask() & -tile::lanesPerWarp;
    warps = 1 << llvm::popcount<unsigned>(warpMask);
    blocks = op.getCluster() ? launch.getBlocks() : 1;
  }
  int64_t warpBytes() const {
    return warps > 1 ? llvm::alignTo(results * warps * elementBytes, 16) : 0;
  }
  int64_t blockOffset() const { return warpBytes() + 16; }
  int64_t blockBytes() const { return results * blocks * elementBytes; }
  int64_t bytes() const { return blocks > 1 ? blockOffset() + blockBytes() : warpBytes(); }

  int elementBytes, warpMask = 0, warps = 1, blocks = 1;
  int64_t results = 1;
};

} // namespace heddle::compiler
