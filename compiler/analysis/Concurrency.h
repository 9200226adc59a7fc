#pragma once

#include "compiler/analysis/Context.h"

namespace heddle::compiler {

/// The buffers that some work reads or writes.
class Uses {
public:
  Uses() = default;
  Uses(Operation *work, const Context &context);

  void add(const Uses &other);
  bool conflictsWith(const Uses &other) const;
  /// Such work is too long to gain from an early start, which would raise the peak of memory.
  bool fillsLargeTemporary(const Facts &facts) const;

private:
  /// Declarations. An input that is overwritten goes by its output's.
  DenseSet<Operation *> used, written;
};

/// A kernel's launches in order, each with the number of the first of its *group*. The launches of
/// a group may be under way at the same time, and all have ended before the next group touches
/// memory. They are the launches of one loop, or else a run of those that need nothing of each
/// other.
using Groups = MapVector<expr::LaunchOp, size_t>;
Groups findGroups(expr::KernelOp kernel, const Context &context);

/// 1 for a launch that runs beside the one in front of it. It waits for that only at its end, so
/// that launches still end in order. It is an argument, so that like launches share their code.
inline plan::Expr besideVariable() { return plan::Expr::variable("$beside"); }

} // namespace heddle::compiler
