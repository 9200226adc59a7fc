// Ends planning: each equation, recurrence and scatter that is left becomes a launch.

#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

void formLaunches(KernelOp kernel, Context &) {
  for (Operation &work : llvm::make_early_inc_range(*kernel.getBody())) {
    if (!isa<EquationOp, RecurrenceOp, ScatterOp>(work))
      continue;
    Builder b(&work);
    auto launch = LaunchOp::create(b, nullptr, nullptr, nullptr);
    Block *body = b.createBlock(&launch.getRegion());
    work.moveBefore(body, body->end());
  }
}

} // namespace heddle::compiler
