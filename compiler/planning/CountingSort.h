#pragma once

#include "compiler/analysis/Facts.h"
#include "dialects/Builder.h"

namespace heddle::compiler {

/// Equations that sort the points of some indices, called rows, by a key below `count`. Each key's
/// rows fill whole tiles, so there are gaps; all keys out of range count as the key `count`. The
/// number of tiles follows from sizes alone, and those past the last are unused.
class CountingSort {
public:
  /// Whether all places have 32 bits.
  static bool fits(ValueRange rows, const plan::Expr &count, Facts &facts);
  /// Builds them in front of the equation that computes `key`.
  CountingSort(expr::EquationOp user, Value key, ValueRange rows, const plan::Expr &count,
               const Facts &facts);

  Value keyOf(Builder &b, Value tile) const;
  Value isUsed(Builder &b, Value keyOfTile) const;
  /// A value for each index. In a gap, the first is past its extent.
  SmallVector<Value> rowAt(Builder &b, Value tile, Value row) const;
  /// The tile, and the row within it.
  SmallVector<Value> placeOf(Builder &b, ValueRange indices) const;

  int tileRows;
  plan::Expr tiles;

private:
  plan::Expr count;
  SmallVector<plan::Expr> extents;
  Value keys, order, places;
};

} // namespace heddle::compiler
