// Ends planning: each equation, recurrence, scatter and sort that is left becomes a launch. Those
// that depend on the step of an unfolded recurrence are gathered in a loop, and what was made for
// them but is the same at every step, such as a copy of their weights, goes in front of it.

#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

namespace {

struct Loop {
  SizeAttr count;
  SmallVector<LaunchOp> launches;
};

} // namespace

static void formLoops(KernelOp kernel) {
  MapVector<int, Loop> loops;
  // The tensors that each step writes anew.
  DenseMap<Operation *, int> loopOf;
  for (auto launch : kernel.getOps<LaunchOp>()) {
    std::optional<int> number;
    for (Value input : inputsOf(launch))
      if (auto found = loopOf.find(declarationOf(input)); found != loopOf.end())
        number = found->second;
    for (StepOp step : collect<StepOp>(launch)) {
      number = step.getLoop();
      loops[*number].count = step.getCountAttr();
      step.removeLoopAttr();
    }
    if (!number)
      continue;
    loops[*number].launches.push_back(launch);
    for (WriteOp write : collect<WriteOp>(launch))
      if (llvm::none_of(coneOf(write.getSubscripts(), launch), llvm::IsaPred<StepOp>))
        loopOf[declarationOf(write.getTensor())] = *number;
  }
  for (Loop &loop : llvm::make_second_range(loops)) {
    if (loop.count.getValue() == 1)
      continue;
    for (LaunchOp launch : loop.launches) {
      if (launch != loop.launches.back())
        launch->moveBefore(loop.launches.back());
      launch.setRepeatsAttr(loop.count);
      launch.setInterleaved(launch != loop.launches.front());
    }
  }
}

void formLaunches(KernelOp kernel, Context &) {
  for (Operation &work : llvm::make_early_inc_range(*kernel.getBody())) {
    if (!isa<EquationOp>(work) && !isSettledWork(&work))
      continue;
    Builder b(&work);
    auto launch = LaunchOp::create(b, nullptr, nullptr, nullptr, nullptr, false, false);
    Block *body = b.createBlock(&launch.getRegion());
    work.moveBefore(body, body->end());
  }
  formLoops(kernel);
}

} // namespace heddle::compiler
