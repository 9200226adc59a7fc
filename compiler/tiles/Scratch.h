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

/// The input, row-major.
///
/// What was loaded has its runs along one axis and is wanted along another, so it passes an element
/// at a time, and rows are an odd number of words apart: neither rows nor columns meet in a bank. A
/// product's result lies as it will be stored, and passes by the run.
struct RenameScratch {
  explicit RenameScratch(tile::RenameOp op);
  int64_t bytes() const { return rows * pitch * elementBytes; }

  /// Positions among the input's axes, the innermost first.
  SmallVector<int> order;
  int elementBytes;
  int64_t rows, pitch;
  bool movesRuns, staysInWarp;
};

inline RenameScratch::RenameScratch(tile::RenameOp op)
    : order(llvm::to_vector(llvm::seq<int>(op.getNames().size()))),
      elementBytes(scratchBytesOf(op.getType())),
      movesRuns(!op.getInput().getDefiningOp<tile::LoadOp>()) {
  auto launch = op->getParentOfType<tile::LaunchOp>();
  tile::RegistersType input = op.getInput().getType();
  auto maskOf = [&](Attribute name) {
    return launch.getLayout(cast<StringAttr>(name)).getThreadMask();
  };
  // A short axis would make rows that are mostly padding.
  auto lowestBitOf = [&](int axis) {
    return input.getShape()[axis] < 8 ? 32
                                      : llvm::countr_zero<uint32_t>(maskOf(op.getNames()[axis]));
  };
  if (movesRuns)
    std::iter_swap(order.begin(), std::ranges::min_element(order, {}, lowestBitOf));
  auto warpsOf = [&](Attribute name) {
    ArrayRef<tile::Digit> digits = launch.getLayout(cast<StringAttr>(name)).getDigits();
    return digits.drop_until(
        [](tile::Digit digit) { return digit.threadStride >= tile::lanesPerWarp; });
  };
  staysInWarp =
      movesRuns && llvm::all_of(llvm::zip(input.getNames(), op.getNames()), [&](auto names) {
        return warpsOf(std::get<0>(names)) == warpsOf(std::get<1>(names));
      });
  int64_t first = input.getShape()[order[0]];
  rows = input.getNumElements() / first;
  pitch = !movesRuns ? first + std::max(4 / elementBytes, 1)
                     : llvm::alignTo(first, 16 / std::gcd(elementBytes, 16)) +
                           std::max(16 / elementBytes, staysInWarp ? 8 : 1);
}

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

/// The block's ticket, and for each buffer of each warpgroup two barriers and a note from each of
/// its warps.
struct OrderScratch {
  static constexpr int ticketBytes = 16, noteBytes = 32;
  static constexpr int mailboxBytes = 16 + tile::warpsPerGroup * noteBytes;
  static int64_t bytes(int warps, int64_t buffers) {
    return ticketBytes + warps / tile::warpsPerGroup * buffers * mailboxBytes;
  }
};

/// For each state and each warp along the axis, that warp's step: a word for each of its parts.
struct ScanScratch {
  explicit ScanScratch(tile::ScanOp op)
      : elementBytes(scratchBytesOf(op.getType(0))),
        parts(1 + bool(op.getDecay()) + bool(op.getRestart())) {
    for (tile::Axis axis : tile::axesOf(op.getStart()))
      states *= axis.size;
    auto launch = op->getParentOfType<tile::LaunchOp>();
    warpMask = launch.getLayout(op.getAxisAttr()).getThreadMask() & -tile::lanesPerWarp;
    warps = 1 << llvm::popcount<unsigned>(warpMask);
  }
  int64_t bytes() const { return warps > 1 ? states * parts * warps * elementBytes : 0; }

  int elementBytes, parts, warpMask = 0, warps = 1;
  int64_t states = 1;
};

} // namespace heddle::compiler
