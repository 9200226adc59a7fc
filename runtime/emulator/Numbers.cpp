#include "runtime/emulator/Numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace heddle::emulator {
namespace {

int biasOf(const FloatFormat &format) { return (1 << (format.exponentBits - 1)) - 1; }

double powerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

uint64_t reduceElement(Reduction reduction, Type type, uint64_t old, uint64_t operand) {
  if (type.isFloat() && reduction != Reduction::Exchange) {
    double a = type.value(old), b = type.value(operand);
    return type.format->encode(
        reduction == Reduction::Add ? a + b : extremum(a, b, reduction == Reduction::Max));
  }
  uint64_t a = type.extend(old), b = type.extend(operand);
  switch (reduction) {
  case Reduction::Add:
    return a + b;
  case Reduction::Min:
    return type.less(a, b) ? a : b;
  case Reduction::Max:
    return type.less(a, b) ? b : a;
  case Reduction::And:
    return a & b;
  case Reduction::Or:
    return a | b;
  case Reduction::Xor:
    return a ^ b;
  case Reduction::Increment:
    return a >= b ? 0 : a + 1;
  case Reduction::Decrement:
    return a == 0 || a > b ? b : a - 1;
  case Reduction::Exchange:
    break;
  }
  return b;
}

} // namespace

double FloatFormat::decode(uint64_t bits) const {
  if (fractionBits == 52)
    return std::bit_cast<double>(bits);
  uint64_t fraction = bits & lowBits(fractionBits);
  int exponent = static_cast<int>(bits >> fractionBits & lowBits(exponentBits));
  uint64_t sign = bits >> (exponentBits + fractionBits) << 63;
  double magnitude;
  if (exponent == (1 << exponentBits) - 1 && (hasInfinity || fraction == lowBits(fractionBits)))
    magnitude = fraction ? std::numeric_limits<double>::quiet_NaN() : HUGE_VAL;
  else
    magnitude = static_cast<int>(fraction | uint64_t{exponent != 0} << fractionBits) *
                powerOfTwo(std::max(exponent, 1) - biasOf(*this) - fractionBits);
  return std::bit_cast<double>(std::bit_cast<uint64_t>(magnitude) | sign);
}

uint64_t FloatFormat::encode(double value, Rounding rounding, bool saturates) const {
  auto bits = std::bit_cast<uint64_t>(value);
  if (fractionBits == 52)
    return bits;
  uint64_t nan = lowBits(exponentBits + fractionBits);
  if (std::isnan(value))
    return nan;
  bool isNegative = bits >> 63;
  uint64_t sign = uint64_t{isNegative} << (exponentBits + fractionBits);
  uint64_t infinity = hasInfinity ? lowBits(exponentBits) << fractionBits : nan;
  if (std::isinf(value))
    return sign | (infinity - saturates);

  int field = static_cast<int>(bits >> 52 & 0x7ff);
  uint64_t significand = (bits & lowBits(52)) | uint64_t{field != 0} << 52;
  int exponent = field - 1023 + biasOf(*this);
  int dropped = std::min(52 - fractionBits + std::max(1 - exponent, 0), 60);
  // The leading one adds itself to the exponent field, and so does a carry out of the fraction.
  uint64_t kept =
      (significand >> dropped) + (static_cast<uint64_t>(std::max(exponent, 1) - 1) << fractionBits);
  uint64_t rest = significand & lowBits(dropped), half = uint64_t{1} << (dropped - 1);
  bool truncates =
      rounding == Rounding::Zero || rounding == (isNegative ? Rounding::Up : Rounding::Down);
  if (rounding == Rounding::NearestEven)
    kept += rest + (kept & 1) > half;
  else if (rounding == Rounding::NearestAway)
    kept += rest >= half;
  else
    kept += rest != 0 && !truncates;
  return sign | std::min(kept, infinity - (saturates || truncates));
}

double FloatFormat::flush(double value) const {
  return std::abs(value) < powerOfTwo(1 - biasOf(*this)) ? std::copysign(0.0, value) : value;
}

std::optional<Type> Type::named(std::string_view name) {
  static constexpr std::pair<std::string_view, Type> floats[] = {
      {"f32", f32Type},
      {"f64", {Float, 64, 1, &f64Format}},
      {"f16", {Float, 16, 1, &f16Format}},
      {"bf16", {Float, 16, 1, &bf16Format}},
      {"tf32", {Float, 32, 1, &tf32Format}},
      {"e4m3", {Float, 8, 1, &e4m3Format}},
      {"e5m2", {Float, 8, 1, &e5m2Format}}};
  static constexpr std::pair<std::string_view, int> widths[] = {{"32", 32}, {"64", 64}, {"16", 16},
                                                                {"8", 8},   {"4", 4},   {"1", 1}};
  if (name == "pred")
    return predType;
  int count = name.ends_with("x2") ? 2 : 1;
  name.remove_suffix(count == 2 ? 2 : 0);
  for (auto [text, type] : floats)
    if (name == text && type.bits * count <= 64)
      return Type{Float, type.bits, count, type.format};
  size_t kind = name.empty() ? name.npos : std::string_view("bus").find(name[0]);
  for (auto [text, bits] : widths)
    if (kind != name.npos && name.substr(1) == text && bits * count <= 64)
      return Type{static_cast<Kind>(kind), bits, count};
  return std::nullopt;
}

uint64_t Type::saturate(__int128 value) const {
  __int128 highest = lowBits(bits - isSigned());
  return static_cast<uint64_t>(std::clamp<__int128>(value, isSigned() ? -highest - 1 : 0, highest));
}

double extremum(double a, double b, bool isMax, bool propagatesNan) {
  if (std::isnan(a) || std::isnan(b))
    return std::isnan(a) == propagatesNan ? a : b;
  if (a == b)
    return std::signbit(a) == isMax ? b : a;
  return (a < b) == isMax ? b : a;
}

uint64_t reduce(Reduction reduction, Type type, uint64_t old, uint64_t operand) {
  uint64_t result = 0;
  for (int shift = 0; shift < type.bits * type.count; shift += type.bits)
    result |= (reduceElement(reduction, type, old >> shift, operand >> shift) & lowBits(type.bits))
              << shift;
  return result;
}

void reduceInto(uint8_t *to, const uint8_t *from, uint64_t size, std::optional<Reduction> reduction,
                Type type) {
  if (!reduction) {
    std::memcpy(to, from, size);
    return;
  }
  for (uint64_t at = 0; at < size; at += type.bytes()) {
    uint64_t old = 0, operand = 0;
    std::memcpy(&old, to + at, type.bytes());
    std::memcpy(&operand, from + at, type.bytes());
    old = reduce(*reduction, type, old, operand);
    std::memcpy(to + at, &old, type.bytes());
  }
}

} // namespace heddle::emulator
