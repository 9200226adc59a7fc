#pragma once

#include "compiler/reference/Cell.h"

#include <span>
#include <vector>

namespace heddle::reference {

/// The rank of each term of a row. Its bound counts the others that may change places with it.
std::vector<Cell> rankRow(std::span<const Cell> terms, std::span<const Cell> where, DType type);

} // namespace heddle::reference
