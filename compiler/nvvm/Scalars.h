#pragma once

#include "compiler/nvvm/Thread.h"

/// The language's functions and conversions, on registers.
namespace heddle::compiler {

/// `type` is that of the last input.
Value applyFunction(Thread &b, expr::Function function, ValueRange inputs, DType type,
                    bool isCoarse = false);

/// Converts all of a thread's elements together, since some instructions take two at a time.
Values convertElements(Thread &b, ValueRange elements, DType from, DType to, bool isExact);

} // namespace heddle::compiler
