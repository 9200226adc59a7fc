#pragma once

#include "compiler/mapping/Orientation.h"

namespace heddle::compiler {

/// `index // size` or `index % size`. A paged read, such as `K[table[j // 64], j % 64, d]`, is a
/// plain box as long as a tile stays within one page.
struct PageSplit {
  Value index;
  plan::Expr size;
};
std::optional<PageSplit> matchPageSplit(Value value, expr::Function function);

/// How an operand reaches the product.
struct Operand {
  /// Set if the operand is this read, straight from shared memory.
  expr::ReadOp direct;
  /// The reads that go through shared memory, each with its box.
  SmallVector<std::pair<expr::ReadOp, SmallVector<Value>>, 1> staged;
  /// Threads find the place of each row of the direct read; and they widen its values.
  bool isGathered = false, isWidened = false;
};

/// Whether zeros may be written over the shared tile of an operand's read, at each step, where a
/// condition fails.
bool canBeCleared(expr::ReadOp read, expr::AccumulateOp product, Value condition,
                  Dependence &dependence);

/// The tensor that a read's is only an aligned copy of, if `cp.async` could read that too.
Value findOriginal(expr::ReadOp read);

} // namespace heddle::compiler
