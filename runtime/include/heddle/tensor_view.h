#pragma once

#include "heddle/dtype.h"
#include "heddle/error.h"

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <ranges>

#define HEDDLE_API __attribute__((visibility("default")))

namespace heddle {

/// A shape or its strides, held without allocating.
class Dims {
public:
  static constexpr std::size_t maxRank = 8;

  Dims() = default;

  template <std::integral... Values>
    requires(sizeof...(Values) <= maxRank)
  Dims(Values... values) : values{static_cast<std::int64_t>(values)...}, count(sizeof...(Values)) {}

  template <std::ranges::sized_range Range>
    requires std::integral<std::ranges::range_value_t<Range>>
  Dims(const Range &range) : count(std::ranges::size(range)) {
    if (count > maxRank)
      throw Error("a tensor has at most 8 dimensions");
    std::ranges::copy(range, values.begin());
  }

  std::size_t size() const { return count; }
  bool empty() const { return count == 0; }
  const std::int64_t *begin() const { return values.data(); }
  const std::int64_t *end() const { return values.data() + count; }
  std::int64_t operator[](std::size_t dimension) const { return values[dimension]; }
  bool operator==(const Dims &) const = default;

private:
  std::array<std::int64_t, maxRank> values{};
  std::size_t count = 0;
};

/// Memory that the caller owns, seen as a tensor.
///
/// Strides count elements, and none means row-major. A packed tensor (`i4`, `u4`, `b1`) has its
/// shape in elements and its outer strides in bytes; a `u8` view of its bytes will do too if the
/// other arguments settle its last size. The same holds for a compressed `sparse` tensor.
struct TensorView {
  TensorView() = default;
  TensorView(const void *data, DType type, Dims shape, Dims strides = {})
      : data(const_cast<void *>(data)), type(type), shape(shape), strides(strides) {}
  /// From a `CUdeviceptr`.
  TensorView(unsigned long long address, DType type, Dims shape, Dims strides = {})
      : TensorView(reinterpret_cast<const void *>(address), type, shape, strides) {}

  /// From the address of a `DLTensor`, of any version of DLPack.
  HEDDLE_API static TensorView fromDLPack(const void *tensor);

  void *data = nullptr;
  DType type = DType::f32;
  Dims shape;
  Dims strides;
  /// Ordinary host memory, which only the emulator can use.
  bool isHost = false;
};

} // namespace heddle
