#pragma once

#include "compiler/analysis/Dependence.h"

namespace heddle::compiler {

/// A block sorts each row in shared memory, a digit at a time. Each warp holds a stretch of the
/// row, `items` keys in each of its lanes. Short rows share a block, and each thread counts the
/// keys that come before its own.
struct SortMapping {
  static constexpr int longestRow = 8192, longestCounted = 128, digitBits = 8,
                       digits = 1 << digitBits;

  expr::EquationOp equation() const { return cast<expr::EquationOp>(order->getParentOp()); }
  int passes() const { return llvm::divideCeil(expr::OrderOp(order).getBits(), digitBits); }

  expr::OrderOp order;
  plan::Expr rows;
  int items = 0;
  /// The threads of each short row, or 0 for long ones.
  int counted = 0;
};

} // namespace heddle::compiler
