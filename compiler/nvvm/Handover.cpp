#include "compiler/nvvm/Handover.h"

#include "compiler/nvvm/Lowerings.h"

namespace heddle::compiler {

static bool readsHandedTile(Operation *op) {
  auto dot = dyn_cast_if_present<tile::DotOp>(op);
  auto view = dot ? dot.getA().getDefiningOp<tile::ViewOp>() : nullptr;
  auto put = view ? view.getInput().getDefiningOp<tile::PutOp>() : nullptr;
  return put && put.getBarriers();
}

Handover::Handover(Launch &launch, int scratch)
    : launch(launch), b(launch.b), full(launch.sharedAddress(scratch)),
      empty(launch.sharedAddress(scratch + 8)), parity(b.variable(b.i32(0))) {
  b.when(b.equal(NVVM::ThreadIdXOp::create(b, b.getI32Type()), 0), [&] {
    for (Value barrier : {full, empty})
      NVVM::MBarrierInitOp::create(b, launch.pointerTo({barrier}), b.i32(launch.op.getWarps()),
                                   Value());
  });
}

void Handover::arrive(Value barrier) {
  launch.synchroniseWarp();
  b.ptxIf(b.equal(launch.lane(), 0), "mbarrier.arrive.shared.b64 _, [$0];", barrier);
}

void Handover::lower(tile::PutOp op) {
  launch.waitFor(empty, b.bitXor(b.get(parity), 1));
  writeTile(launch, op);
  arrive(full);
}

void Handover::before(tile::DotOp op) {
  if (!readsHandedTile(op))
    return;
  launch.waitFor(full, b.get(parity));
  launch.fenceAsyncProxy();
}

void Handover::after(tile::AwaitOp op) {
  if (llvm::none_of(op.getInputs(), [](Value sum) { return readsHandedTile(sum.getDefiningOp()); }))
    return;
  arrive(empty);
  b.set(parity, b.bitXor(b.get(parity), 1));
}

} // namespace heddle::compiler
