// A branch for the masks of a loop's first and last steps keeps the scalar work of all its steps
// from being scheduled among their products. So the steps in between get a loop of their own.

#include "compiler/tiles/Grid.h"
#include "compiler/tiles/Passes.h"

namespace heddle::compiler {

using expr::Function;
namespace scf = mlir::scf;

namespace {

/// The steps from `first` up to `end` need no mask.
struct ClearSteps {
  Value isEdge, first, end;
};

} // namespace

/// Matches `step < first or end <= step`.
static std::optional<ClearSteps> findClearSteps(scf::ForOp loop) {
  for (auto branch : loop.getOps<scf::IfOp>()) {
    expr::ApplyOp either = expr::matchApply(branch.getCondition(), Function::Or);
    if (!either)
      continue;
    expr::ApplyOp before = expr::matchApply(either.getInputs()[0], Function::Less),
                  after = expr::matchApply(either.getInputs()[1], Function::LessEqual);
    if (before && after && before.getInputs()[0] == loop.getInductionVar() &&
        after.getInputs()[1] == loop.getInductionVar() &&
        !isDefinedIn(before.getInputs()[1], loop) && !isDefinedIn(after.getInputs()[0], loop))
      return ClearSteps{either, before.getInputs()[1], after.getInputs()[0]};
  }
  return std::nullopt;
}

static void peel(scf::ForOp loop, ClearSteps clear) {
  Builder b(loop);
  auto runUntil = [&](Value end, bool isEdge) {
    end = b.max(loop.getLowerBound(), b.min(end, loop.getUpperBound()));
    IRMapping mapping;
    auto part = cast<scf::ForOp>(b.clone(*loop, mapping));
    part.setUpperBound(end);
    mapping.lookup(clear.isEdge)
        .replaceAllUsesWith(Builder(part).constant(int64_t(isEdge), DType::boolean));
    loop.setLowerBound(end);
    loop.getInitArgsMutable().assign(part.getResults());
  };
  if (sizeOf(clear.first) != plan::Expr(0))
    runUntil(clear.first, /*isEdge=*/true);
  runUntil(clear.end, /*isEdge=*/false);
  clear.isEdge.replaceAllUsesWith(b.constant(int64_t(1), DType::boolean));
}

void peelEdges(expr::KernelOp kernel, Context &) {

  for (auto launch : kernel.getOps<tile::LaunchOp>())
    for (scf::ForOp loop : collect<scf::ForOp>(launch))
      if (std::optional<ClearSteps> clear = findClearSteps(loop);
          clear && !loop.getOps<tile::DotOp>().empty() && loop.getOps<scf::ForOp>().empty())
        peel(loop, *clear);
}

} // namespace heddle::compiler
