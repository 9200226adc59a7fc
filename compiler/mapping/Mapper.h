#pragma once

#include "compiler/equations/Isolation.h"
#include "compiler/mapping/Form.h"

namespace heddle::compiler {

using Fields = std::vector<Configuration::Field>;

struct Ranked {
  Schedule schedule;
  double seconds = 0;
};

/// A launch on the GPU: its form and its ranked schedules, or why the faster forms refused it.
/// Forms are asked from the most special to the most general, and the first with a legal schedule
/// takes the launch.
class MappedLaunch {
public:
  /// If the launch names its form already, that is taken and nothing is ranked.
  MappedLaunch(expr::LaunchOp op, Context &context);
  MappedLaunch(const MappedLaunch &) = delete;

  /// The legal schedules that have these fields, best first. Throws `Error` if there is none.
  std::vector<Ranked> rank(const Fields &fields) const;
  /// Gives a copy of this launch its entry, its form and that schedule.
  void annotate(expr::LaunchOp copy, StringRef entry, const Schedule &schedule) const;

  expr::LaunchOp op;
  Context &context;
  /// Of an equation.
  std::optional<LoopNest> nest;
  std::unique_ptr<Form> form;
  /// Of the schedules that the form proposes, the legal ones, best first.
  std::vector<Ranked> ranked;

private:
  std::optional<std::string> reject(const Schedule &schedule) const;
  bool tryForm(std::unique_ptr<Form> candidate);
};

/// A PTX identifier, whatever the kernel is called. The only launch of a kernel has the number 0.
std::string entryName(expr::KernelOp kernel, int number);

/// The schedule that `annotate` gave a launch.
Schedule scheduleOf(expr::LaunchOp launch);

/// Each launch's fields. One without a number is for the launches that do the real work, and not
/// for their helpers. Throws `Error` if a field is unknown, has a value that it
/// cannot have, or is for no launch.
std::vector<Fields> dealFields(const Configuration &configuration,
                               ArrayRef<const MappedLaunch *> launches);

/// The one mapping of all launches that are alike, made on a copy of the first.
struct LaunchModel {
  LaunchModel(expr::LaunchOp first, const Context &program);

  mlir::OwningOpRef<expr::KernelOp> kernel;
  Context context;
  Footprint footprint;
  MappedLaunch mapped;
  /// What its form relies on, before any schedule adds to that.
  Facts assumed;
};

/// Answers how a launch would run, and remembers its answers.
class Mapper {
public:
  LaunchModel &map(expr::LaunchOp launch, const Footprint &footprint, const Context &context);

private:
  llvm::StringMap<std::unique_ptr<LaunchModel>> models;
};

} // namespace heddle::compiler
