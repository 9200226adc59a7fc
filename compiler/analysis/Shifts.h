#pragma once

#include "compiler/analysis/Dependence.h"

/// Sums of exponentials subtract a *shift* from their scores, which as written is their maximum.
namespace heddle::compiler {

/// The `(score - shift) * scale` whose powers of 2 a sum adds up, if that is all it does.
expr::ApplyOp exponentOf(expr::AccumulateOp sum);

/// Whether the equation writes the same for any shift, as it does ratios and log-sums.
bool allowsAnyShift(expr::ReduceOp loop, expr::AccumulateOp maximum);

/// The sum of the weights themselves, if that shows when a shift has become too low.
expr::AccumulateOp findTotal(expr::ReduceOp loop, expr::AccumulateOp maximum, Value index,
                             Dependence &dependence);

} // namespace heddle::compiler
