#pragma once

#include "compiler/Facts.h"
#include "compiler/Launches.h"
#include "dialects/Builder.h"

namespace heddle::compiler {

Fingerprint fingerprintOf(Operation *launch, Facts &facts);

} // namespace heddle::compiler
