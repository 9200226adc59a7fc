#pragma once

#include "compiler/mapping/Form.h"

namespace heddle::compiler {

/// An orientation whose operands all reach the hardware, with what follows from a schedule for it.
/// Legality, the cost model and the tiling all read their sizes from here, so they cannot disagree.
struct ProductShape {
  struct Staged {
    expr::ReadOp read;
    SmallVector<Value> indices;
    int bits = 0;
    double tensorBytes = 0;
    bool isSparse = false;
    /// What it is widened to, into a shared tile of its own.
    Type widened;
    /// Threads must, or may, find each row's place. The second holds for pages.
    bool isScattered = false, isPaged = false;
    /// Each of its rows serves this many values of the first index.
    int repeat = 1;
    /// It changes with each step, and not only with each tile.
    bool isPerStep = true;
    bool usesRows = false, usesColumns = false;
    /// The pieces in which `cp.async` could read the tensor that this is a copy of.
    int originalPieceBytes = 16;
    /// An earlier loop has a ring of the same tiles, which serves this one too.
    bool reusesRing = false;
    /// An earlier operand of the step has the same rows, and so serves this one if a tile has at
    /// least `covering` columns.
    expr::ReadOp owner;
    int covering = 0;
  };
  struct Step {
    Product product;
    ProductTiling tiling;
    DType type;
    bool isSparse = false, isAInRegisters = false, isTransposedA = false;
    /// Of a product inside the mainloop: the points of its indices that are not tiled.
    double serialSteps = 1;
  };
  struct Write {
    expr::WriteOp op;
    int bits = 0;
    bool isAlongRows = false;
    /// TMA can write it.
    bool isBoxed = false;
    /// Else it is worth turning in shared memory.
    bool isTurned = false;
    /// What its rows start on, up to a sector; and how far apart a tile's neighbours lie in them.
    int alignment = 32, spacing = 1;
  };
  /// Bytes in shared memory, and the buffers that are left to derive once the stages are placed.
  struct SharedUse {
    int bytes = 0, perStage = 0, onceDepth = 1, buffers = 0;
    bool turns = false;
  };

  /// How the indices of the row group share a tile's rows, and how many clusters that takes.
  struct RowDivision {
    SmallVector<int> widths;
    /// The index along which a cluster's blocks lie.
    Value clustered;
    double clusters = std::numeric_limits<double>::infinity();
  };

  static std::optional<ProductShape> find(LoopNest &nest, const Orientation &orientation);

  double length(Value index) const { return lengths.lookup_or(index, 1); }
  int widthOf(Value index, const Schedule &schedule) const;
  /// Whether one step covers the index.
  bool isWhole(Value index) const { return wholeWidths.contains(index); }
  int consumers(const Schedule &schedule) const {
    return schedule.pingPong && !orientation.mainloop ? 2 : 1;
  }
  RowDivision divideRows(const Schedule &schedule) const;
  bool isGathered(const Staged &staged, const Schedule &schedule) const;
  /// Whether some operand can be fetched only by threads, and not by TMA.
  bool needsThreads() const {
    return llvm::any_of(staged, [](const Staged &each) { return each.isScattered; });
  }
  bool widens() const {
    return llvm::any_of(staged, [](const Staged &each) { return bool(each.widened); });
  }
  bool isInOwner(const Staged &staged, const Schedule &schedule) const;
  /// The warpgroups that lie side by side along a result that is too wide for one.
  int columnGroups(const Schedule &schedule) const {
    return orientation.isBackToBack() && schedule.columns() > widestTile ? 2 : 1;
  }
  /// Whether the mainloop feeds several products, whose sums then take most of the registers.
  bool isCrowded() const {
    return orientation.isBackToBack() && llvm::count_if(steps, [&](const Step &step) {
                                           return step.product.depth == orientation.mainloop;
                                         }) > 1;
  }
  ArrayRef<expr::ReadOp> stagedVectors(const Schedule &schedule) const {
    return schedule.copy == Schedule::Copy::Tma && schedule.blocks() == 1
               ? ArrayRef(vectors)
               : ArrayRef<expr::ReadOp>();
  }
  int bytesOf(const Staged &staged, const Schedule &schedule) const;
  /// The blocks of a cluster that share a copy of this tile.
  int sharers(const Staged &staged, const Schedule &schedule) const;
  int sliceWidth(const Schedule &schedule) const;
  /// Whether what a slice of the epilogue loads does not fit beside the sums.
  bool spillsLoads(const Schedule &schedule, int slice) const;
  SharedUse sharedUse(const Schedule &schedule, const Target &target) const;
  /// The blocks that fit an SM together.
  int residents(const Schedule &schedule, const Target &target) const;
  /// For accumulators and operands, in one thread.
  int registers(const Schedule &schedule) const;

  Orientation orientation;
  /// The output is contiguous along the rows.
  bool isSwapped = false;
  /// Other indices that only A varies with, which may share the rows of a tile; innermost first.
  SmallVector<Value> rowGroup;
  SmallVector<Step> steps;
  SmallVector<Staged> staged;
  SmallVector<Write> writes;
  /// The vectors along the mainloop that TMA can bring, where registers are too few to load ahead.
  SmallVector<expr::ReadOp> vectors;
  /// A sum along the rows, and the operand that it shares with a product.
  expr::AcrossOp across;
  expr::ReadOp acrossOwner;
  DenseMap<Value, double> lengths;
  DenseMap<Value, int> wholeWidths;
  /// A `where` cuts a reduction short, and by how much depends on the row.
  bool isBounded = false, isUneven = false;
  /// Later rows have fewer terms, by every such condition.
  bool shrinks = true;
  /// Scalar operations on each element of a step's tile, and of the output's.
  int stepOperations = 0, finalOperations = 0;
  /// Those at the end that vary only with the column, such as a batch norm's factors.
  int columnOperations = 0;
  /// For each element of a slice of the epilogue: what it loads, and the next slice's load.
  double finalLoadRegisters = 0;
  /// Each step loads, or tests, something for each element of its tile.
  bool loadsEachStep = false;
  /// The indices that limit its reductions, or that interleave its results with those of other
  /// tiles.
  ValueSet phases;
  /// One such that the products are written out for, and so is an axis of the results alone.
  Value interleaved;
  /// The vectors along the columns and along the mainloop that each step loads, such as scales.
  int columnLoads = 0, mainloopLoads = 0;
  /// What a tiled index is divided by in a subscript. A tile within one block needs one element.
  DenseMap<Value, int64_t> blockSizes;
  /// An operand is found through a table, by pages of this many, which no step may straddle.
  DenseMap<Value, int> pageSizes;
  /// Indices that take the axis of another, so that their loops can share a ring.
  DenseMap<Value, Value> sharedAxes;
  /// The points of the indices that are not tiled: outside the reductions, and of the innermost.
  double batches = 1, serialSteps = 1;
  /// The terms of the reductions beside the products, which each thread adds up by itself.
  double loneTerms = 0;
  /// Whether each step loads 64 bits for each of its columns, as a mask made of indices does.
  bool loadsWideColumns = false;
  /// Of the copies that a schedule can do without.
  double repackedBytes = 0;
};

double predictProductSeconds(const ProductShape &shape, const Schedule &schedule,
                             const Target &target, double bytes);
} // namespace heddle::compiler
