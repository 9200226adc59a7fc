#pragma once

#include <cstddef>

namespace heddle {

/// How often this thread has allocated so far, in the test program and in the libraries it loads.
std::size_t allocationCount();

} // namespace heddle
