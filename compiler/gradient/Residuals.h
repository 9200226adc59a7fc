#pragma once

#include "compiler/gradient/Reverse.h"

namespace heddle::gradient {

/// A product's `f32` result is dear to save. Where the backward kernel only needs tests of it, or
/// factors of a gradient that is rounded anyway, this has the forward kernel note those instead.
void noteResiduals(Algebra &algebra, const Forward &forward, Reversed &reversed);

} // namespace heddle::gradient
