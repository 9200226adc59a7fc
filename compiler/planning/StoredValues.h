#pragma once

#include "compiler/reference/StoredValue.h"

namespace heddle::expr {
class KernelOp;
}

namespace heddle::compiler {

/// Of a kernel whose workspace has been allocated, in the order in which they are complete.
std::vector<StoredValue> storedValuesOf(expr::KernelOp kernel, const frontend::Program &program,
                                        const plan::Bindings &fixed);

} // namespace heddle::compiler
