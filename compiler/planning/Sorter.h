#pragma once

#include "compiler/analysis/Facts.h"
#include "compiler/equations/EquationBuilder.h"

namespace heddle::compiler {

/// Rows of keys, to be put in ascending order with equals by position. A key is one or more
/// unsigned words, the most significant first.
struct Keys {
  plan::Expr length;
  SmallVector<int> bits;
  std::function<Value(ValueRange row, Value position, int word)> at;
};

/// Builds the equations and the sorts that order rows of any length.
class Sorter {
public:
  /// Writes what is wanted of an element, given where it goes and where it was. Both are -1 for an
  /// element that only fills a block. `key` is its first word.
  using Finish = function_ref<void(ValueRange row, Value place, Value origin, Value key)>;

  Sorter(EquationBuilder &b, ArrayRef<Builder::IndexSpec> rows, Facts &facts)
      : b(b), rows(rows), facts(facts) {}

  bool fitsBlock(const Keys &keys);
  void sort(const Keys &keys, Finish finish);
  /// Whether `sortFirst` would save most of a sort.
  bool areFew(const Keys &keys, const plan::Expr &count) const;
  /// Only places below `count` are right, and later ones may be left out.
  void sortFirst(const Keys &keys, const plan::Expr &count, Finish finish);
  /// A tensor with, for each row, the position of the element that goes to one place.
  Value select(const Keys &keys, function_ref<Value(ValueRange row)> place);

  SmallVector<Builder::IndexSpec> rowsAnd(ArrayRef<Builder::IndexSpec> more) const;
  void write(Value value, Value tensor, ValueRange row, Value position);

private:
  using KeyAt = function_ref<Value(ValueRange row, Value position)>;
  using Move = function_ref<void(ValueRange row, Value place, Value from, Value key)>;

  void launch(ArrayRef<Builder::IndexSpec> more,
              function_ref<void(ValueRange row, ValueRange own)> body);
  Value digitOf(Value key, int shift, int bits);
  void sortInBlock(const plan::Expr &length, int bits, KeyAt keyAt, Move move);
  void sortByDigit(const plan::Expr &length, int shift, int bits, KeyAt keyAt, Move move);
  int bitsOfPositions(const plan::Expr &length, int unit);

  EquationBuilder &b;
  SmallVector<Builder::IndexSpec> rows;
  Facts &facts;
};

} // namespace heddle::compiler
