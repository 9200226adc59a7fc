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

} // namespace

double predictProductSeconds(const ProductShape &shape, const Schedule &schedule,
                             const Target &target, double bytes) {
  // What an SM reads from shared memory in a clock, and the pieces that `cp.async` starts in one.
  constexpr double sharedBytesPerClock = 128, piecesPerClock = 4, loadLatency = Fit().latency;
  // The L2 reads a sector that is written in part, and can do that about 60 times a nanosecond.
  constexpr double clocksPerPartialSector = 4;
  const Orientation &orientation = shape.orientation;
  auto width = [&](Value index) -> double { return shape.widthOf(index, schedule); };
  auto count = [&](Value index) {
    return index ? std::ceil(shape.length(index) / width(index)) : 1;
  };

  double rowLength = 1;
  for (Value index : shape.rowGroup)
    rowLength *= shape.length(index);
  double rowClusters = shape.divideRows(schedule).clusters;
  double columnClusters = std::ceil(count(orientation.columns) / schedule.cluster[1]);
  double tiles = std::max(shape.batches * rowClusters * columnClusters, 1.0) * schedule.blocks();
  // Larger clusters do not fill the groups that SMs come in.
  double sms = std::floor(target.smCount * (schedule.blocks() > 2 ? 0.91 : 1) / schedule.blocks()) *
               schedule.blocks();
  double busy = std::clamp(sms, 1.0, tiles), waves = std::ceil(tiles / busy);
  if (shape.isUneven && rowClusters > 1)
    waves =
        schedule.persistent ? 2 * std::ceil(tiles / 2 / busy) : std::max(tiles / busy + 0.5, 2.0);

  Value outer = orientation.mainloop ? orientation.mainloop : shape.steps.back().product.depth;
  double steps = std::max(count(outer) * shape.serialSteps, 1.0);
  // A tile goes up to the diagonal, and on to the end of the step that this lies in.
  if (int rows = schedule.rows() * schedule.cluster[0]; shape.isUneven) {
    Value where = AccumulateOp(shape.steps.back().product.op).getWhere();
    bool isKnown = rowClusters > 1 && !(where && readsData(where));
    int step = shape.widthOf(outer, schedule), past = isKnown ? step - std::gcd(rows, step) : 0;
    steps = steps / 2 + (rows + past) / width(outer) / 2;
  }

  if (isSeldomRun(shape.steps.back().product.loop()))
    steps = 0;
  // Loops that run one after another are spread over the steps of the last.
  auto perStep = [&](Value index) {
    return index == outer ? 1
                          : count(index) / (orientation.mainloop ? 1 : std::max(count(outer), 1.0));
  };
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
  // So close to the limit, a mainloop's softmax and masks spill.
  int comfortable = schedule.warps <= 8         ? (shape.isCrowded() ? 208 : 184)
                    : shape.stepOperations <= 8 ? 144
                                                : 120;
  int held = shape.registers(schedule) + schedule.depth() / 4 *
                                             ((schedule.overlap && shape.loadsEachStep) +
                                              (1 + schedule.overlap) * shape.loadsWideColumns);
  if (bool loads = shape.loadsEachStep || shape.loadsWideColumns;
      orientation.mainloop && held > comfortable)
    scalar *= 1.5 + (loads || !shape.isCrowded() ? (held - comfortable) / 40.0 : 0);
  // So does the second, careful sum behind a masked operand.
  if (AccumulateOp(shape.steps.front().product.op).getLeaks() && !orientation.mainloop &&
      shape.registers(schedule) > 128)
    tensor *= 2;
  // A plain softmax keeps its scores beside its weights.
  bool isPlainSoftmax = orientation.isBackToBack() && !shape.isCrowded() &&
                        shape.stepOperations <= 8 && !shape.loadsEachStep &&
                        !shape.loadsWideColumns;
  if (isPlainSoftmax && schedule.warps > 8 && held > 128)
    scalar *= 1.25;
  double together = std::min<double>(shape.residents(schedule, target), waves);
  // One warp to a scheduler cannot hide the latency of its own loads.
  if (schedule.mma != Mma::Wgmma && shape.steps.front().type != DType::f64)
    tensor *= target.find(schedule.mma)->slowdown * (schedule.warps * together > 4 ? 1.1 : 1.5) *
              (schedule.overlap ? 0.9 : 1);
  // `f64` leaves a lone warp time for most of them.
  if (shape.steps.front().type == DType::f64)
    tensor *= (schedule.warps < 8 ? 1.15 : 1) * (schedule.overlap ? 0.98 : 1) *
              (schedule.stages < 3 ? 1.01 : 1);
  // A longer step than this does not stay in the instruction cache.
  if (schedule.mma == Mma::Fma && unrolled > 2048)
    tensor *= 2;
  // A thread's own tile loads the least where it is square.
  if (schedule.mma == Mma::Fma && 8 * schedule.rows() != schedule.warps * schedule.columns())
    tensor *= 1.04;
  // Beside that many sums, the operands of a long step spill.
  if (schedule.mma == Mma::Fma && shape.registers(schedule) > 64 && schedule.depth() > 8)
    tensor *= 1.1;

  double fetched = 0, landed = 0, boxRows = 0, pieces = 0;
  double streamed = 0, edgeRows = 0, crowded = 0;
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
    fetched += own;
    streamed += own * std::min(staged.tensorBytes / std::max(bytes, 1.0), 1.0);
    if (Value side = staged.usesRows ? orientation.rows : orientation.columns;
        side && staged.isPerStep) {
      double lines = share / width(side) / 128,
             length = staged.usesRows ? rowLength : shape.length(side);
      edgeRows += shape.rowGroup.size() > 1 ? 0 : lines * (count(side) * width(side) - length);
      crowded += length <= width(side) ? lines / shape.sharers(staged, schedule) : 0;
    }
    landed += share;
    pieces += schedule.repack ? 0 : share / staged.originalPieceBytes;
    // The copy engine goes row by row, and is slowest on the rows that it fills with zeros.
    auto rowBytes = static_cast<int>(width(staged.indices.back()) * staged.bits / 8);
    boxRows += share / std::gcd(rowBytes, 128) * (rowBytes > 32 && rowBytes % 64 ? 1.5 : 1) *
               (filled + 4 * (1 - filled));
  }
  // An addition costs the L2 a read and a write.
  fetched += shape.across ? 2.0 * sizeof(float) * schedule.depth() * schedule.columns() : 0;
  bool isBare = schedule.mma == Mma::Wgmma && schedule.copy == Schedule::Copy::Tma &&
                !orientation.mainloop && scalar == 0 && !shape.widens() &&
                !shape.steps.front().isSparse;
  Fit fit = isBare ? bareFit : Fit();
  // The L2 passes its rate only for tiles that many SMs fetch at once, and few do so for a window.
  if (shape.rowGroup.size() > 1 && shape.serialSteps > 1)
    fit.l2Speed = 1;
  double loading =
      std::max({fetched * busy / (fit.l2Speed * target.l2BytesPerClock),
                landed / fit.smBytesPerClock, boxRows + fit.edgeClocks * edgeRows}) *
      (schedule.copy == Schedule::Copy::Async && target.hasTma && !shape.needsThreads() ? 1.5 : 1);
  loading = std::max(loading, pieces / piecesPerClock);
  for (const ProductShape::Staged &staged : shape.staged)
    if (double elements = shape.bytesOf(staged, schedule); staged.widened && staged.isPerStep) {
      scalar += 2.5 * elements / 128 + 100;
      shared += 3 * elements / sharedBytesPerClock;
    }
  shared += landed / sharedBytesPerClock;

  // A lone warpgroup cannot do its scalar work while another keeps the tensor cores busy.
  double groups = schedule.warps * together / tile::warpsPerGroup;
  double exposed =
      groups < 2
          ? 2
          : 0.6 - (shape.isCrowded() && schedule.overlap ? -0.05 : 0.15) * schedule.pingPong -
                (isPlainSoftmax ? 0.2 : 0.1) * (groups > 2);
  bool waitsEachStep = orientation.mainloop || scalar > 0 || shape.steps.front().isSparse;
  double computing = std::max(tensor, fit.sharedBinds * shared) +
                     scalar * exposed * (schedule.overlap ? 0.6 : 1) +
                     (waitsEachStep ? 200.0 : 30.0) / groups;
  // An operand is computed in a chain of waits, which only other warpgroups can fill.
  if (!orientation.mainloop && shape.steps.front().isAInRegisters)
    computing = std::max(computing, scalar * (0.5 + 2 / groups));
  // One that is gathered also waits for each of its loads.
  if (shape.loadsEachStep &&
      llvm::none_of(shape.staged, [](auto &staged) { return staged.usesRows; }))
    computing +=
        (loadLatency / 2 + schedule.rows() * width(shape.steps.front().product.depth) / 4) /
        std::min(groups, 2.0);
  // A plain product holds one slot for the step that runs and one for the step before.
  double slotsAhead =
      std::max(schedule.stages - (orientation.mainloop || scalar > 0 ? 0.5 : 1.5), 0.4) * together;
  if (schedule.stages * together < 2)
    computing += loading;
  double moving = bytes / target.memoryBytesPerSecond;
  double memoryBound =
      std::min(moving * target.clockHertz / std::max(waves * steps * computing, 1.0), 1.0);
  double waiting = (fit.latency + fit.queueing * loading) / slotsAhead;
  double step =
      std::max({computing, loading, scalar, waiting}) + fit.sharedAdds * shared +
      fit.loadingAdds * loading +
      fit.streamingAdds * memoryBound * streamed * busy / target.l2BytesPerClock +
      fit.crowdingClocks * crowded + fit.waitAdds * waiting +
      tensor * (fit.tallAdds * (schedule.rows() > 128) +
                fit.narrowAdds * (schedule.depth() * storageBits(shape.steps.back().type) < 1024));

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
  bool spills =
      schedule.mma == Mma::Wgmma && shape.spillsLoads(schedule, shape.sliceWidth(schedule));
  ending *= spills ? 2 : 1;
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

  // A wave reads one band of each operand; the squarer it is, the less that is.
  double bandRows = std::min<double>(schedule.group, rowClusters) * schedule.cluster[0];
  double bandColumns = std::min(busy / bandRows, count(orientation.columns));
  double perWave =
      std::max(bandRows, busy / bandColumns) * schedule.rows() + bandColumns * schedule.columns();
  double rereading =
      orientation.mainloop ? 0 : perWave / (busy * (schedule.rows() + schedule.columns()));
  double seconds = clocks / clockFor(shape.steps.front().type, target) * (1 + 0.1 * rereading) *
                   (1 - fit.idleGain * (1 - tiles / (waves * (isBare ? target.smCount : busy))));
  double repacking = schedule.repack && shape.repackedBytes > 0
                         ? launchSeconds + 2 * shape.repackedBytes / target.memoryBytesPerSecond
                         : 0;
  return repacking + launchSeconds + std::max(seconds, moving) + 0.2 * std::min(seconds, moving);
}

} // namespace heddle::compiler
