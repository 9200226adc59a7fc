#pragma once

#include "compiler/mapping/Form.h"

namespace heddle::compiler {

/// Where the current tile starts along an index, and where its cluster's tiles do.
struct Origin {
  Value block, cluster;
};

/// The origin of tile number `step` of a cluster along an index.
Origin originAt(Builder &b, Value step, const IndexTiling &tiling);

/// How many tiles, or pairs of tiles, the clusters have to share.
plan::Expr countWork(const Tiling &tiling, const Schedule &schedule);

/// Builds the loop over a cluster's tiles, and leaves the builder inside it.
DenseMap<Value, Origin> buildGrid(Builder &b, const Tiling &tiling, const Schedule &schedule);

/// An `scf.for` with a step of 1 unless given, and the builder inside it, before its yield if it
/// carries nothing.
mlir::scf::ForOp startLoop(Builder &b, Value begin, Value end, ValueRange carried = {},
                           Value step = {});

} // namespace heddle::compiler
