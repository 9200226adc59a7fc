#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

namespace heddle::emulator {

enum class Rounding : uint8_t { NearestEven, Zero, Down, Up, NearestAway };

/// A binary floating-point format. A double holds every value of every one exactly.
struct FloatFormat {
  int exponentBits;
  int fractionBits;
  bool hasInfinity = true;

  double decode(uint64_t bits) const;
  /// With `saturates`, what is too large, infinity included, becomes the largest finite value.
  uint64_t encode(double value, Rounding rounding = Rounding::NearestEven,
                  bool saturates = false) const;
  /// The value, or a zero of its sign if it is subnormal in this format.
  double flush(double value) const;
};

inline constexpr FloatFormat f64Format{11, 52}, f32Format{8, 23}, tf32Format{8, 10},
    f16Format{5, 10}, bf16Format{8, 7}, e5m2Format{5, 2}, e4m3Format{4, 3, false};

/// A tf32 lies in the high bits of an f32.
inline constexpr int tf32Padding = 13;

constexpr uint64_t lowBits(int count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

constexpr uint64_t roundUp(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// A type of PTX, such as `.s32` or `.bf16x2`.
struct Type {
  enum Kind : uint8_t { Bits, Unsigned, Signed, Float, Predicate };
  Kind kind = Bits;
  int bits = 0;  ///< Of one element.
  int count = 1; ///< Elements packed side by side.
  const FloatFormat *format = nullptr;

  static std::optional<Type> named(std::string_view name);

  int bytes() const { return bits * count / 8; }
  bool isSigned() const { return kind == Signed; }
  bool isFloat() const { return kind == Float; }

  /// The lowest element of `word`, extended by its sign or by zeros.
  uint64_t extend(uint64_t word) const {
    int unused = 64 - bits;
    return isSigned() ? static_cast<int64_t>(word << unused) >> unused : word << unused >> unused;
  }
  /// The lowest element of `word`, as an integer with room to spare.
  __int128 integer(uint64_t word) const {
    return isSigned() ? __int128{static_cast<int64_t>(extend(word))} : __int128{extend(word)};
  }
  /// Orders two extended integers.
  bool less(uint64_t a, uint64_t b) const {
    return isSigned() ? static_cast<int64_t>(a) < static_cast<int64_t>(b) : a < b;
  }
  /// The nearest integer of this type.
  uint64_t saturate(__int128 value) const;
  /// The lowest element of `word`, as a number.
  double value(uint64_t word) const {
    if (!isFloat())
      return static_cast<double>(static_cast<int64_t>(extend(word)));
    if (format == &f32Format)
      return std::bit_cast<float>(static_cast<uint32_t>(word));
    return format->decode(format == &tf32Format ? word >> tf32Padding : word);
  }
};

inline constexpr Type predType{Type::Predicate, 1}, u32Type{Type::Unsigned, 32},
    s32Type{Type::Signed, 32}, u64Type{Type::Unsigned, 64}, f32Type{Type::Float, 32, 1, &f32Format};

/// IEEE minimum or maximum, in which -0 is below +0 and a NaN loses unless `propagatesNan`.
double extremum(double a, double b, bool isMax, bool propagatesNan = false);

/// What `atom`, `red`, `redux` and the reducing copies do with an old value and a new one.
enum class Reduction : uint8_t { Add, Min, Max, And, Or, Xor, Increment, Decrement, Exchange };
uint64_t reduce(Reduction reduction, Type type, uint64_t old, uint64_t operand);
/// Reduces `size` bytes element by element, or without a `reduction` copies them.
void reduceInto(uint8_t *to, const uint8_t *from, uint64_t size, std::optional<Reduction> reduction,
                Type type);

} // namespace heddle::emulator
