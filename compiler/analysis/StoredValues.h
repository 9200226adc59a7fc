#pragma once

#include "compiler/Launches.h"
#include "dialects/Builder.h"

namespace heddle::compiler {

/// Says that a tensor holds every point of this tensor or node of the program. A pass may change
/// its strides or narrow its type without loss; one that changes its contents must make a new
/// tensor.
void setOrigin(Value tensor, const frontend::Tensor &origin);
void setOrigin(Value tensor, const frontend::Node &origin);

/// Of a kernel whose workspace has been allocated.
std::vector<StoredValue> storedValuesOf(expr::KernelOp kernel, const Request &request);

} // namespace heddle::compiler
