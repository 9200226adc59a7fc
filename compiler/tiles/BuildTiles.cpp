// Replaces each equation by a launch, under the best schedule that the configuration allows.

#include "compiler/Passes.h"
#include "compiler/forms/Orientation.h"
#include "compiler/tiles/Generator.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

/// A copy that is not read stays in the plan with no blocks, so that launches keep their numbers.
static void skipCopies(Operation *work, Context &context) {
  for (auto read : collect<expr::ReadOp>(work))
    for (Operation *user : read.getTensor().getUsers())
      if (isa<tile::StoreOp>(user) && findOriginal(read)) {
        auto copy = user->getParentOfType<tile::LaunchOp>();
        copy.setClustersAttr(expr::SizeAttr::get(copy.getContext(), 0));
        for (LaunchReport &report : context.reports)
          if (report.entry == copy.getName()) {
            report.notes = {"does not run, since the product reads this operand where it is"};
            report.bytes = 0;
          }
      }
}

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
    if (!schedule.repack)
      skipCopies(launch.work, context);
    launch.work->erase();
  }
}

} // namespace heddle::compiler
