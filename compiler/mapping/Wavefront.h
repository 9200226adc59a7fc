#pragma once

#include "compiler/analysis/Context.h"
#include "compiler/analysis/Cycle.h"
#include "compiler/mapping/Schedule.h"

/// A recurrence over two sweeps with constant steps, run in registers.
///
/// A group of lanes takes one problem. One sweep gives the *columns*, of which each lane holds a
/// strip; the other gives the *rows*, which pass through the lanes one step apart. So the left
/// neighbour of a strip was made in the step before, and arrives by a shuffle:
///
///               lane 0       lane 1       lane 2
///     step 0    row 0
///     step 1    row 1   ->   row 0
///     step 2    row 2   ->   row 1   ->   row 0
///
/// Columns that the strips do not cover take further passes, and the last lane leaves its edge in
/// the workspace for the first. Rows and columns count in the direction of their sweep.
namespace heddle::compiler {

/// What a wavefront is, whatever its schedule.
class Wavefront {
public:
  static constexpr int longestStrip = 32, stepsPerCheck = 32;
  /// What a value varies with, as bits.
  enum Variation : std::uint8_t { Batch = 1, Row = 2, Column = 4, Members = 8 };

  /// A value of each cell that later cells read: a member, or a member and a size combined.
  struct State {
    DType type;
    /// How far away its readers are.
    int up = 0, left = 0;
    /// Null for a member.
    expr::ApplyOp derivation;
    int base = 0;
  };
  struct Tap {
    int state = 0, up = 0, left = 0;
  };
  /// A value that depends on the row and the problem only through one of a few letters. It is
  /// tabulated in shared memory for every letter and column; the last stands for all out of range.
  struct Profile {
    Value value, letter;
    plan::Expr letters;
    int capacity = 0;
  };
  struct Reader {
    expr::Combiner combiner;
    Value term;
    ValueSet conditions;
    expr::WriteOp write;
  };
  /// An index that a reader needs only below `value + 1`, or below `value` if it is strict.
  struct Bound {
    Value value;
    bool isStrict = false;
    Value condition;
  };

  Wavefront(expr::RecurrenceOp op, Context &context);

  bool varies(Value value, int with);
  /// Whether a value waits for a cell to its left in the same row.
  bool isLate(Value value);
  /// The operands of nested maxima or minima, with those last that wait for the cell to the left.
  SmallVector<Value> operandsOf(expr::ApplyOp extreme);
  /// If a value checks that a subscript is in range: its dimension, and how far it steps back.
  std::optional<std::pair<int, int64_t>> matchRangeCheck(Value value) const;
  /// One for each reader; empty unless they all bound this dimension and nothing else is needed.
  SmallVector<Bound> boundsOn(int dimension);
  /// Whether a condition of a reader holds in all the rows that a problem needs.
  bool holdsInNeededRows(Value condition);
  bool hasLengths(int dimension);
  Value valueOf(int member) const { return soleWriteOf(cycle.members[member]).getValue(); }
  plan::Expr rows() const { return cycle.extents[rowDimension]; }
  plan::Expr columns() const { return cycle.extents[columnDimension]; }

  Cycle cycle;
  int rowDimension = 0, columnDimension = 0;
  /// The dimension of each index of the members and readers.
  MapVector<Value, int> dimensions;
  SmallVector<plan::Expr> batchExtents;
  /// The members first.
  SmallVector<State> states;
  DenseMap<Value, Tap> taps;
  SmallVector<Reader> readers;
  SmallVector<int> stored;
  std::optional<Profile> profile;
  /// The first rows, in which reads may leave the matrix and need their fallbacks.
  int edgeRows = 0;

  /// Whether cells can be computed in 16 bits. With a `limit`, that is exact only for as long as
  /// the states are found within it; without, the sizes prove it.
  bool canPack = false;
  std::optional<plan::Expr> limit;

private:
  void orient(int rowSweep);
  std::optional<Profile> findProfile(Facts &facts);
  void findTaps();
  void shareBetweenCells();
  void findPacking(Facts &facts);

  DenseMap<Value, int> variations;
  DenseMap<Value, bool> late;
};

/// How a schedule divides the work: `tile` is the lanes of a group by the length of a strip, and
/// perhaps by the steps that are written out where no lane is idle. `group` is the rounds in which
/// a block works through its problems.
struct WavefrontShape {
  explicit WavefrontShape(const Schedule &schedule)
      : lanes(schedule.rows()), strip(schedule.columns()), span(lanes * strip),
        threads(schedule.warps * tile::lanesPerWarp), perGroup(schedule.pack ? 2 : 1),
        perRound(threads / lanes * perGroup), perBlock(perRound * schedule.group),
        entryBytes(schedule.pack ? 2 : 4) {}

  int64_t profileBytes(const Wavefront &wavefront) const {
    return wavefront.profile ? int64_t(wavefront.profile->capacity + 1) * span * entryBytes : 0;
  }

  int lanes, strip, span, threads, perGroup, perRound, perBlock, entryBytes;
};

struct WavefrontMapping {
  /// It belongs to the form, and remembers what it is asked.
  Wavefront &wavefront;
  WavefrontShape shape;
};

} // namespace heddle::compiler
