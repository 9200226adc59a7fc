#pragma once

#include "compiler/analysis/Facts.h"
#include "dialects/Builder.h"

namespace heddle::compiler {

/// Whether an integer is a multiple of `divisor`, a power of two, given that those in `multiples`
/// are.
bool isMultiple(Value value, int64_t divisor, Facts &facts, ArrayRef<Value> multiples = {});

/// Whether a tile of integers counts up by 1 from a multiple of `width`, or else stays the same,
/// within each run of that many positions along an axis.
bool countsInRuns(Value tile, StringAttr axis, int width, Facts &facts);
bool staysInRuns(Value tile, StringAttr axis, int width, Facts &facts);

/// An integer as `root + shift`, for a small constant shift. A constant has no root.
std::pair<Value, int> splitShift(Value value);

/// Whether all rows along `dimension` start on a multiple of `bytes`.
bool areRowsAligned(Value tensor, int dimension, int bytes, Facts &facts);

/// The widest piece, of 16, 8 or 4 bytes, in which `cp.async` can copy such rows; 0 if none.
int asyncPieceBytes(Value tensor, int dimension, Facts &facts);

/// Whether a tensor map can describe the tensor with `dimension` innermost.
bool suitsTensorMap(Value tensor, int dimension, Facts &facts);

/// The dimension whose stride is 1 at every call; of several, the last.
std::optional<int> unitDimension(expr::TensorType type);

/// All dimensions, starting with the one whose neighbours are likely to be closest in memory.
SmallVector<int> dimensionsByDensity(expr::TensorType type, const Facts &facts);
/// The first of those that `isAllowed`.
std::optional<int> densestDimension(expr::TensorType type, const Facts &facts,
                                    function_ref<bool(int)> isAllowed);

/// The number of elements, on the example.
double estimateElements(expr::TensorType type, const Facts &facts);
double estimateBytes(expr::TensorType type, const Facts &facts);
/// The number of points that the indices span, on the example.
double estimatePoints(ValueRange indices, const Facts &facts);
/// Those that one result's loop visits: of a split reduction, only a part.
double estimateSteps(ValueRange indices, const Facts &facts);

} // namespace heddle::compiler
