// The generator's scans: the loop along them, and the state that it carries.

#include "compiler/tiles/Generator.h"

#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

namespace heddle::compiler {

using namespace expr;

void Generator::emitScanLoop() {
  Value index = tiling.scanned;
  IndexTiling tiled = tiling.indices[index];
  auto scans = collect<ScanOp>(equation);
  auto initial = llvm::map_to_vector(scans, [&](ScanOp scan) {
    SmallVector<tile::Axis> axes = axesOf(scan.getNow());
    llvm::erase(axes, tiled.axis);
    return b.broadcast(b.like(scan.getNow(), 0), tile::tileOf(axes, scan.getNow().getType()));
  });
  plan::Expr count = ceilDiv(extentOf(index), tiled.span());
  mlir::scf::ForOp loop = startLoop(b, b.size(0), b.size(count), initial);
  Value turn = loop.getInductionVar();
  isFirstTile = b.less(turn, b.size(1));
  bind(index, originAt(b, scans[0].getDescending() ? b.sub(b.size(count - 1), turn) : turn, tiled));
  for (auto [scan, state] : llvm::zip(scans, loop.getRegionIterArgs()))
    states[scan] = state;
  emitEquation();
  mlir::scf::YieldOp::create(b,
                             llvm::map_to_vector(scans, [&](ScanOp scan) { return states[scan]; }));
  mlir::moveLoopInvariantCode(loop);
}

void Generator::emitScan(ScanOp scan) {
  Value index = scan.getAlong(), &state = states[scan];
  // An overhang that comes last changes nothing before it.
  Value isInside = scan.getDescending() && mayOverhang(index)
                       ? b.isInRange(values.lookup(index), extentOf(index))
                       : Value();
  auto operand = [&](Value value, Number idle) -> Value {
    if (!value || !isInside)
      return values.lookupOrNull(value);
    return b.select(isInside, values.lookup(value), b.constant(idle, dtypeOf(value)));
  };
  Type type = tile::tileOf(axesOf(scan.getNow()), scan.getNow().getType());
  Value term = operand(scan.getTerm(), neutralOf(scan.getCombiner(), dtypeOf(type)));
  auto made = tile::ScanOp::create(b, type, type, state.getType(), scan.getCombiner(),
                                   b.broadcast(term, type),
                                   b.select(isFirstTile, values.lookup(scan.getStart()), state),
                                   operand(scan.getDecay(), 1.0), operand(scan.getRestart(), 0.0),
                                   tiling.indices[index].axis.name, scan.getDescending(), nullptr);
  values.map(scan.getResults(), made.getResults().drop_back());
  state = made.getLast();
}

} // namespace heddle::compiler
