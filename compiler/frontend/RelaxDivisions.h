#pragma once

#include "compiler/frontend/Program.h"

namespace heddle::frontend {

/// Sets `Node::isRelaxed` throughout.
void relaxDivisions(Program &program);

} // namespace heddle::frontend
