// Replaces each equation by a launch, under the best schedule that the configuration allows.

#include "compiler/Passes.h"
#include "compiler/tiles/Generator.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

void buildTiles(expr::KernelOp kernel, Context &context) {
  // Entries are PTX identifiers, whatever the kernel is called.
  std::string stem = "heddle_";
  for (char letter : kernel.getName())
    stem += llvm::isAlnum(letter) ? letter : '_';

  for (Choices &launch : findChoices(kernel, context)) {
    const Schedule &schedule = launch.ranked.front().schedule;
    LaunchReport &report = context.reports.emplace_back(launch.form->report);
    report.entry =
        concat(stem, launch.number ? concat("_", launch.number) : "", context.entrySuffix);
    report.configuration = Configuration::print(schedule, launch.form->keys(), launch.number);
    if (!launch.form->build(schedule, report.entry))
      Generator(cast<expr::EquationOp>(launch.work), launch.form->tile(schedule), schedule,
                context.facts)
          .run(report.entry);
    launch.work->erase();
  }
}

} // namespace heddle::compiler
