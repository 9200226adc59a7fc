// A reduction climbs as far as its axis is spread: within a thread, across lanes, across warps
// through shared memory, and across the cluster through the other blocks' shared memory. Every
// thread combines the same values in the same order, so all end up with the same bits.

#include "compiler/analysis/Dependence.h"
#include "compiler/nvvm/Lowerings.h"
#include "compiler/nvvm/Scalars.h"
#include "compiler/tiles/Scratch.h"

namespace heddle::compiler {

namespace {

class Reducer {
public:
  Reducer(Launch &launch, tile::ReduceOp op)
      : launch(launch), b(launch.b), op(op), scratch(op), results(launch.fragmentOf(op.getType())),
        type(expr::dtypeOf(op.getType())) {}
  Values run();

private:
  Value combine(ValueRange terms);
  Values withinThread();
  Value acrossLanes(Value value, int lanes);
  SmallVector<SharedAddress> rowsOf(int offset, int columns);
  void gather(Values &values, ArrayRef<SharedAddress> rows, int columns, int stride);
  void acrossWarps(Values &values);
  void acrossBlocks(Values &values);

  Launch &launch;
  Thread &b;
  tile::ReduceOp op;
  ReduceScratch scratch;
  Fragment results;
  DType type;
};

} // namespace

/// As a tree, which is both more accurate and more parallel than a chain.
Value Reducer::combine(ValueRange terms) {
  if (terms.size() == 1)
    return terms.front();
  size_t half = terms.size() / 2;
  return applyFunction(b, functionOf(op.getCombiner()),
                       {combine(terms.take_front(half)), combine(terms.drop_front(half))}, type);
}

Value Reducer::acrossLanes(Value value, int lanes) {
  Value all = b.i32(-1);
  if (type == DType::i32 && lanes == tile::lanesPerWarp - 1 &&
      op.getCombiner() != expr::Combiner::Prod) {
    auto kind = op.getCombiner() == expr::Combiner::Sum   ? NVVM::ReduxKind::ADD
                : op.getCombiner() == expr::Combiner::Max ? NVVM::ReduxKind::MAX
                                                          : NVVM::ReduxKind::MIN;
    return NVVM::ReduxOp::create(b, value.getType(), value, kind, all);
  }
  for (int bit = 1; bit < tile::lanesPerWarp; bit *= 2)
    if (lanes & bit)
      value = combine({value, b.shuffle(NVVM::ShflKind::bfly, value, bit)});
  return value;
}

/// For each of this thread's results, its row in a table of partial results.
SmallVector<SharedAddress> Reducer::rowsOf(int offset, int columns) {
  SmallVector<SharedAddress> rows(results.size());
  Value base = launch.sharedAddress(*op.getScratch() + offset);
  int stride = columns * scratch.elementBytes;
  for (tile::Axis axis : tile::axesOf(op.getType())) {
    base = b.add(base, b.mul(launch.positionAlong(axis.name), stride));
    for (auto [i, row] : llvm::enumerate(rows))
      row.offset += results.offsetsOf(i).lookup(axis.name) * stride;
    stride *= axis.size;
  }
  for (SharedAddress &row : rows)
    row.base = base;
  return rows;
}

void Reducer::gather(Values &values, ArrayRef<SharedAddress> rows, int columns, int stride) {
  int width = stride == scratch.elementBytes ? std::gcd(columns, 16 / stride) : 1;
  for (auto [value, row] : llvm::zip(values, rows)) {
    Values partials;
    for (int column = 0; column < columns; column += width)
      partials.append(
          launch.loadShared({row.base, row.offset + column * stride}, value.getType(), width));
    value = combine(partials);
  }
}

void Reducer::acrossWarps(Values &values) {
  Value column = b.i32(0);
  for (int bit = 1 << 10; bit > 0; bit /= 2)
    if (scratch.warpMask & bit)
      column = b.add(b.mul(column, 2), b.rem(b.div(launch.thread, bit), 2));
  // Where lanes hold different results, a row for each result would put them all in one bank.
  bool isByWarp = results.ownerBits() % tile::lanesPerWarp;
  int stride = scratch.elementBytes * (isByWarp ? scratch.results : 1);
  SmallVector<SharedAddress> rows = rowsOf(0, isByWarp ? 1 : scratch.warps);
  b.when(launch.isFirstAmongCopies(results.ownerBits() | scratch.warpMask), [&] {
    for (auto [value, row] : llvm::zip(values, rows))
      launch.storeShared({b.add(row.base, b.mul(column, stride)), row.offset}, value);
  });
  launch.synchroniseGroup();
  gather(values, rows, scratch.warps, stride);
  if (op->getParentOfType<mlir::scf::ForOp>())
    launch.synchroniseGroup();
}

static SmallVector<tile::ReduceOp> clusterReductionsOf(Launch &launch) {
  return llvm::filter_to_vector(collect<tile::ReduceOp>(launch.op),
                                [](tile::ReduceOp op) { return op.getCluster(); });
}

static Value barrierOf(Launch &launch, tile::ReduceOp op) {
  return launch.sharedAddress(*op.getScratch() + ReduceScratch(op).warpBytes());
}

void prepareReductions(Launch &launch) {
  Thread &b = launch.b;
  SmallVector<tile::ReduceOp> reductions = clusterReductionsOf(launch);
  if (reductions.empty())
    return;
  b.when(b.equal(launch.thread, 0), [&] {
    for (tile::ReduceOp op : reductions) {
      Value barrier = barrierOf(launch, op);
      NVVM::MBarrierInitOp::create(b, launch.pointerTo({barrier}), b.i32(1), Value());
      b.ptxIf(nullptr, "mbarrier.arrive.expect_tx.shared.b64 _, [$0], $1;",
              {barrier, b.i32(ReduceScratch(op).blockBytes())});
    }
    NVVM::FenceMbarrierInitOp::create(b);
  });
  NVVM::ClusterArriveRelaxedOp::create(b, b.getUnitAttr());
}

/// Each block writes to all the others, and not the other way round, so that none has to stay
/// until the others have read. A barrier counts the bytes, which is far cheaper than a fence.
void Reducer::acrossBlocks(Values &values) {
  // No block may be written to before its barriers are ready.
  if (op == clusterReductionsOf(launch).front())
    NVVM::ClusterWaitOp::create(b, b.getUnitAttr());

  SmallVector<SharedAddress> rows = rowsOf(scratch.blockOffset(), scratch.blocks);
  Value column = b.mul(Value(NVVM::ClusterId::create(b, b.getI32Type())), scratch.elementBytes);
  Value barrier = barrierOf(launch, op);
  auto sendTo = [&](Value block) {
    for (auto [value, row] : llvm::zip(values, rows))
      b.ptxIf(nullptr,
              "st.async.shared::cluster.mbarrier::complete_tx::bytes.b" +
                  std::to_string(8 * scratch.elementBytes) + " [$0], $1, [$2];",
              {launch.inBlock(b.add(b.add(row.base, column), row.offset), block), value,
               launch.inBlock(barrier, block)});
  };
  // Lanes that hold the same results each take one of the blocks.
  int senders = llvm::PowerOf2Ceil(scratch.blocks);
  if (results.ownerBits() % senders)
    senders = 1;
  Value first = b.rem(launch.thread, senders);
  b.when(b.both(launch.isFirstAmongCopies(results.ownerBits() | (senders - 1)),
                b.below(first, scratch.blocks)),
         [&] {
           for (int block = 0; block < scratch.blocks; block += senders)
             sendTo(b.add(first, block));
         });
  launch.waitFor(barrier, b.i32(0), Launch::Wait::ForCluster);
  gather(values, rows, scratch.blocks, scratch.elementBytes);
}

/// Products that are only summed need no rounding of their own, so short runs of them are chained.
Values Reducer::withinThread() {
  constexpr size_t longestChain = 8;
  Value input = op.getInput();
  expr::ApplyOp product = expr::matchApply(input, expr::Function::Mul);
  // For squares, ptxas would then widen a held row a second time, which slows a norm.
  bool fuses = product && !llvm::all_equal(product.getInputs()) &&
               op.getCombiner() == expr::Combiner::Sum && isFloat(type);
  Values x, y;
  if (fuses) {
    x = launch.broadcast(product.getInputs()[0], input.getType());
    y = launch.broadcast(product.getInputs()[1], input.getType());
  }
  Fragment fragment = launch.fragmentOf(input.getType());
  SmallVector<Values> terms(results.size());
  SmallVector<size_t> counts(results.size());
  for (auto [i, value] : llvm::enumerate(launch.valuesOf(input))) {
    int result = results.elementAt(fragment.offsetsOf(i));
    if (Values &own = terms[result]; fuses && counts[result]++ % longestChain)
      own.back() = LLVM::FMAOp::create(b, x[i], y[i], own.back());
    else
      own.push_back(value);
  }
  return llvm::map_to_vector(terms, [&](const Values &own) { return combine(own); });
}

Values Reducer::run() {
  Values values = withinThread();
  if (tile::findAxis(op.getType(), op.getAxisAttr()))
    return values;

  int lanes = launch.op.getLayout(op.getAxisAttr()).getThreadMask() % tile::lanesPerWarp;
  for (Value &value : values)
    value = acrossLanes(value, lanes);
  if (scratch.warps > 1)
    acrossWarps(values);
  if (scratch.blocks > 1)
    acrossBlocks(values);
  return values;
}

void lower(Launch &launch, tile::ReduceOp op) { launch.define(op, Reducer(launch, op).run()); }

} // namespace heddle::compiler
