// A few scales that each step of a product loads would keep the product waiting. They are loaded a
// step early. The rows that a step reduces and stores have no registers to wait in, so those of the
// next step are brought into the L2.

#include "compiler/tiles/Passes.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/tiles/Grid.h"

namespace heddle::compiler {

using namespace tile;
namespace scf = mlir::scf;

static Value loadStepEarly(scf::ForOp &loop, LoadOp load) {
  auto loadAt = [&](Builder &b, Value step) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), step);
    return rebuild(b, load, loop, mapping);
  };
  Builder b(loop);
  Value first = loadAt(b, loop.getLowerBound());
  // The loop may have no step at all, and its last step loads its own again.
  first.getDefiningOp<LoadOp>().setInside(SmallVector<bool>(load.getInside().size(), false));
  Value last = b.sub(loop.getUpperBound(), b.size(1));
  b.setInsertionPointToStart(loop.getBody());
  Value next = loadAt(b, b.min(b.add(loop.getInductionVar(), b.size(1)), last));
  mlir::IRRewriter rewriter(loop);
  loop = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(
      rewriter, first, false, [&](auto &, auto, auto) { return SmallVector{next}; }));
  return loop.getRegionIterArgs().back();
}

/// The different values that a thread gets. Scales for blocks of positions are few.
static int64_t countValues(LoadOp load, LaunchOp launch) {
  int64_t count = 1;
  for (Axis axis : axesOf(load.getType())) {
    int64_t along = launch.getLayout(axis.name).getRegisterOffsets().size();
    for (Value base : load.getBases())
      if (expr::ApplyOp block = expr::matchApply(base, expr::Function::Quotient);
          block && findAxis(base.getType(), axis.name))
        if (int64_t size = sizeOf(block.getInputs().back()).value_or(0).constant().value_or(0);
            size > 0)
          along = std::min(along, llvm::divideCeilSigned(axis.size, size));
    count *= along;
  }
  return count;
}

static bool canGoAhead(LoadOp load, scf::ForOp loop, LaunchOp launch) {
  constexpr int64_t mostRegisters = 4;
  auto isCarried = [&](Value operand) {
    return llvm::is_contained(loop.getRegionIterArgs(), operand);
  };
  auto isComputed = [&](Operation *op) {
    return (op == load || isa<expr::ApplyOp, expr::CastOp, IotaOp>(op)) &&
           llvm::none_of(op->getOperands(), isCarried);
  };
  return countValues(load, launch) <= mostRegisters &&
         llvm::all_of(coneOf(load.getResult(), loop), isComputed);
}

/// Starts at `b` what `load` would read under `mapping`, if its place needs only arithmetic.
static void prefetch(Builder &b, LoadOp load, Operation *scope, IRMapping &mapping) {
  Access access = Access::of(load);
  std::optional<int> d = access.contiguousDimension();
  auto isComputed = [](Operation *op) {
    return isa<expr::ApplyOp, expr::CastOp, IotaOp, IdOp>(op) || !op->getNumOperands();
  };
  if (axesOf(load.getType()).size() < 2 || !d || d != unitDimension(access.type()) ||
      access.type().isEncoded() || !llvm::all_of(coneOf(load.getBases(), scope), isComputed))
    return;
  for (Subscript &subscript : access.subscripts) {
    subscript.base = rebuild(b, subscript.base, scope, mapping);
    subscript.isInside = false;
  }
  mlir::OperationState state = access.state(b.getLoc(), PrefetchOp::getOperationName());
  state.addAttribute("shape", mlir::TypeAttr::get(load.getType()));
  b.create(state);
}

static void prefetchRows(scf::ForOp loop) {
  if (loop.getOps<ReduceOp>().empty() || loop.getOps<StoreOp>().empty() ||
      !loop.getOps<ScanOp>().empty() || !loop.getNumResults())
    return;
  Builder b(*loop.getOps<ReduceOp>().begin());
  IRMapping next;
  next.map(loop.getInductionVar(),
           b.min(b.add(loop.getInductionVar(), b.size(1)), b.sub(loop.getUpperBound(), b.size(1))));
  for (LoadOp load : llvm::to_vector(loop.getOps<LoadOp>()))
    prefetch(b, load, loop, next);
}

void loadAhead(expr::KernelOp kernel, Context &) {
  auto isWgmma = [](DotOp dot) { return dot.getUnit() == Unit::Wgmma; };
  for (auto launch : kernel.getOps<LaunchOp>())
    for (scf::ForOp loop : collect<scf::ForOp>(launch)) {
      prefetchRows(loop);
      if (llvm::none_of(loop.getOps<DotOp>(), isWgmma) || sizeOf(loop.getStep()) != plan::Expr(1))
        continue;
      for (LoadOp load : llvm::to_vector(loop.getOps<LoadOp>()))
        if (canGoAhead(load, loop, launch)) {
          load.getResult().replaceAllUsesWith(loadStepEarly(loop, load));
          load.erase();
        }
    }
}

} // namespace heddle::compiler
