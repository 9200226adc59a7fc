#pragma once

#include "compiler/lanes/LaneBuilder.h"

namespace heddle::compiler {

/// Arithmetic on the values of the problems that a lane works on: one as it is, or two in the
/// halves of a word. A half holds its value plus 2^15, so that no sum within range carries into the
/// other half, and a 32-bit instruction can add to both. Only addends lack that bias.
class PackedArithmetic {
public:
  PackedArithmetic(LaneBuilder &b, int count) : b(b), count(count) {}

  bool isPacked() const { return count == 2; }
  /// From one value for each problem, without the bias.
  Value join(ValueRange values) const;
  /// Adds the bias, or takes it off.
  Value flip(Value word) const;
  Value zero(DType type) const { return flip(b.constant(int64_t(0), type)); }
  /// Adds the same number to each problem's value.
  Value shift(Value x, Value addend) const;
  Value splat(Value value) const { return flip(join(Scalars(count, value))); }
  /// One half of a word without the bias, as an `i32`.
  Value half(Value word, int which) const;
  Value combine(expr::Combiner how, Value x, Value y) const;
  /// With one condition for each problem; null ones are true.
  Value select(ValueRange conditions, Value x, Value y) const;
  Value neutral(expr::Combiner how, DType type) const;

  LaneBuilder &b;
  int count;
};

struct Problem {
  /// Its place in the parallel dimensions, which is in range even if it is not valid.
  Scalars batch;
  Value isValid;
  /// How many of its rows are needed.
  Value rows;
};

/// A point of a wavefront. The row and the column may be null if nothing that is asked needs them.
PointEmitter pointAt(LaneBuilder &b, Wavefront &wavefront, ValueRange batch, Value row,
                     Value column, PointEmitter::Override override = nullptr);

/// Where the profile has a column's entry for a letter. A lane reads its strip in vectors, which
/// lie beside those of the other lanes so that no two letters can collide in a bank.
Value profileOffset(LaneBuilder &b, const WavefrontShape &shape, Value letter, Value lane, Value k);

/// The states around one lane's strip: the current row, the rows above it, and the columns to its
/// left.
class RegisterWindow {
public:
  /// As it is above the first row.
  RegisterWindow(Wavefront &wavefront, PackedArithmetic arithmetic, int strip);

  Value &at(int state, int up, int k) { return cells[state][up][k + wavefront.states[state].left]; }
  /// Fills in the current row's derived states at a column.
  void derive(int k);
  /// Makes the current row the one above.
  void advance();
  /// What the next step needs.
  Scalars carried();
  void restore(ValueRange values);

private:
  void forEachCarried(function_ref<void(Value &)> visit);

  Wavefront &wavefront;
  PackedArithmetic arithmetic;
  int strip;
  SmallVector<SmallVector<Scalars>> cells;
};

/// Computes one row of one lane's strip.
class Strip {
public:
  struct Place {
    Value row, firstColumn;
    /// Set if the row may be one of the first, whose reads leave the matrix. It is `firstColumn`
    /// after a shuffle, so that no compiler hoists the fallbacks of all columns into registers.
    Value edgeColumn;
    /// Where each problem's entries of the profile start in shared memory, if it may be used.
    Scalars entries;
    /// Every problem needs this row.
    bool isNeeded = false;
  };

  Strip(Wavefront &wavefront, const WavefrontShape &shape, PackedArithmetic arithmetic,
        ArrayRef<Problem> problems, RegisterWindow &window, const Place &place);

  void compute();
  /// A reader's accumulator after this row.
  Value accumulate(const Wavefront::Reader &reader, Value soFar);

private:
  Value provide(Value value, int problem, int k);
  Value valueAt(Value value, int k);
  Value addendAt(Value value, int k);
  Value pairAt(Value value, int k);
  Value extremeAt(expr::ApplyOp op, int k, bool isEarlyPart = false);
  void computeEarlyParts(int k);
  bool isTabulated(Value value) const;
  Scalars forEachProblem(Value value, int k);
  Value profileWord(int problem, int k);
  Value isColumnInside(int k);

  Wavefront &wavefront;
  const WavefrontShape &shape;
  PackedArithmetic arithmetic;
  LaneBuilder &b;
  ArrayRef<Problem> problems;
  RegisterWindow &window;
  Place place;
  /// By problem, then by column.
  std::vector<std::vector<PointEmitter>> points;
  std::vector<Scalars> profileWords;
  DenseMap<std::pair<Value, int>, Value> pairs;
  /// A maximum or minimum at a column over its first operands, and how many those are.
  DenseMap<std::pair<Value, int>, std::pair<Value, int>> earlyParts;
};

} // namespace heddle::compiler
