// The cost model of products. A step takes as long as the slowest of the tensor cores, the loads
// from L2 and the scalar work, plus a share of the others: the card is limited by power, so what
// runs alongside is not free. Tiles then run in waves, and memory sets a floor under the whole.

#include "compiler/analysis/Density.h"
#include "compiler/mapping/forms/ProductShape.h"

namespace heddle::compiler {

using expr::AccumulateOp;
using Mma = Schedule::Mma;

namespace {

/// Factors that were fitted to timings on an H100 and an H200.
struct Fit {
  /// How much of the traffic of shared memory can bound a step, and how much always adds to it.
  double sharedBinds = 1, sharedAdds = 0.06;
  /// The L2's rate over the target's, and what one SM takes in from it in a clock.
  double l2Speed = 1, smBytesPerClock = 70;
  /// How much of the loading always adds, and of that which comes from memory, and not the L2.
  double loadingAdds = 0.06, streamingAdds = 0;
  /// For each row of the last tile that is filled with zeros, and for a tile that all SMs fetch.
  double edgeClocks = 0, crowdingClocks = 0;
  /// The clocks until a copy lands, the steps' worth of loading that it queues behind, and how much
  /// of that wait always adds.
  double latency = 1200, queueing = 0.5, waitAdds = 0;
  /// Of the products' time, for a tile of more than 128 rows, and for a step of under 128 bytes.
  double tallAdds = 0, narrowAdds = 0;
  /// How much longer an epilogue takes that stores from registers.
  double unbuffered = 1;
  /// How much of an epilogue shows where consumers take turns: of each, and of the last.
  double eachEnding = 0.3, lastEnding = 1.2;
  /// Idle SMs leave their power to the others.
  double idleGain = 0.15;
};

/// For `wgmma` fed by TMA, with no other work in a step.
constexpr Fit bareFit{.sharedBinds = 0.65,
                      .sharedAdds = 0.13,
                      .l2Speed = 1.8,
                      .smBytesPerClock = 80,
                      .loadingAdds = 0.03,
                      .streamingAdds = 0.23,
                      .edgeClocks = 1.6,
                      .crowdingClocks = 20,
                      .latency = 950,
                      .queueing = 0.85,
                      .waitAdds = 0.15,
                      .tallAdds = 0.033,
                      .narrowAdds = 0.05,
                      .unbuffered = 1.6,
                      .eachEnding = 0.12,
                      .lastEnding = 0.9,
                      .idleGain = 0.2};

/// What an SM reads from shared memory in a clock, and the pieces that `cp.async` starts in one.
constexpr double sharedBytesPerClock = 128, piecesPerClock = 4, loadLatency = Fit().latency;

/// The clocks for which a step occupies the tensor cores, shared memory and the scalar units.
struct Arithmetic {
  double tensor = 0, shared = 0, scalar = 0;
};

/// What a block loads in a step.
struct Traffic {
  /// Bytes: that it asks for, that it gets with its neighbours' shares, and that miss the L2.
  double fetched = 0, landed = 0, streamed = 0;
  /// Rows: that the copy engine moves, that lie beyond the last tile's edge, and that all SMs want.
  double boxRows = 0, edgeRows = 0, crowded = 0;
  /// Of `cp.async`, on operands that are not repacked.
  double pieces = 0;
};

class ProductCost {
public:
  ProductCost(const ProductShape &shape, const Schedule &schedule, const Target &target,
              double bytes);
  double seconds() const;

private:
  double width(Value index) const { return shape.widthOf(index, schedule); }
  double count(Value index) const {
    return index ? std::ceil(shape.length(index) / width(index)) : 1;
  }
  /// Loops that run one after another are spread over the steps of the last.
  double perStep(Value index) const {
    return index == outer ? 1
                          : count(index) / (orientation.mainloop ? 1 : std::max(count(outer), 1.0));
  }
  bool isPlainSoftmax() const {
    return orientation.isBackToBack() && !shape.isCrowded() && shape.stepOperations <= 8 &&
           !shape.loadsEachStep && !shape.loadsWideColumns;
  }
  bool isBoundedByData() const {
    Value where = AccumulateOp(shape.steps.back().product.op).getWhere();
    return where && readsData(where);
  }
  double countSteps() const;
  Arithmetic arithmetic() const;
  double scalarSlowdown() const;
  double tensorSlowdown() const;
  Traffic traffic() const;
  double computingClocks(const Arithmetic &work, const Fit &fit) const;
  double stepClocks(Arithmetic work, const Fit &fit) const;
  double endingClocks(const Fit &fit) const;
  double rereading() const;

  const ProductShape &shape;
  const Orientation &orientation;
  const Schedule &schedule;
  const Target &target;
  double bytes;
  /// The index of the loop whose steps are counted.
  Value outer;
  double rowLength = 1, rowClusters, tiles;
  /// The SMs that clusters can use, those that have a tile, and the blocks that share each.
  double sms, busy, together;
  double waves, steps;
};

} // namespace

ProductCost::ProductCost(const ProductShape &shape, const Schedule &schedule, const Target &target,
                         double bytes)
    : shape(shape), orientation(shape.orientation), schedule(schedule), target(target),
      bytes(bytes),
      outer(orientation.mainloop ? orientation.mainloop : shape.steps.back().product.depth),
      rowClusters(shape.divideRows(schedule).clusters) {
  for (Value index : shape.rowGroup)
    rowLength *= shape.length(index);
  double columnClusters = std::ceil(count(orientation.columns) / schedule.cluster[1]);
  tiles = std::max(shape.batches * rowClusters * columnClusters, 1.0) * schedule.blocks();
  // Larger clusters do not fill the groups that SMs come in.
  sms = std::floor(target.smCount * (schedule.blocks() > 2 ? 0.91 : 1) / schedule.blocks()) *
        schedule.blocks();
  busy = std::clamp(sms, 1.0, tiles);
  waves = std::ceil(tiles / busy);
  if (double paired = rowClusters / std::ceil(rowClusters / 2); shape.isUneven && rowClusters > 1)
    waves = schedule.persistent ? paired * std::ceil(tiles / paired / busy)
                                : std::max(tiles / busy + 0.5, 2.0);
  together = std::min<double>(shape.residents(schedule, target), waves);
  steps = countSteps();
}

double ProductCost::countSteps() const {
  if (isSeldomRun(shape.steps.back().product.loop()))
    return 0;
  double all = std::max(count(outer) * shape.serialSteps, 1.0);
  if (!shape.isUneven)
    return all;
  // A tile goes up to the diagonal, and on to the end of the step that this lies in.
  bool isKnown = rowClusters > 1 && !isBoundedByData();
  int rows = schedule.rows() * schedule.cluster[0], step = shape.widthOf(outer, schedule);
  int past = isKnown ? step - std::gcd(rows, step) : 0;
  return all / 2 + (rows + past) / width(outer) / 2;
}

Arithmetic ProductCost::arithmetic() const {
  double tensor = 0, shared = 0, scalar = 0, unrolled = 0;
  for (const ProductShape::Step &step : shape.steps) {
    const Product &product = step.product;
    double depth = width(product.depth) * perStep(product.depth);
    // Warpgroups that share out the columns each compute the other products.
    int repeats = product.columns == orientation.columns ? 1 : shape.columnGroups(schedule);
    depth *= repeats * step.serialSteps;
    double columns = width(product.columns), bytesDeep = depth * storageBits(step.type) / 8;
    tensor += 2 * step.tiling.pieces * schedule.rows() * columns * depth /
              operationsPerClock(step.type, target) / (step.isSparse ? 2 : 1);
    double rowsSharingB = schedule.mma == Mma::Wgmma ? 64 : 2.0 * schedule.rows() / schedule.warps;
    double readsOfA = step.isAInRegisters ? 0 : step.isSparse ? 0.5 : 1;
    shared +=
        schedule.rows() * bytesDeep * (columns / rowsSharingB + readsOfA) / sharedBytesPerClock;
    unrolled += schedule.rows() * columns * depth / (schedule.warps * tile::lanesPerWarp);
    if (step.tiling.isPromoted || (orientation.isBackToBack() && product.depth == outer))
      scalar += schedule.rows() * columns / 128;
  }
  // A sum along the rows reads both factors from shared memory, and sends its result through there.
  if (double sums = schedule.depth() * schedule.columns(); shape.across) {
    tensor += 2 * schedule.rows() * sums / operationsPerClock(shape.steps.front().type, target);
    shared += (schedule.rows() * sums / 16 + 8 * sums) / sharedBytesPerClock;
  }
  scalar += schedule.rows() *
            (width(outer) * shape.stepOperations + (orientation.mainloop ? 100 : 0)) / 128;
  scalar += 2 * shape.columnLoads * schedule.warps * schedule.columns();
  // A longer step than this does not stay in the instruction cache.
  if (schedule.mma == Mma::Fma && unrolled > 2048)
    tensor *= 2;
  return {tensor * tensorSlowdown(), shared, scalar * scalarSlowdown()};
}

/// Close to the limit of registers, a mainloop's softmax and masks spill.
double ProductCost::scalarSlowdown() const {
  double slowdown = 1;
  bool isLean = shape.stepOperations <= 8 && !(shape.isUneven && isBoundedByData());
  int comfortable = schedule.warps <= 8 ? (shape.isCrowded() ? 208 : 184) : isLean ? 144 : 120;
  int held = shape.registers(schedule) + schedule.depth() / 4 *
                                             ((schedule.overlap && shape.loadsEachStep) +
                                              (1 + schedule.overlap) * shape.loadsWideColumns);
  if (bool loads = shape.loadsEachStep || shape.loadsWideColumns;
      orientation.mainloop && held > comfortable)
    slowdown *= 1.5 + (loads || !shape.isCrowded() ? (held - comfortable) / 40.0 : 0);
  // A plain softmax keeps its scores beside its weights.
  if (isPlainSoftmax() && schedule.warps > 8 && held > 128)
    slowdown *= 1.25;
  return slowdown;
}

double ProductCost::tensorSlowdown() const {
  double slowdown = 1;
  // The second, careful sum behind a masked operand spills.
  if (AccumulateOp(shape.steps.front().product.op).getLeaks() && !orientation.mainloop &&
      shape.registers(schedule) > 128)
    slowdown *= 2;
  // One warp to a scheduler cannot hide the latency of its own loads.
  if (schedule.mma != Mma::Wgmma && shape.steps.front().type != DType::f64)
    slowdown *= target.find(schedule.mma)->slowdown * (schedule.warps * together > 4 ? 1.1 : 1.5) *
                (schedule.overlap ? 0.9 : 1);
  // An `f64` instruction takes so long that it hides most of that latency.
  if (shape.steps.front().type == DType::f64)
    slowdown *= (schedule.warps < 8 ? 1.15 : 1) * (schedule.overlap ? 0.98 : 1) *
                (schedule.stages < 3 ? 1.01 : 1);
  // A thread's own tile loads the least where it is square.
  if (schedule.mma == Mma::Fma && 8 * schedule.rows() != schedule.warps * schedule.columns())
    slowdown *= 1.04;
  // Beside that many sums, the operands of a long step spill.
  if (schedule.mma == Mma::Fma && shape.registers(schedule) > 64 && schedule.depth() > 8)
    slowdown *= 1.1;
  return slowdown;
}

Traffic ProductCost::traffic() const {
  Traffic total;
  for (const ProductShape::Staged &staged : shape.staged) {
    double share = staged.isPerStep ? shape.bytesOf(staged, schedule) : 0, filled = 1;
    for (Value index : staged.indices)
      if (index == orientation.rows || index == orientation.columns)
        filled *= std::min(
            (index == orientation.rows ? rowLength : shape.length(index)) / width(index), 1.0);
      else if (index != outer && !orientation.isMainloop(index))
        share *= perStep(index);
    for (const ProductShape::Step &step : shape.steps)
      share *= llvm::is_contained(step.tiling.direct, staged.read) ? step.serialSteps : 1;
    double own = share * filled / shape.sharers(staged, schedule);
    total.fetched += own;
    total.streamed += own * std::min(staged.tensorBytes / std::max(bytes, 1.0), 1.0);
    if (Value side = staged.usesRows ? orientation.rows : orientation.columns;
        side && staged.isPerStep) {
      double lines = share / width(side) / 128,
             length = staged.usesRows ? rowLength : shape.length(side);
      total.edgeRows +=
          shape.rowGroup.size() > 1 ? 0 : lines * (count(side) * width(side) - length);
      total.crowded += length <= width(side) ? lines / shape.sharers(staged, schedule) : 0;
    }
    total.landed += share;
    total.pieces += schedule.repack ? 0 : share / staged.originalPieceBytes;
    // The copy engine goes row by row, and is slowest on the rows that it fills with zeros.
    auto rowBytes = static_cast<int>(width(staged.indices.back()) * staged.bits / 8);
    total.boxRows += share / std::gcd(rowBytes, 128) * (rowBytes > 32 && rowBytes % 64 ? 1.5 : 1) *
                     (filled + 4 * (1 - filled));
  }
  // An addition costs the L2 a read and a write.
  total.fetched += shape.across ? 2.0 * sizeof(float) * schedule.depth() * schedule.columns() : 0;
  return total;
}

double ProductCost::computingClocks(const Arithmetic &work, const Fit &fit) const {
  // A lone warpgroup cannot do its scalar work while another keeps the tensor cores busy.
  double groups = schedule.warps * together / tile::warpsPerGroup;
  double exposed =
      groups < 2
          ? 2
          : 0.6 - (shape.isCrowded() && schedule.overlap ? -0.05 : 0.15) * schedule.pingPong -
                (isPlainSoftmax() ? 0.2 : 0.1) * (groups > 2);
  bool waitsEachStep = orientation.mainloop || work.scalar > 0 || shape.steps.front().isSparse;
  double computing = std::max(work.tensor, fit.sharedBinds * work.shared) +
                     work.scalar * exposed * (schedule.overlap ? 0.6 : 1) +
                     (waitsEachStep ? 200.0 : 30.0) / groups;
  // An operand is computed in a chain of waits, which only other warpgroups can fill.
  if (!orientation.mainloop && shape.steps.front().isAInRegisters)
    computing = std::max(computing, work.scalar * (0.5 + 2 / groups));
  // One that is gathered also waits for each of its loads.
  if (shape.loadsEachStep &&
      llvm::none_of(shape.staged, [](auto &staged) { return staged.usesRows; }))
    computing +=
        (loadLatency / 2 + schedule.rows() * width(shape.steps.front().product.depth) / 4) /
        std::min(groups, 2.0);
  return computing;
}

double ProductCost::stepClocks(Arithmetic work, const Fit &fit) const {
  auto [fetched, landed, streamed, boxRows, edgeRows, crowded, pieces] = traffic();
  // The L2 passes its rate only for tiles that many SMs fetch at once, and few do so for a window.
  double l2Speed = shape.rowGroup.size() > 1 && shape.serialSteps > 1 ? 1 : fit.l2Speed;
  double loading =
      std::max({fetched * busy / (l2Speed * target.l2BytesPerClock), landed / fit.smBytesPerClock,
                boxRows + fit.edgeClocks * edgeRows}) *
      (schedule.copy == Schedule::Copy::Async && target.hasTma && !shape.needsThreads() ? 1.5 : 1);
  loading = std::max(loading, pieces / piecesPerClock);
  for (const ProductShape::Staged &staged : shape.staged)
    if (double elements = shape.bytesOf(staged, schedule); staged.widened && staged.isPerStep) {
      work.scalar += 2.5 * elements / 128 + 100;
      work.shared += 3 * elements / sharedBytesPerClock;
    }
  work.shared += landed / sharedBytesPerClock;

  double computing = computingClocks(work, fit);
  // A plain product holds one slot for the step that runs and one for the step before.
  double slotsAhead =
      std::max(schedule.stages - (orientation.mainloop || work.scalar > 0 ? 0.5 : 1.5), 0.4) *
      together;
  if (schedule.stages * together < 2)
    computing += loading;
  double moving = bytes / target.memoryBytesPerSecond;
  double memoryBound =
      std::min(moving * target.clockHertz / std::max(waves * steps * computing, 1.0), 1.0);
  double waiting = (fit.latency + fit.queueing * loading) / slotsAhead;
  return std::max({computing, loading, work.scalar, waiting}) + fit.sharedAdds * work.shared +
         fit.loadingAdds * loading +
         fit.streamingAdds * memoryBound * streamed * busy / target.l2BytesPerClock +
         fit.crowdingClocks * crowded + fit.waitAdds * waiting +
         work.tensor *
             (fit.tallAdds * (schedule.rows() > 128) +
              fit.narrowAdds * (schedule.depth() * storageBits(shape.steps.back().type) < 1024));
}

double ProductCost::endingClocks(const Fit &fit) const {
  // The L2 reads a sector that is written in part, and can do that about 60 times a nanosecond.
  constexpr double clocksPerPartialSector = 4;
  ProductShape::SharedUse use = shape.sharedUse(schedule, target);
  double ending = 600;
  double outputs = orientation.columns ? schedule.rows() * width(orientation.columns) *
                                             shape.length(shape.interleaved)
                                       : 0;
  for (const ProductShape::Write &write : shape.writes) {
    double rowBits = shape.isSwapped ? 16 * write.bits : shape.sliceWidth(schedule) * write.bits;
    double buffered = (use.buffers > 1 ? 40 : 32) * std::min(0.6 + rowBits / 2560, 1.0);
    bool isTurned = write.isTurned && use.turns;
    double storing = outputs * write.bits / 8 /
                     (write.isBoxed && use.buffers ? buffered
                      : isTurned                   ? 28
                      : shape.isSwapped            ? 10
                                                   : 20);
    storing *= write.isBoxed && !use.buffers ? fit.unbuffered : 1;
    // One instruction writes a run of this many bytes, and only parts of the sectors at its ends.
    double along = write.isAlongRows ? schedule.rows() : shape.sliceWidth(schedule);
    double run = !isTurned ? write.bits
                           : std::min(along * shape.length(shape.interleaved) * write.bits / 8,
                                      1.0 * tile::lanesPerWarp * std::min(write.alignment, 16));
    double partial = write.spacing > 1 ? std::min(write.spacing * write.bits / 256.0, 1.0)
                                       : 2 * (1 - write.alignment / 32.0) * write.bits / 8 / run;
    ending += std::max(storing, write.isTurned ? outputs * partial * clocksPerPartialSector : 0);
  }
  // An epilogue is written out, and this one is too long for the instruction cache.
  bool isLong = outputs * shape.finalOperations / (schedule.warps * tile::lanesPerWarp) > 8192;
  ending += outputs * shape.finalOperations / 128 * (isLong ? 2 : 1);
  // Eight threads of each warp hold a column, and all of them do its work, unless that can hide
  // behind the loads of whole tiles.
  if (orientation.columns && shape.finalLoadRegisters == 0)
    ending += 8 * schedule.warps * width(orientation.columns) * shape.columnOperations / 128;
  bool spills =
      schedule.mma == Mma::Wgmma && shape.spillsLoads(schedule, shape.sliceWidth(schedule));
  return ending * (spills ? 2 : 1);
}

/// A wave reads one band of each operand; the squarer it is, the less that is.
double ProductCost::rereading() const {
  if (orientation.mainloop)
    return 0;
  double bandRows = std::min<double>(schedule.group, rowClusters) * schedule.cluster[0];
  double bandColumns = std::min(busy / bandRows, count(orientation.columns));
  double perWave =
      std::max(bandRows, busy / bandColumns) * schedule.rows() + bandColumns * schedule.columns();
  return perWave / (busy * (schedule.rows() + schedule.columns()));
}

double ProductCost::seconds() const {
  Arithmetic work = arithmetic();
  bool isBare = schedule.mma == Mma::Wgmma && schedule.copy == Schedule::Copy::Tma &&
                !orientation.mainloop && work.scalar == 0 && !shape.widens() &&
                !shape.steps.front().isSparse;
  Fit fit = isBare ? bareFit : Fit();
  double step = stepClocks(work, fit), ending = endingClocks(fit);
  constexpr double clocksPerLoneTerm = 200;
  double starting = schedule.persistent && target.movesRegisters ? 0 : 2 * loadLatency;
  // So few tiles have no others to start behind, and a loop over them is only more code.
  if (target.movesRegisters && tiles <= sms / 4)
    starting = 100 * schedule.persistent;
  double perTile = steps * step + shape.loneTerms * clocksPerLoneTerm + starting;
  double clocks = shape.consumers(schedule) > 1
                      ? waves * (std::max(perTile, ending) +
                                 (shape.finalOperations < 8 ? fit : Fit()).eachEnding * ending) +
                            fit.lastEnding * ending
                      : waves * (perTile + ending);
  clocks += loadLatency + (schedule.blocks() > 1 ? 500 : 0);

  double seconds = clocks / clockFor(shape.steps.front().type, target) * (1 + 0.1 * rereading()) *
                   (1 - fit.idleGain * (1 - tiles / (waves * (isBare ? target.smCount : busy))));
  double moving = bytes / target.memoryBytesPerSecond;
  double repacking = schedule.repack && shape.repackedBytes > 0
                         ? launchSeconds + 2 * shape.repackedBytes / target.memoryBytesPerSecond
                         : 0;
  return repacking + launchSeconds + std::max(seconds, moving) + 0.2 * std::min(seconds, moving);
}

double predictProductSeconds(const ProductShape &shape, const Schedule &schedule,
                             const Target &target, double bytes) {
  return ProductCost(shape, schedule, target, bytes).seconds();
}

} // namespace heddle::compiler
