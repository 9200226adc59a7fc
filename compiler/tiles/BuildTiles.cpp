// Replaces each launch of equations by a block's program, as its form and its schedule say.

#include "compiler/mapping/Mapper.h"
#include "compiler/tiles/Generator.h"
#include "compiler/tiles/Passes.h"

namespace heddle::compiler {

void buildTiles(expr::KernelOp kernel, Context &context) {
  for (auto launch : llvm::to_vector(kernel.getOps<expr::LaunchOp>())) {
    MappedLaunch mapped(launch, context);
    Schedule schedule = scheduleOf(launch);
    if (!mapped.form->build(schedule, *launch.getEntry()))
      Generator(mapped.nest->equation, mapped.form->tile(schedule), schedule, context.facts)
          .run(*launch.getEntry());
    launch.erase();
  }
}

} // namespace heddle::compiler
