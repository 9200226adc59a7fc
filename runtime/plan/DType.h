#pragma once

#include "heddle/dtype.h"

#include <optional>
#include <string_view>
#include <utility>
#include <variant>

namespace heddle {

/// The spelling in the language.
std::string_view nameOf(DType type);
std::optional<DType> parseDType(std::string_view name);

/// The bits that an element takes in memory.
int storageBits(DType type);
bool isFloat(DType type);
inline bool isPacked(DType type) { return storageBits(type) < 8; }

/// Of a floating-point type: the bits of its fraction, the exponent of its least normal value, and
/// its largest finite value.
struct FloatLimits {
  int fractionBits, leastExponent;
  double largest;
};
FloatLimits floatLimits(DType type);

/// The lowest and highest value of a type that is not floating point.
std::pair<std::int64_t, std::int64_t> integerRange(DType type);

/// A value of any type: the `double` holds floating-point ones, the integer all others.
using Number = std::variant<std::int64_t, double>;

/// Converts as a cast in the language does: rounding to nearest even, or truncating and saturating.
Number convert(Number value, DType type);

/// The bits in memory of `value` once converted to `type`, and back.
std::uint64_t encode(Number value, DType type);
Number decode(std::uint64_t bits, DType type);

} // namespace heddle
