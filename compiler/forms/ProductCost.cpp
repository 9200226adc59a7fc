// The cost model of products. A step takes as long as the slowest of the tensor cores, the loads
// from L2 and the scalar work, plus a share of the others: the card is limited by power, so what
// runs alongside is not free. Tiles then run in waves, and memory sets a floor under the whole.

#include "compiler/forms/ProductShape.h"

namespace heddle::compiler {

using Mma = Schedule::Mma;

double operationsPerClock(DType type, const Target &target) {
  switch (type) {
  case DType::f32:
    return target.arch == "sm_80" ? 128 : 256;
  case DType::i32:
    return 128;
  case DType::f64:
    return target.isHopper() ? 256 : target.arch == "sm_80" ? 128 : 4;
  default:
    return target.tensorOperationsPerClock * 16 / storageBits(type);
  }
}

double predictProductSeconds(const ProductShape &shape, const Schedule &schedule,
                             const Target &target, double bytes) {
  constexpr double sharedBytesPerClock = 128, l2BytesPerClock = 3600, smBytesPerClock = 60;
  constexpr double loadLatency = 1300, launchSeconds = 2e-6;
  const Orientation &orientation = shape.orientation;
  auto width = [&](Value index) -> double { return shape.widthOf(index, schedule); };
  auto count = [&](Value index) {
    return index ? std::ceil(shape.length(index) / width(index)) : 1;
  };

  double rowLength = 1;
  for (Value index : shape.rowGroup)
    rowLength *= shape.length(index);
  double rowClusters = std::ceil(rowLength / (schedule.rows() * schedule.cluster[0]));
  double columnClusters = std::ceil(count(orientation.columns) / schedule.cluster[1]);
  double tiles = std::max(shape.batches * rowClusters * columnClusters, 1.0) * schedule.blocks();
  // Larger clusters do not fill the groups that SMs come in.
  double sms = std::floor(target.smCount * (schedule.blocks() > 2 ? 0.91 : 1) / schedule.blocks()) *
               schedule.blocks();
  double busy = std::clamp(sms, 1.0, tiles), waves = std::ceil(tiles / busy);
  if (shape.isUneven && rowClusters > 1)
    waves =
        schedule.persistent ? 2 * std::ceil(tiles / 2 / busy) : std::max(tiles / busy + 0.5, 2.0);

  Value outer = orientation.stream ? orientation.stream : shape.steps.back().product.depth;
  double steps = std::max(count(outer) * shape.serialSteps, 1.0);
  if (shape.isUneven)
    steps = steps / 2 + schedule.rows() * schedule.cluster[0] / width(outer) / 2;

  double tensor = 0, shared = 0, scalar = 0;
  for (const ProductShape::Step &step : shape.steps) {
    const Product &product = step.product;
    double depth = width(product.depth) * (product.depth == outer ? 1 : count(product.depth));
    double columns = width(product.columns), bytesDeep = depth * storageBits(step.type) / 8;
    tensor += 2 * schedule.rows() * columns * depth / operationsPerClock(step.type, target) /
              (step.isSparse ? 2 : 1);
    double rowsSharingB = schedule.mma == Mma::Wgmma ? 64 : 2.0 * schedule.rows() / schedule.warps;
    shared += schedule.rows() * bytesDeep * (columns / rowsSharingB + !step.isAInRegisters) /
              sharedBytesPerClock;
    if (step.tiling.isPromoted)
      scalar += schedule.rows() * columns / 128;
  }
  scalar += schedule.rows() * width(outer) * shape.stepOperations / 128;
  if (schedule.mma == Mma::Sync && target.isHopper() && shape.steps.front().type != DType::f64)
    tensor *= 1.6;

  double fetched = 0, landed = 0;
  for (const ProductShape::Staged &staged : shape.staged) {
    double share = staged.streams ? shape.bytesOf(staged, schedule) : 0;
    for (Value index : staged.indices)
      share *= index == orientation.rows ? std::min(rowLength / width(index), 1.0)
               : index != outer && !orientation.isStream(index) &&
                       isa<expr::ReduceOp>(index.getParentBlock()->getParentOp())
                   ? count(index)
                   : 1;
    fetched += share / shape.sharers(staged, schedule);
    landed += share;
  }
  double loading = std::max(fetched * busy / l2BytesPerClock, landed / smBytesPerClock) *
                   (schedule.copy == Schedule::Copy::Async && target.isHopper() ? 1.5 : 1);
  shared += landed / sharedBytesPerClock;

  // A lone warpgroup cannot do its scalar work while another keeps the tensor cores busy.
  int groups = schedule.warps / tile::warpsPerGroup;
  double exposed = groups == 1 ? 1 : 0.4 - 0.1 * schedule.pingPong - 0.05 * (groups > 2);
  double computing = std::max(tensor, shared) + scalar * exposed * (schedule.overlap ? 0.7 : 1) +
                     (orientation.stream || scalar > 0 ? 200.0 : 40.0) / groups;
  double step =
      std::max({computing, loading, scalar, loadLatency / std::max(schedule.stages - 1.0, 0.5)}) +
      0.12 * shared + 0.15 * loading;

  ProductShape::SharedUse use = shape.sharedUse(schedule, target);
  double ending = 600;
  double outputs = orientation.columns ? schedule.rows() * width(orientation.columns) : 0;
  for (const ProductShape::Write &write : shape.writes) {
    bool isBuffered = write.isBoxed && use.buffers;
    double rowBits = shape.isSwapped ? 16 * write.bits : shape.sliceWidth(schedule) * write.bits;
    ending += outputs * write.bits / 8 /
              (isBuffered        ? (use.buffers > 1 ? 40 : 32) * std::min(0.6 + rowBits / 2560, 1.0)
               : shape.isSwapped ? 10
                                 : 20);
  }
  ending += outputs * shape.finalOperations / 128;
  double perTile = steps * step + (schedule.persistent ? 0 : 2 * loadLatency);
  double clocks = shape.teams(schedule) > 1
                      ? waves * (std::max(perTile, ending) + 0.3 * ending) + 0.7 * ending
                      : waves * (perTile + ending);
  clocks += loadLatency + (schedule.blocks() > 1 ? 500 : 0);

  // A wave reads one band of each operand; the squarer it is, the less that is.
  double bandRows = std::min<double>(schedule.group, rowClusters) * schedule.cluster[0];
  double bandColumns = std::min(busy / bandRows, count(orientation.columns));
  double perWave =
      std::max(bandRows, busy / bandColumns) * schedule.rows() + bandColumns * schedule.columns();
  double rereading =
      orientation.stream ? 0 : perWave / (busy * (schedule.rows() + schedule.columns()));
  double moving = bytes / target.memoryBytesPerSecond;
  double seconds =
      clocks / target.clockHertz * (1 + 0.1 * rereading) * (0.7 + 0.3 * tiles / (waves * busy));
  return launchSeconds + std::max(seconds, moving) + 0.1 * std::min(seconds, moving);
}

} // namespace heddle::compiler
