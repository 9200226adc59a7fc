#pragma once

#include "api/commands/InputUses.h"
#include "runtime/tensor/HostTensor.h"

namespace heddle::commands {

/// Values for an input that has no file. A seed always gives the same ones.
runtime::HostTensor randomInput(DType type, runtime::Shape shape, const InputUse &use,
                                std::uint64_t seed);

} // namespace heddle::commands
