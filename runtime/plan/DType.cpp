#include "runtime/plan/DType.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace heddle {
namespace {

struct Format {
  std::string_view name;
  int bits;
  /// Of a floating-point type, else 0.
  int exponentBits = 0, fractionBits = 0;
  std::int64_t lowest = 0, highest = 0;

  int bias() const { return (1 << (exponentBits - 1)) - 1; }
};

constexpr std::array<Format, 16> formats = {{
    {"f64", 64, 11, 52},
    {"f32", 32, 8, 23},
    {"tf32", 32, 8, 10},
    {"f16", 16, 5, 10},
    {"bf16", 16, 8, 7},
    {"e4m3", 8, 4, 3},
    {"e5m2", 8, 5, 2},
    {"i64", 64, 0, 0, INT64_MIN, INT64_MAX},
    {"i32", 32, 0, 0, INT32_MIN, INT32_MAX},
    {"i16", 16, 0, 0, INT16_MIN, INT16_MAX},
    {"i8", 8, 0, 0, -128, 127},
    {"u8", 8, 0, 0, 0, 255},
    {"bool", 8, 0, 0, 0, 1},
    {"i4", 4, 0, 0, -8, 7},
    {"u4", 4, 0, 0, 0, 15},
    {"b1", 1, 0, 0, 0, 1},
}};

const Format &formatOf(DType type) { return formats[static_cast<std::size_t>(type)]; }

/// `e4m3` has no infinity, and keeps only this magnitude for NaN.
constexpr std::uint64_t e4m3NaN = 0x7f;

/// A `double` that rounds to any narrower type as `value` itself does: bits that it cannot hold
/// leave a trace in its last one, so that rounding twice gives no false tie.
double widenForRounding(std::int64_t value) {
  std::uint64_t magnitude = value < 0 ? 0 - static_cast<std::uint64_t>(value) : value;
  if (magnitude >> 53 != 0 && (magnitude & 0x7ff) != 0)
    magnitude = (magnitude & ~std::uint64_t{0x7ff}) | 0x800;
  return value < 0 ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

/// The exponent and fraction fields of a type narrower than `f32`, rounded to nearest even.
std::uint64_t encodeMagnitude(double magnitude, DType type) {
  const Format &format = formatOf(type);
  std::uint64_t infinity = ((std::uint64_t{1} << format.exponentBits) - 1) << format.fractionBits;
  if (std::isnan(magnitude))
    return infinity | ((std::uint64_t{1} << format.fractionBits) - 1);

  auto bits = std::bit_cast<std::uint64_t>(magnitude);
  int exponent = static_cast<int>(bits >> 52) - 1023 + format.bias();
  int dropped = 52 - format.fractionBits + std::max(0, 1 - exponent);
  if (dropped > 53)
    return 0;
  std::uint64_t significand = (bits & ((std::uint64_t{1} << 52) - 1)) | std::uint64_t{1} << 52;
  std::uint64_t half = std::uint64_t{1} << (dropped - 1);
  std::uint64_t rounded = (significand + half - 1 + (significand >> dropped & 1)) >> dropped;
  // The leading bit, and any carry, add into the exponent field.
  rounded += static_cast<std::uint64_t>(std::max(0, exponent - 1)) << format.fractionBits;
  std::uint64_t largest = type == DType::e4m3   ? e4m3NaN - 1
                          : type == DType::e5m2 ? infinity - 1
                                                : infinity;
  return std::min(rounded, largest);
}

double decodeMagnitude(std::uint64_t bits, DType type) {
  const Format &format = formatOf(type);
  int exponent = static_cast<int>(bits >> format.fractionBits);
  std::uint64_t leading = std::uint64_t{1} << format.fractionBits, fraction = bits & (leading - 1);
  if (type == DType::e4m3 ? bits == e4m3NaN : exponent == (1 << format.exponentBits) - 1)
    return fraction != 0 ? NAN : INFINITY;
  std::uint64_t scale = std::max(exponent, 1) - format.bias() - format.fractionBits + 1023;
  return static_cast<double>(exponent != 0 ? leading | fraction : fraction) *
         std::bit_cast<double>(scale << 52);
}

std::int64_t toInteger(Number value, DType type) {
  const Format &format = formatOf(type);
  if (type == DType::boolean)
    return std::visit([](auto number) { return number != 0; }, value);
  if (const auto *integer = std::get_if<std::int64_t>(&value))
    return std::clamp(*integer, format.lowest, format.highest);
  double real = std::get<double>(value);
  if (real >= static_cast<double>(format.highest))
    return format.highest;
  if (real <= static_cast<double>(format.lowest))
    return format.lowest;
  return std::isnan(real) ? 0 : static_cast<std::int64_t>(real);
}

} // namespace

std::string_view nameOf(DType type) { return formatOf(type).name; }

std::optional<DType> parseDType(std::string_view name) {
  auto found = std::ranges::find(formats, name, &Format::name);
  if (found == formats.end())
    return std::nullopt;
  return static_cast<DType>(found - formats.begin());
}

int storageBits(DType type) { return formatOf(type).bits; }
bool isFloat(DType type) { return formatOf(type).exponentBits != 0; }

FloatLimits floatLimits(DType type) {
  const Format &format = formatOf(type);
  double largest = type == DType::e4m3
                       ? decodeMagnitude(e4m3NaN - 1, type)
                       : std::ldexp(2 - std::ldexp(1, -format.fractionBits), format.bias());
  return {format.fractionBits, 1 - format.bias(), largest};
}

std::pair<std::int64_t, std::int64_t> integerRange(DType type) {
  return {formatOf(type).lowest, formatOf(type).highest};
}

Number convert(Number value, DType type) {
  return isFloat(type) ? decode(encode(value, type), type) : Number(toInteger(value, type));
}

std::uint64_t encode(Number value, DType type) {
  int bits = storageBits(type);
  if (!isFloat(type))
    return static_cast<std::uint64_t>(toInteger(value, type)) & ~std::uint64_t{0} >> (64 - bits);

  const auto *integer = std::get_if<std::int64_t>(&value);
  if (type == DType::f64)
    return std::bit_cast<std::uint64_t>(integer ? static_cast<double>(*integer)
                                                : std::get<double>(value));
  double real = integer ? widenForRounding(*integer) : std::get<double>(value);
  if (type == DType::f32)
    return std::bit_cast<std::uint32_t>(static_cast<float>(real));
  int unusedBits = type == DType::tf32 ? 13 : 0;
  return std::uint64_t{std::signbit(real)} << (bits - 1) | encodeMagnitude(std::abs(real), type)
                                                               << unusedBits;
}

Number decode(std::uint64_t bits, DType type) {
  if (type == DType::f64)
    return std::bit_cast<double>(bits);
  if (type == DType::f32 || type == DType::tf32)
    return static_cast<double>(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));

  int width = storageBits(type);
  std::uint64_t leftAligned = bits << (64 - width);
  if (isFloat(type)) {
    double magnitude = decodeMagnitude(leftAligned << 1 >> (65 - width), type);
    return leftAligned >> 63 != 0 ? -magnitude : magnitude;
  }
  if (type == DType::boolean)
    return std::int64_t{leftAligned != 0};
  return formatOf(type).lowest < 0 ? static_cast<std::int64_t>(leftAligned) >> (64 - width)
                                   : static_cast<std::int64_t>(leftAligned >> (64 - width));
}

} // namespace heddle
