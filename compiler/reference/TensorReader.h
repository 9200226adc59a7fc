#pragma once

#include "compiler/reference/Cell.h"
#include "runtime/tensor/Layout.h"

namespace heddle::reference {

/// Reads a tensor in place, whatever its strides, and whether it is packed or compressed.
class TensorReader {
public:
  /// A view that is not of this type and shape is an `Error` that calls it `name`.
  TensorReader(const TensorView &view, runtime::Storage storage, const runtime::Shape &shape,
               std::string_view name);

  /// One set of subscripts for each result. Where they are out of range the result is 0.
  void read(std::span<const Lanes> subscripts, std::span<Cell> results) const;

  /// By row-major position.
  Cell at(std::int64_t position) const;

  /// The position of the first NaN from `begin` to just before `end`, or else of an infinity. The
  /// tensor is of a floating-point type, and not compressed.
  std::optional<std::int64_t> findNonFinite(std::int64_t begin, std::int64_t end) const;

private:
  const std::byte *addressOf(std::int64_t position) const;
  Cell element(const std::byte *address) const;
  Cell elementOfRow(const std::byte *row, std::int64_t column) const;

  const std::byte *data;
  runtime::Storage storage;
  runtime::Shape shape;
  /// In bytes. If rows are packed or compressed, the last is 0.
  runtime::Shape strides;
  int bits;
  /// For a type of 16 bits or fewer, the value of each pattern.
  const std::int64_t *values = nullptr;
};

/// For each lane, whether all its subscripts are within the shape.
void testRange(const runtime::Shape &shape, std::span<const Lanes> subscripts,
               std::span<Cell> results);

} // namespace heddle::reference
