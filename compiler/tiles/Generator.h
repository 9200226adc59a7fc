#pragma once

#include "compiler/analysis/Bounds.h"
#include "compiler/tiles/Grid.h"

namespace heddle::compiler {

/// Turns one equation into a launch, under any tiling.
///
/// It is an interpreter of the equation whose values are tiles. A tiled index evaluates to its
/// origin plus an `iota`, and any other to a scalar, so a value has the axes of the indices that it
/// varies with. A reduction evaluates to a loop over the steps of its indices.
class Generator {
public:
  Generator(expr::EquationOp equation, Tiling tiling, const Schedule &schedule, Facts &facts);
  tile::LaunchOp run(StringRef name);

private:
  /// What is known while the body of a reduction is built.
  struct Pass {
    expr::ReduceOp loop;
    /// The tiled index, if there is one.
    Value index;
    /// A second one, which every step covers.
    Value inner;
    /// Whether this step needs its bounded conditions and its overhang masked; null if all do.
    Value isEdge;
    ValueSet bounded;
    /// For those of them that end, the last position that any point of the tile takes.
    DenseMap<Value, Value> lastReached;
    /// Each accumulator's value so far; empty if there is only one step.
    MapVector<Operation *, Value> carried;
    /// A maximum that the sums follow at a distance, and the rule by which they do. What they
    /// follow is carried under that rule.
    expr::AccumulateOp lagging;
    Value rule;
    /// The sum of the weights themselves, if a step need not look for its maximum while that is
    /// small.
    expr::AccumulateOp total;
  };
  /// A staged read's tile and, if it is sparse, what `tile.dot` needs beside it.
  struct SharedOperand {
    Value tile, metadata, skipped;
  };
  /// The positions of a step at which an operand's shared tile need not be cleared.
  struct Kept {
    Value positions;
    bool isAllButAtEdges = true;
  };
  struct StepRange {
    Value begin, end;
    /// The steps in between these need no mask.
    Value firstClear, endClear;
  };

  // Generator.cpp
  void bind(Value index, Origin origin);
  bool mayOverhang(Value index);
  Value indexWithinPage(Value value, expr::Function function);
  Value emitApply(Operation *op);
  SmallVector<tile::Axis> axesOf(Value value);
  void describe(tile::LaunchOp launch);
  void emit(Operation *op);
  void emitAgain(ValueRange roots, function_ref<bool(Value)> isKept);
  void emitEquation();
  void emitSweep(ArrayRef<expr::WriteOp> writes);
  void emitSlices(ArrayRef<expr::WriteOp> writes);

  // GenerateAccesses.cpp
  Value atOrigin(Value value, Value index);
  std::pair<Value, int64_t> gatherConstants(Value subscript);
  tile::Access buildAccess(Value tensor, ValueRange subscripts, bool isGuarded);
  void emitRead(expr::ReadOp read);
  tile::Access buildGather(expr::ReadOp read, tile::Access access, const Staging &staging);
  Value emitWidened(Value staged, Type element);
  void emitStagedRead(expr::ReadOp read, tile::Access access, const Staging &staging);
  tile::StoreOp emitStore(expr::WriteOp write, Value value);
  void emitTurned(expr::WriteOp write, Value value);
  void emitOnce(expr::WriteOp write, Value value);
  void emitWrite(expr::WriteOp write);

  // GenerateReductions.cpp
  std::optional<Interval> intervalOf(Value value, expr::ReduceOp loop);
  Interval intervalOf(const Clamp &clamp);
  bool masksLimit(Value index);
  StepRange buildStepRange(Pass &pass, Value index);
  bool staysPartial(expr::AccumulateOp accumulator, const Pass &pass);
  Type carriedType(expr::AccumulateOp accumulator, const Pass &pass);
  Value reduceAxis(expr::Combiner combiner, Value value, Value index, bool isPartial);
  Value reduceWholly(expr::Combiner combiner, Value value, const Pass &pass);
  bool beginsAtStart(expr::AccumulateOp accumulator);
  Value initialOf(expr::AccumulateOp accumulator, const Pass &pass);
  void emitBody(expr::ReduceOp loop, ValueRange unrolled = {});
  void emitSteps(Value begin, Value end, function_ref<void(Value)> emitStep);
  void emitReduction(expr::ReduceOp loop);
  void finishReduction(Pass &pass);
  void emitMask(expr::MaskOp mask);
  void emitAccumulator(expr::AccumulateOp accumulator);
  Value emitProduct(expr::AccumulateOp product, Value addend);

  // GenerateRescaling.cpp
  void findLagging(Pass &pass);
  Value emitRule(const Pass &pass, Value before, Value now);
  void emitLagging(Value maximum);
  void emitHopefulStep(Value hasShift);
  void catchUp(Pass &pass);

  // GenerateDeposits.cpp
  Value numberAlong(Value number, Value index);
  void emitOrder(expr::AcrossOp across, Value position);
  tile::Axis axisAcross(Value index);
  void emitAcross(expr::AcrossOp across);
  void emitDeposit(expr::WriteOp write, expr::AcrossOp across);

  // GenerateScans.cpp
  void emitScanLoop();
  void emitScan(expr::ScanOp scan);

  // GenerateExclusions.cpp
  bool isChosenByCaller(Value condition, expr::ReduceOp loop);
  Kept emitKept(expr::AccumulateOp product, int side);
  void repeatIfNotFinite(expr::ReduceOp loop);

  expr::EquationOp equation;
  Tiling tiling;
  const Schedule &schedule;
  Facts &facts;
  Builder b;
  Dependence dependence;
  IRMapping values;
  DenseMap<Value, Origin> origins;
  DenseMap<Operation *, SharedOperand> sharedTiles;
  /// Each scan's state between the tiles along it, and whether this tile is the first.
  DenseMap<Operation *, Value> states;
  Value isFirstTile;
  DenseSet<Value> cleared;
  /// An index whose axis is for the moment longer than its step.
  Value padded;
  Pass *current = nullptr;
};

} // namespace heddle::compiler
