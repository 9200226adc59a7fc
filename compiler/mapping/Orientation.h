#pragma once

#include "compiler/analysis/Dependence.h"

namespace heddle::compiler {

/// One product of an equation, as the hardware sees it: A[rows, depth] times B[columns, depth].
struct Product {
  expr::AccumulateOp op;
  int sideA = 0;
  Value columns, depth;

  Value a() const { return expr::AccumulateOp(op).getTerms()[sideA]; }
  Value b() const { return expr::AccumulateOp(op).getTerms()[1 - sideA]; }
  /// What the hardware multiplies.
  DType type() const { return expr::dtypeOf(b()); }
  /// An `f32` A meets a `bf16` B as the three `bf16` numbers that it is the sum of.
  int pieces() const { return expr::dtypeOf(a()) == DType::f32 && type() == DType::bf16 ? 3 : 1; }
  expr::ReduceOp loop() const { return cast<expr::ReduceOp>(op->getParentOp()); }
};

/// Which indices are the rows and columns of an equation's products.
///
/// All products share the rows, which are an index of the equation. Their columns are another such
/// index, or the index of the reduction around them, called the mainloop:
///
///                           rows  columns  mainloop
///     Y[m, n] = X W          m      n
///     O[i, d] = f(Q K) V     i      d        j     (columns of Q K, and depth of the other)
///     y[i] = max[j](X C)     i               j
struct Orientation {
  Value rows, columns, mainloop;
  SmallVector<Product> products;

  /// Passes that could not be merged each have a mainloop of their own, of the same extent.
  bool isMainloop(Value index) const;
  ValueSet tiledIndices() const;
  /// Whether one product feeds another.
  bool isBackToBack() const { return columns && mainloop; }
};

/// Under `min` or `max`, the reduction's extent is a multiple of this, and no step may overhang it.
constexpr int longestSemiringStep = 32;
/// No step along a sum is longer.
constexpr int widestStep = 256;
/// No tile of a product has more rows or columns, which is the limit of `wgmma` and of a TMA box.
constexpr int widestTile = 256;
/// A contiguous index of this length keeps the threads of a block busy by itself.
constexpr int longRun = 256;

/// The number of a part, or of a phase, bounds its reduction's loop, so a block can have only one.
bool numbersParts(Value index);

/// Whether a step of several values of the index stays within a part, if its reduction is split,
/// and within its limit.
inline bool canBeTiled(Value index) {
  auto loop = cast<expr::ReduceOp>(index.getParentBlock()->getParentOp());
  return !limitOf(index) && (!loop.getPart() || index != loop.getIndices().back() ||
                             loop.getChunk()->knownDivisor() % widestStep == 0);
}

/// Whether tensor cores multiply values of this type.
inline bool usesTensorCores(DType type) { return type != DType::f32 && type != DType::i32; }

} // namespace heddle::compiler
