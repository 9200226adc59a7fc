#pragma once

#include "runtime/tensor/Layout.h"

namespace heddle::runtime {

/// A dense row-major tensor in host memory, with the very bytes that a kernel would see.
class HostTensor {
public:
  /// All zeros. Throws `Error` if the machine cannot hold it.
  explicit HostTensor(DType type = DType::f32, Shape shape = {});

  /// Copies from host memory with any strides.
  static HostTensor copyOf(const TensorView &view);

  /// Floating-point values are normal, signed integers within -8..7, and unsigned ones within
  /// 0..15, so that sums of products stay in range. A seed always gives the same values.
  static HostTensor random(DType type, Shape shape, std::uint64_t seed);

  DType type() const { return elementType; }
  const Shape &shape() const { return dimensions; }
  /// The number of elements.
  std::int64_t size() const { return count; }

  std::span<std::byte> bytes() { return storage; }
  std::span<const std::byte> bytes() const { return storage; }
  TensorView view() const;

  /// By row-major position, which must be in range. `set` converts as a cast does.
  Number get(std::int64_t position) const { return decode(getBits(position), elementType); }
  void set(std::int64_t position, Number value) { setBits(position, encode(value, elementType)); }
  double getReal(std::int64_t position) const;

  std::uint64_t getBits(std::int64_t position) const;
  void setBits(std::int64_t position, std::uint64_t bits);

  /// As for a user's data: floating-point values are rounded, but an integer that does not fit, or
  /// a fraction for an integer type, is an `Error` that calls the tensor `name`.
  HostTensor convertedTo(DType type, std::string_view name) const;

  bool operator==(const HostTensor &) const = default;

private:
  std::int64_t bitOffset(std::int64_t position) const;

  DType elementType;
  int elementBits;
  Shape dimensions;
  std::int64_t count;
  std::vector<std::byte> storage;
};

/// Converts one value by the rule of `convertedTo`; nothing if that rule refuses it.
std::optional<Number> convertExactly(Number value, DType type);

/// Why `convertExactly` refuses, as in "300, which does not fit i8 (-128 to 127)".
std::string describeMisfit(Number value, DType type);

} // namespace heddle::runtime
