#include "runtime/tensor/Layout.h"

#include "runtime/plan/Message.h"

namespace heddle::runtime {
namespace {

constexpr std::int64_t offsetLimit = std::int64_t{1} << 62;

std::int64_t multiply(std::int64_t a, std::int64_t b, ShapeRef shape) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product >= offsetLimit || product <= -offsetLimit)
    fail("a tensor of shape ", describe(shape), " is too large for any memory");
  return product;
}

bool isEmpty(ShapeRef shape) { return std::ranges::find(shape, 0) != shape.end(); }

} // namespace

std::int64_t Storage::rowBytes(std::int64_t columns) const {
  std::int64_t bits = storageBits(type);
  multiply(columns, bits, {&columns, 1});
  if (!isSparse)
    return (columns * bits + 7) / 8;
  std::int64_t blocks = (columns + sparseColumnMultiple - 1) / sparseColumnMultiple;
  return blocks * (sparseColumnMultiple / 16 * bits + sparseColumnMultiple / 8);
}

std::int64_t Storage::denseBytes(ShapeRef shape) const {
  if (shape.empty())
    return rowBytes(1);
  if (isEmpty(shape))
    return 0;
  return multiply(elementCount(shape.first(shape.size() - 1)), rowBytes(shape.back()), shape);
}

Dims Storage::denseStrides(ShapeRef shape) const {
  if (shape.size() > Dims::maxRank)
    fail("a tensor has at most ", Dims::maxRank, " dimensions, not ", shape.size());
  std::array<std::int64_t, Dims::maxRank> strides{};
  std::int64_t stride = 1;
  for (std::size_t d = shape.size(); d-- > 0;) {
    strides[d] = stride;
    std::int64_t extent = std::max<std::int64_t>(shape[d], 1);
    bool isRow = d + 1 == shape.size() && hasByteStrides();
    stride = isRow ? rowBytes(extent) : multiply(stride, extent, shape);
  }
  return std::span(strides).first(shape.size());
}

std::pair<std::int64_t, std::int64_t> Storage::byteRange(ShapeRef shape, ShapeRef strides) const {
  if (isEmpty(shape))
    return {0, 0};
  bool hasRows = hasByteStrides() && !shape.empty();
  std::int64_t unit = strideUnit(), first = 0, end = hasRows ? rowBytes(shape.back()) : unit;
  for (std::size_t d = 0; d + hasRows < shape.size(); ++d) {
    __int128 reach = static_cast<__int128>(strides[d]) * (shape[d] - 1) * unit;
    if (end - first + (reach < 0 ? -reach : reach) >= offsetLimit)
      fail("the strides ", describe(strides), " are too large for any memory");
    (reach < 0 ? first : end) += static_cast<std::int64_t>(reach);
  }
  return {first, end};
}

std::int64_t elementCount(ShapeRef shape) {
  std::int64_t count = isEmpty(shape) ? 0 : 1;
  for (std::int64_t extent : shape) {
    if (extent < 0)
      fail("the shape ", describe(shape), " has a negative dimension");
    count = multiply(count, extent, shape);
  }
  return count;
}

std::string describe(ShapeRef shape) {
  std::string text;
  for (std::int64_t extent : shape)
    text += concat(text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

Shape subscriptsOf(std::int64_t position, ShapeRef shape) {
  Shape subscripts(shape.size());
  for (std::size_t d = shape.size(); d-- > 0; position /= shape[d])
    subscripts[d] = position % shape[d];
  return subscripts;
}

} // namespace heddle::runtime
