#pragma once

#include "runtime/plan/DType.h"

#include <cmath>

/// Every value travels with a bound on how far a correct kernel's value may be from it. Operations
/// add their own rounding to what their operands bring, so a bound follows the data: it is 0 where
/// arithmetic is exact, and grows where terms cancel or a comparison is too close to call.
namespace heddle::reference {

struct Cell {
  /// The code that made it knows which. Conditions are 0 or 1.
  union {
    double real;
    std::int64_t integer;
  };
  double bound;
};

constexpr double unbounded = HUGE_VAL;

inline Cell realCell(double value, double bound = 0) { return {{.real = value}, bound}; }
inline Cell integerCell(std::int64_t value, double bound = 0) {
  return {{.integer = value}, bound};
}

inline Cell cellOf(Number number) {
  const double *real = std::get_if<double>(&number);
  return real ? realCell(*real) : integerCell(std::get<std::int64_t>(number));
}

inline Number numberOf(const Cell &cell, DType type) {
  return isFloat(type) ? Number(cell.real) : Number(cell.integer);
}

/// A cell for each lane, or with a stride of 0 one for them all.
struct Lanes {
  const Cell *cells = nullptr;
  std::ptrdiff_t stride = 0;

  const Cell &operator[](std::ptrdiff_t lane) const { return cells[lane * stride]; }
};

/// `f32` or `f64`.
struct Precision {
  explicit Precision(DType type)
      : isSingle(type != DType::f64), unit(isSingle ? 0x1p-24 : 0x1p-53),
        tiny(isSingle ? 0x1p-126 : 0x1p-1022), largest(isSingle ? 0x1.fffffep127 : HUGE_VAL) {}

  double round(double value) const { return isSingle ? static_cast<float>(value) : value; }

  /// The cell for a result worked out in `double`. Infinity and NaN are certain unless the bound
  /// allows a number, or anything.
  Cell settle(double exact, double bound) const {
    double value = round(exact);
    if (std::isfinite(value)) [[likely]]
      return realCell(value, std::abs(value) + bound <= largest ? bound : unbounded);
    bool mayFit = std::isfinite(exact) && std::abs(exact) - bound <= largest;
    return realCell(value, mayFit ? unbounded : 0);
  }

  bool isSingle;
  /// The relative error of one rounding, the least normal number, and the largest finite one.
  double unit, tiny, largest;
};

} // namespace heddle::reference
