#include "runtime/tensor/Sparse.h"

#include "runtime/plan/Message.h"

#include <cmath>
#include <cstring>

namespace heddle::runtime {
namespace {

constexpr int groupSize = 4, keptInGroup = 2;

struct Rows {
  Rows(DType type, const Shape &shape) {
    if (shape.empty())
      fail("a sparse tensor needs at least one dimension");
    columns = shape.back();
    count = columns == 0 ? 0 : elementCount(shape) / columns;
    bytes = Storage(type, true).rowBytes(columns);
    groups = (columns + sparseColumnMultiple - 1) / sparseColumnMultiple * sparseColumnMultiple /
             groupSize;
    valueBytes = bytes - groups / 2;
  }

  /// How many of a group's columns are not padding.
  int widthOf(std::int64_t group) const {
    return static_cast<int>(std::clamp<std::int64_t>(columns - group * groupSize, 0, groupSize));
  }

  std::int64_t count, columns, bytes, groups, valueBytes;
};

std::string describeRow(std::int64_t row, const Shape &shape) {
  if (shape.size() <= 2)
    return concat(row);
  return describe(subscriptsOf(row, ShapeRef(shape).first(shape.size() - 1)));
}

bool isLarger(Number a, Number b) {
  if (const double *real = std::get_if<double>(&a)) {
    double other = std::get<double>(b);
    return !std::isnan(other) && (std::isnan(*real) || std::abs(*real) > std::abs(other));
  }
  // The lowest integer has no positive counterpart.
  auto negated = [](std::int64_t value) { return value > 0 ? -value : value; };
  return negated(std::get<std::int64_t>(a)) < negated(std::get<std::int64_t>(b));
}

} // namespace

HostTensor compressSparse(const HostTensor &dense, std::string_view name) {
  Rows rows(dense.type(), dense.shape());
  Shape shape = dense.shape();
  shape.back() = rows.bytes;
  HostTensor result(DType::u8, shape);
  if (rows.count == 0)
    return result;

  HostTensor values(dense.type(), {rows.groups * keptInGroup});
  HostTensor nibbles(DType::u4, {rows.groups});
  for (std::int64_t row = 0; row < rows.count; ++row) {
    for (std::int64_t group = 0; group < rows.groups; ++group) {
      std::int64_t start = row * rows.columns + group * groupSize;
      int width = rows.widthOf(group), found = 0;
      std::array<int, groupSize> nonZero{};
      for (int i = 0; i < width; ++i)
        if (dense.getReal(start + i) != 0)
          nonZero[found++] = i;
      if (found > keptInGroup)
        fail("'", name, "' is not 2:4 sparse: row ", describeRow(row, shape), " has ", found,
             " non-zeros in columns ", group * groupSize, " to ", group * groupSize + width - 1,
             "; `heddle sparsify --prune` keeps the two largest");
      std::array kept = found == keptInGroup ? std::array{nonZero[0], nonZero[1]}
                                             : std::array{0, std::max(nonZero[0], 1)};
      for (int i = 0; i < keptInGroup; ++i)
        values.setBits(group * keptInGroup + i,
                       kept[i] < width ? dense.getBits(start + kept[i]) : 0);
      nibbles.setBits(group, kept[0] | kept[1] << 2);
    }
    std::byte *to = result.bytes().data() + row * rows.bytes;
    std::ranges::copy(values.bytes(), to);
    std::ranges::copy(nibbles.bytes(), to + rows.valueBytes);
  }
  return result;
}

HostTensor expandSparse(std::span<const std::byte> compressed, DType type, const Shape &shape) {
  Rows rows(type, shape);
  std::int64_t needed = Storage(type, true).denseBytes(shape);
  if (std::ssize(compressed) != needed)
    fail("a compressed ", nameOf(type), describe(shape), " takes ", needed, " bytes, not ",
         compressed.size());
  HostTensor dense(type, shape);
  if (rows.count == 0)
    return dense;

  HostTensor values(type, {rows.groups * keptInGroup});
  HostTensor nibbles(DType::u4, {rows.groups});
  for (std::int64_t row = 0; row < rows.count; ++row) {
    const std::byte *from = compressed.data() + row * rows.bytes;
    std::memcpy(values.bytes().data(), from, rows.valueBytes);
    std::memcpy(nibbles.bytes().data(), from + rows.valueBytes, rows.bytes - rows.valueBytes);
    for (std::int64_t group = 0; group < rows.groups; ++group) {
      auto nibble = static_cast<int>(nibbles.getBits(group));
      std::array kept = {nibble & 3, nibble >> 2};
      bool isValid = kept[0] < kept[1];
      for (int i = 0; i < keptInGroup; ++i) {
        std::int64_t value = group * keptInGroup + i;
        if (kept[i] < rows.widthOf(group))
          dense.setBits(row * rows.columns + group * groupSize + kept[i], values.getBits(value));
        else
          isValid &= values.getReal(value) == 0;
      }
      if (!isValid)
        fail("the compressed tensor is damaged in row ", describeRow(row, shape), " at column ",
             group * groupSize, ": positions must ascend, and padding must be zero");
    }
  }
  return dense;
}

std::int64_t pruneSparse(HostTensor &dense) {
  Rows rows(dense.type(), dense.shape());
  std::int64_t changed = 0;
  for (std::int64_t row = 0; row < rows.count; ++row)
    for (std::int64_t group = 0; group * groupSize < rows.columns; ++group) {
      int width = rows.widthOf(group);
      std::int64_t start = row * rows.columns + group * groupSize;
      std::array<Number, groupSize> values;
      for (int i = 0; i < width; ++i)
        values[i] = dense.get(start + i);
      for (int i = 0; i < width; ++i) {
        int ahead = 0;
        for (int j = 0; j < width; ++j)
          ahead += j < i ? !isLarger(values[i], values[j]) : isLarger(values[j], values[i]);
        if (ahead >= keptInGroup && dense.getReal(start + i) != 0) {
          dense.setBits(start + i, 0);
          ++changed;
        }
      }
    }
  return changed;
}

} // namespace heddle::runtime
