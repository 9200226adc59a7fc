#pragma once

#include "dialects/expr/Expr.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle::tile {

constexpr int lanesPerWarp = 32;
constexpr int warpsPerGroup = 4;
constexpr int threadsPerGroup = warpsPerGroup * lanesPerWarp;

struct Axis {
  /// The size of an axis along which each thread holds one partial result.
  static constexpr int64_t partial = 0;

  StringAttr name;
  int64_t size = 0;

  explicit operator bool() const { return name != nullptr; }
  bool operator==(const Axis &) const = default;
};

/// One digit of a position in a layout: `thread / threadStride % radix`, or else a register's.
struct Digit {
  int radix = 1;
  int threadStride = 0;

  bool operator==(const Digit &) const = default;
};

} // namespace heddle::tile

#include "dialects/tile/TileDialect.h.inc"
#include "dialects/tile/TileEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/tile/TileAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/tile/TileTypes.h.inc"
#define GET_OP_CLASSES
#include "dialects/tile/TileOps.h.inc"

namespace heddle::tile {

/// Of a tile in registers, in flight or in shared memory; a scalar has none.
SmallVector<Axis> axesOf(Type type);
inline SmallVector<Axis> axesOf(Value value) { return axesOf(value.getType()); }
Axis findAxis(Type type, StringAttr name);

/// The type of a register tile with all these axes, or `element` itself if there are none.
/// An axis that is named twice counts once, and is partial only if it is so both times.
Type tileOf(ArrayRef<Axis> axes, Type element);

/// What uses the shared tiles that `op` gives, looking through views.
SmallVector<Operation *> readersOf(Operation *op);

/// One subscript of a load, store, stage or copy.
struct Subscript {
  Value base;
  StringAttr axis;
  int step = 1;
  bool isInside = false;
};

struct Access {
  Value tensor;
  SmallVector<Subscript> subscripts;

  template <typename Op>
  static Access of(Op op) {
    Access access{op.getTensor(), {}};
    for (auto [base, name, step, isInside] :
         llvm::zip(op.getBases(), op.getAlong(), op.getSteps(), op.getInside())) {
      auto axis = cast<StringAttr>(name);
      access.subscripts.push_back({base, axis.empty() ? nullptr : axis, step, isInside});
    }
    return access;
  }

  expr::TensorType type() const { return expr::tensorTypeOf(tensor); }
  /// The dimension that has a stride of 1 and is walked along an axis one by one.
  std::optional<int> contiguousDimension() const;
  /// The axis along which a dimension moves, by itself or through a base that has no other.
  StringAttr axisAlong(int dimension) const;
  std::optional<int> dimensionOf(StringAttr axis) const;

  /// Starts to build an operation that has `leading` operands before the access.
  mlir::OperationState state(Location location, StringRef name, ValueRange leading = {}) const;
};

} // namespace heddle::tile
