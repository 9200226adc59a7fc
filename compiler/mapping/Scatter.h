#pragma once

#include "compiler/analysis/Context.h"
#include "compiler/analysis/Dependence.h"
#include "compiler/mapping/Schedule.h"

/// In a scatter, the indices that the result lacks are walked, `rows` points to a thread at
/// a time. Of those that it has, one may be spread over `columns` neighbouring threads, and the
/// others over blocks.
///
/// With `bins=shared`, a block combines in shared memory and adds its bins to the result at the
/// end. A few bins get a copy for each lane. Too many for one block are divided among the blocks of
/// a cluster; too many for that are cut into slices, each of whose clusters reads all the data,
/// mostly from L2, and keeps its own keys.
namespace heddle::compiler {

/// What a scatter is, whatever its schedule.
struct Scatter {
  Scatter(expr::ScatterOp op, Facts &facts);

  /// Whether shared memory has an atomic for it. Anything else is a loop of compare and swap.
  bool isNative() const {
    return storageBits(type) == 32 && (!isFloat(type) || combiner != expr::Combiner::Sum);
  }

  expr::ScatterOp op;
  expr::EquationOp equation;
  expr::WriteOp write;
  expr::Combiner combiner;
  DType type;
  /// The dimensions of the result that keys select.
  SmallVector<int> keyed;
  SmallVector<plan::Expr> keyExtents, walkedExtents, batchExtents;
  SmallVector<Value> walked, batch;
  Value column;
};

/// What follows from a schedule.
struct Partition {
  Partition(const Scatter &scatter, const Schedule &schedule, const Context &context);

  int threads, pointsPerTurn;
  /// The bins of a block, and the entries of each: its columns times its copies.
  int64_t capacity = 0, width = 0, bytes = 0;
  plan::Expr slices = 1, columnTiles, workers, clusters;
};

struct ScatterMapping {
  Scatter scatter;
  Partition partition;
};

} // namespace heddle::compiler
