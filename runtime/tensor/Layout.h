#pragma once

#include "heddle/tensor_view.h"
#include "runtime/plan/Signature.h"

#include <span>

/// Where a tensor's bytes lie. A row is a run along the last dimension.
namespace heddle::runtime {

using Shape = std::vector<std::int64_t>;
using ShapeRef = std::span<const std::int64_t>;

using plan::dimensionLimit;
using plan::sparseColumnMultiple;

/// How elements are stored: their type, and whether they are compressed as `Sparse.h` describes.
struct Storage {
  Storage(DType type, bool isSparse = false) : type(type), isSparse(isSparse) {}
  Storage(const plan::Parameter &parameter) : Storage(parameter.type, parameter.isSparse) {}

  /// Whether the strides of all but the last dimension count bytes.
  bool hasByteStrides() const { return isSparse || isPacked(type); }
  /// The bytes that such a stride counts.
  std::int64_t strideUnit() const { return hasByteStrides() ? 1 : storageBits(type) / 8; }

  std::int64_t rowBytes(std::int64_t columns) const;

  /// With no gaps, in row-major order. These throw `Error` if the result is past 2^62.
  std::int64_t denseBytes(ShapeRef shape) const;
  Dims denseStrides(ShapeRef shape) const;

  /// The offsets, from the address, of the first byte and just past the last. Equal if it is empty.
  std::pair<std::int64_t, std::int64_t> byteRange(ShapeRef shape, ShapeRef strides) const;

  DType type;
  bool isSparse;
};

/// Throws `Error` past 2^62.
std::int64_t elementCount(ShapeRef shape);

/// Such as "[3, 4]".
std::string describe(ShapeRef shape);

/// The subscripts of the element at a row-major position.
Shape subscriptsOf(std::int64_t position, ShapeRef shape);

} // namespace heddle::runtime
