// Replaces each launch of equations by a block's program, as its form and its schedule say.

#include "compiler/lanes/Generators.h"
#include "compiler/mapping/Mapper.h"
#include "compiler/tiles/Generator.h"
#include "compiler/tiles/Passes.h"

namespace heddle::compiler {

static void generate(const Tiling &tiling, const Schedule &schedule, Context &context,
                     StringRef name) {
  Generator(tiling.equation, tiling, schedule, context.facts).run(name);
}

void buildTiles(expr::KernelOp kernel, Context &context) {
  for (auto launch : llvm::to_vector(kernel.getOps<expr::LaunchOp>())) {
    MappedLaunch mapped(launch, context);
    Schedule schedule = scheduleOf(launch);
    std::visit(
        [&](const auto &mapping) { generate(mapping, schedule, context, *launch.getEntry()); },
        mapped.form->map(schedule));
    launch.erase();
  }
}

} // namespace heddle::compiler
