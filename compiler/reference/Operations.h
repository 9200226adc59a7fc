#pragma once

#include "compiler/frontend/Program.h"
#include "compiler/reference/Cell.h"

#include <span>

namespace heddle::reference {

/// What the language lets a compiler do to one operation, given its neighbours.
struct Liberties {
  /// Its operands may each be scaled first: a sum that feeds `exp`, or a step that is regrouped.
  bool isRescaled = false;
  /// A cast that a softmax's shift and normaliser may cross, so that it rounds another value.
  bool isShifted = false;
  /// A function whose result is next rounded to 16 bits or fewer.
  bool isCoarse = false;
  /// A division that has no liberty: it is correctly rounded.
  bool isExact = false;
};

/// `type` is that of the last operand.
void applyFunction(frontend::Function function, DType type, Liberties liberties,
                   std::span<const Lanes> operands, std::span<Cell> results);

/// `1 / (1 + exp(x))`
void applyLogistic(DType type, Liberties liberties, Lanes values, std::span<Cell> results);

void convertLanes(DType from, DType to, Liberties liberties, Lanes values, std::span<Cell> results);

/// One step of a reduction in an arithmetic type.
Cell combine(frontend::Function function, DType type, const Cell &a, const Cell &b);

} // namespace heddle::reference
