#pragma once

#include "compiler/analysis/Context.h"
#include "compiler/mapping/Report.h"

namespace heddle::compiler {

/// Adds the causes that lie between launches: copies, and temporaries that are large beside all
/// else that their launches touch. `reports` has the predicted time of each launch of the kernel.
void explainTraffic(expr::KernelOp kernel, const Context &context,
                    std::vector<LaunchReport> &reports);

} // namespace heddle::compiler
