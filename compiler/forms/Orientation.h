#pragma once

#include "compiler/Context.h"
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
/// index, or the index of the reduction around them, called the stream:
///
///                           rows  columns  stream
///     Y[m, n] = X W          m      n
///     O[i, d] = f(Q K) V     i      d        j     (columns of Q K, and depth of the other)
///     y[i] = max[j](X C)     i               j
struct Orientation {
  Value rows, columns, stream;
  SmallVector<Product> products;

  /// Passes that could not be merged each have a stream of their own, of the same extent.
  bool isStream(Value index) const;
  ValueSet tiledIndices() const;
  /// Whether one product feeds another.
  bool isChained() const { return columns && stream; }
};

/// Whether the products are many, and each would leave even the smallest tile nearly empty.
bool isBatchOfTinyProducts(expr::EquationOp equation, const Facts &facts);

/// The ways to orient the products, judging by indices and types alone. They all tile the same
/// indices, so there are two at most: one, and the same with its operands swapped.
SmallVector<Orientation, 2> findOrientations(expr::EquationOp equation, const Facts &facts);

/// Under `min` or `max`, the reduction's extent is a multiple of this, and no step may overhang it.
constexpr int longestSemiringStep = 32;
/// No step along a sum is longer.
constexpr int widestStep = 256;
/// A contiguous index of this length keeps the threads of a block busy by itself.
constexpr int longRun = 256;

/// The number of a part bounds its reduction's loop, so a block can have only one.
inline bool numbersParts(Value index) {
  return index && llvm::any_of(index.getUsers(), llvm::IsaPred<expr::ReduceOp>);
}

/// Whether a step of several values of the index stays within a part, if its reduction is split.
inline bool canBeTiled(Value index) {
  auto loop = cast<expr::ReduceOp>(index.getParentBlock()->getParentOp());
  return !loop.getPart() || index != loop.getIndices().back() ||
         loop.getChunk()->knownDivisor() % widestStep == 0;
}

/// Whether tensor cores multiply values of this type.
inline bool usesTensorCores(DType type) { return type != DType::f32 && type != DType::i32; }

/// For a read that a copy engine can fetch as a box, its tiled indices with the contiguous one
/// last. If `isRepacked`, the answer is for a well-aligned copy with that index contiguous.
std::optional<SmallVector<Value>> findBox(expr::ReadOp read, const ValueSet &tiled,
                                          Dependence &dependence, Facts &facts,
                                          Value repackedAlong = {});

/// Whether zeros may be written over the shared tile of an operand's read, at each step.
bool canBeCleared(expr::ReadOp read, expr::AccumulateOp product);

/// The read that a term of a product consists of, if zeros past the end of the tensor mask it, and
/// its conditions can be met by clearing whole positions along the sum.
expr::ReadOp findPlainRead(const Product &product, Value term);

/// The tensor that a read's is only an aligned copy of, if `cp.async` could read that too.
Value findOriginal(expr::ReadOp read);
constexpr llvm::StringLiteral originalAttribute = "original";

/// How an operand reaches the product.
struct Operand {
  /// Set if the operand is this read, straight from shared memory.
  expr::ReadOp direct;
  /// The reads that go through shared memory, each with its box.
  SmallVector<std::pair<expr::ReadOp, SmallVector<Value>>, 1> staged;
};

/// Nothing, if the operand must be repacked first. Only A can be computed, in registers.
std::optional<Operand> findOperand(const Product &product, bool isA, const ValueSet &tiled,
                                   Dependence &dependence, Context &context);

} // namespace heddle::compiler
