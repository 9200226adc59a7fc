#pragma once

#include "compiler/analysis/Linear.h"

namespace heddle::compiler {

/// A bound on the absolute value of an integer. 2^31 stands for anything from there on.
plan::Expr magnitudeOf(Value value);

/// How the equations of a recurrence read each other.
class Cycle {
public:
  explicit Cycle(expr::RecurrenceOp op);

  int rank() const { return extents.size(); }
  bool isDescending(int dimension) const { return descending.contains(dimension); }
  /// The position in `members` of the equation that writes a tensor.
  std::optional<int> memberOf(Value tensor) const;
  Value tensorOf(int member) const { return soleWriteOf(members[member]).getTensor(); }
  /// Whether anything outside the recurrence needs a member's values. Only the planner can ask,
  /// since a launch is compiled apart from the others.
  bool isNeededOutside(int member) const;

  /// How many steps before its reader a read is along a dimension, if that is a constant.
  std::optional<int64_t> stepsBack(expr::ReadOp read, int dimension) const;
  /// Whether every read stays at its reader's place along a dimension.
  bool isPrivate(int dimension) const;
  /// Whether the members have one rank, and read of their own step only their own point. Only then
  /// can a thread compute them all at a point, and only then does `parallel` mean anything.
  bool isPointwise() const;
  /// Whether a read stays in its reader's step.
  bool staysInStep(expr::ReadOp read) const;
  /// Two sweeps, and short steps back along those alone.
  bool isWavefront() const;

  /// A long cycle is compiled in parts of this many members, which share nothing but memory. Its
  /// state would not fit the registers anyway, and one function of it all compiles very slowly.
  static constexpr int membersPerPart = 32;
  bool isLong() const { return members.size() > 128; }
  /// Whether a read's member and its reader are in one part.
  bool staysInPart(expr::ReadOp read) const;

  expr::RecurrenceOp op;
  /// The equations of the cycle itself, and the reductions that are fused with it.
  SmallVector<expr::EquationOp> members, readers;
  /// Of members, by members.
  SmallVector<expr::ReadOp> reads;
  /// The longest of any member.
  SmallVector<plan::Expr> extents;
  /// Dimensions: the swept ones outermost first, and all others.
  SmallVector<int> sweeps, parallel;

private:
  DenseSet<int> descending;
  DenseMap<Value, int> writers;
};

plan::Expr productOf(ArrayRef<plan::Expr> factors);

} // namespace heddle::compiler
