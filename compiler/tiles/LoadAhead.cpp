// A few scales that each step of a product loads would keep the product waiting. They are loaded a
// step early, or for several steps at once where those lie side by side.

#include "compiler/Passes.h"
#include "compiler/analysis/Alignment.h"
#include "compiler/tiles/Grid.h"

namespace heddle::compiler {

using namespace tile;
namespace scf = mlir::scf;

/// Makes the loop carry `next` into its following step, and gives the value that is carried.
static Value carry(scf::ForOp &loop, Value first, Value next) {
  mlir::IRRewriter rewriter(loop);
  loop = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(
      rewriter, first, false, [&](auto &, auto, auto) { return SmallVector{next}; }));
  return loop.getRegionIterArgs().back();
}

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
  return carry(loop, first, loadAt(b, b.min(b.add(loop.getInductionVar(), b.size(1)), last)));
}

/// Each row's scale is in a cache line of its own, and the four lanes of a row would all ask for
/// it. Instead each takes that of another step, and hands it to the others in its turn.
static Value loadByLanes(scf::ForOp &loop, LoadOp load, LaunchOp launch) {
  constexpr int lanes = 4;
  Access access = Access::of(load);
  SmallVector<Axis> axes = axesOf(load.getType());
  std::optional<int> d = unitDimension(access.type());
  auto isOnLanes = [&](Axis axis) { return launch.getLayout(axis.name).getThreadMask() % lanes; };
  auto varies = [&](Value operand) { return isDefinedIn(operand, loop); };
  if (axes.empty() || llvm::any_of(axes, isOnLanes) || expr::dtypeOf(load) != DType::f32 || !d ||
      access.subscripts[*d].axis || access.subscripts[*d].base != loop.getInductionVar() ||
      llvm::count_if(load->getOperands(), varies) > 1)
    return nullptr;

  Builder b(loop);
  Axis steps{b.getStringAttr("step.lane"), lanes};
  mlir::NamedAttrList layouts(launch.getLayoutsAttr());
  layouts.set(steps.name, LayoutAttr::get(b.getContext(), {{lanes, 1}}));
  launch.setLayoutsAttr(layouts.getDictionary(b.getContext()));
  axes.push_back(steps);
  Type type = tileOf(axes, b.getF32Type());
  auto loadFrom = [&](Value step) {
    access.subscripts[*d] = {step, steps.name};
    mlir::OperationState state = access.state(b.getLoc(), LoadOp::getOperationName());
    state.addTypes(type);
    return b.create(state)->getResult(0);
  };
  Value first = loadFrom(loop.getLowerBound()), held = carry(loop, first, first);

  b.setInsertionPointToStart(loop.getBody());
  Value turn = b.remainder(b.sub(loop.getInductionVar(), loop.getLowerBound()), b.size(lanes));
  Value lane = IotaOp::create(b, tileOf(steps, b.getI32Type()), b.size(0));
  // Adding -0 changes no number.
  Value own =
      b.select(b.apply(expr::Function::Equal, {lane, turn}), held, b.constant(-0.0, DType::f32));
  Value picked =
      ReduceOp::create(b, load.getType(), expr::Combiner::Sum, own, steps.name, false, nullptr);

  auto refill =
      scf::IfOp::create(b, type, b.less(b.size(lanes - 2), turn), /*withElseRegion=*/true);
  b.setInsertionPointToStart(refill.thenBlock());
  scf::YieldOp::create(b, loadFrom(b.add(loop.getInductionVar(), b.size(1))));
  b.setInsertionPointToStart(refill.elseBlock());
  scf::YieldOp::create(b, held);
  loop.getYieldedValuesMutable()->back().set(refill.getResult(0));
  return picked;
}

static bool canGoAhead(LoadOp load, scf::ForOp loop, LaunchOp launch) {
  constexpr size_t mostRegisters = 4;
  size_t registers = 1;
  for (Axis axis : axesOf(load.getType()))
    registers *= launch.getLayout(axis.name).getRegisterOffsets().size();
  auto isCarried = [&](Value operand) {
    return llvm::is_contained(loop.getRegionIterArgs(), operand);
  };
  auto isComputed = [&](Operation *op) {
    return (op == load || isa<expr::ApplyOp, expr::CastOp, IotaOp>(op)) &&
           llvm::none_of(op->getOperands(), isCarried);
  };
  return registers <= mostRegisters && llvm::all_of(coneOf(load.getResult(), loop), isComputed);
}

void loadAhead(expr::KernelOp kernel, Context &) {
  auto isWgmma = [](DotOp dot) { return dot.getUnit() == Unit::Wgmma; };
  for (auto launch : kernel.getOps<LaunchOp>())
    for (scf::ForOp loop : collect<scf::ForOp>(launch)) {
      if (llvm::none_of(loop.getOps<DotOp>(), isWgmma) || sizeOf(loop.getStep()) != plan::Expr(1))
        continue;
      for (LoadOp load : llvm::to_vector(loop.getOps<LoadOp>()))
        if (canGoAhead(load, loop, launch)) {
          Value loaded = loadByLanes(loop, load, launch);
          load.getResult().replaceAllUsesWith(loaded ? loaded : loadStepEarly(loop, load));
          load.erase();
        }
    }
}

} // namespace heddle::compiler
