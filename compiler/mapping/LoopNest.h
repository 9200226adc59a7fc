#pragma once

#include "compiler/analysis/Context.h"
#include "compiler/mapping/Accesses.h"

namespace heddle::compiler {

/// An index of an equation along which a window moves, as `x` does in `sum[s](X[2 * x + s])`.
struct Slide {
  Value index;
  /// How far the window moves for each output, and how many elements it has along the way.
  int step = 1, width = 1;
  /// The index of the reduction that runs through those.
  Value offset;
};

/// Why a faster way is closed, and the operation to blame.
struct Refusal {
  Operation *at = nullptr;
  std::string reason;
  /// The faster way would not be faster here.
  bool costsNothing = false;
};

/// An equation as the loops that it stands for: its indices, the products and windows that they
/// make, and how each read walks memory. The planner and the forms both ask here, so they cannot
/// disagree. Answers are remembered, so make a new one after changing the equation.
///
///     O[i, d] = sum[j where j < n](f(sum[e](Q[i, e] * K[t[j // 16], j % 16, e])) * V[j, d])
///
///     orientations()    rows i, columns d, mainloop j; the products are i x j x e and i x d x j
///     findBox(Q)        (i, e): a copy engine can fetch it
///     findPage(K, j)    16: it is a box too, while a step stays within a page
///     findRows(K)       (j, e): with any other step, threads can gather it row by row
class LoopNest {
public:
  LoopNest(expr::EquationOp equation, Context &context)
      : equation(equation), options(context.options), target(context.target), facts(context.facts) {
  }

  // LoopNest.cpp
  /// The points that indices span, on the example.
  double pointsOf(ValueRange indices) const;
  /// The equation's indices, by how close together they lie in what it writes.
  SmallVector<Value> densestFirst() const;
  /// The `p` of a write to `2 * x + p` or `4 * x + p` along its rows.
  Value findInterleaved();
  /// Whether the reductions can be written out in full.
  bool canBeWrittenOut() const;
  /// In the order of the equation's indices. There are none unless it can be written out.
  SmallVector<Slide> slides();
  /// The same for windows that are too long for that, if there are outputs enough to fill the GPU.
  SmallVector<Slide> longSlides();
  /// Whether a product, a window or a batch of tiny products would use each read many times.
  bool reusesOperands();

  // Orientation.cpp
  /// Whether the products are many, and each would leave even the smallest tile nearly empty.
  bool isBatchOfTinyProducts();
  /// The ways to orient the products, judging by indices and types alone. They all tile the same
  /// indices, so there are two at most: one, and the same with its operands swapped.
  SmallVector<Orientation, 2> orientations();

  // Accesses.cpp
  /// For a read that a copy engine can fetch as a box, its tiled indices with the contiguous one
  /// last. With `repackedAlong`, the answer is for a well-aligned copy with that index contiguous.
  std::optional<SmallVector<Value>> findBox(expr::ReadOp read, const ValueSet &tiled,
                                            Value repackedAlong = {});
  /// For a read such as `W[k // 8, n]`, whose rows a copy engine can fetch and each of which serves
  /// several steps along `depth`: how many. Else 1.
  int findRepeat(expr::ReadOp read, Value depth, Value along);
  /// For a read whose rows are aligned but may each lie anywhere, the index that counts them and
  /// the contiguous one.
  std::optional<SmallVector<Value>> findRows(expr::ReadOp read, const ValueSet &tiled);
  /// The size of the pages by which a read walks along the index of a reduction, if it does.
  std::optional<plan::Expr> findPage(expr::ReadOp read, Value index);
  /// The longest step, a power of two, that stays within those pages; 0 if the read has none, or if
  /// the tensor cores could not take so short a step.
  int findPageStep(expr::ReadOp read, Value index);
  /// Whether data chooses where it reads.
  bool isGather(expr::ReadOp read);
  /// The read that a term of a product consists of, if zeros past the end of the tensor mask it,
  /// and its conditions can be met by clearing whole positions along the sum.
  expr::ReadOp findPlainRead(const Product &product, Value term);
  /// Nothing, if the operand must be repacked first. Only A can be computed, in registers.
  std::optional<Operand> findOperand(const Product &product, bool isA, const ValueSet &tiled);

  /// Of several attempts, the refusal of the one that came furthest is kept.
  std::nullopt_t refuse(Refusal why, int progress = std::numeric_limits<int>::max());

  expr::EquationOp equation;
  const Options &options;
  const Target &target;
  Facts &facts;
  Dependence dependence;
  std::optional<Refusal> refusal;

private:
  SmallVector<Slide> collectSlides();
  std::optional<Orientation> orient(Value rows, Value columns);

  int furthest = 0;
};

} // namespace heddle::compiler
