#include "compiler/reference/TensorReader.h"

#include "runtime/plan/Message.h"

#include <bit>
#include <cstring>
#include <mutex>

namespace heddle::reference {
namespace {

/// The 64 bits of the cell for each pattern of a narrow type.
const std::int64_t *valuesOf(DType type) {
  static std::mutex mutex;
  static std::map<DType, std::vector<std::int64_t>> tables;
  std::scoped_lock lock(mutex);
  std::vector<std::int64_t> &table = tables[type];
  for (std::uint64_t bits = table.size(); bits >> storageBits(type) == 0; ++bits)
    table.push_back(std::visit([](auto value) { return std::bit_cast<std::int64_t>(value); },
                               decode(bits, type)));
  return table.data();
}

template <typename Value>
Value load(const std::byte *address) {
  Value value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

unsigned loadPacked(const std::byte *row, std::int64_t column, int bits) {
  std::int64_t bit = column * bits;
  return load<std::uint8_t>(row + bit / 8) >> bit % 8 & ((1U << bits) - 1);
}

/// Whether rounding could have made a lane read another element.
bool isInDoubt(std::span<const Lanes> subscripts, std::size_t lane) {
  return std::ranges::any_of(subscripts,
                             [&](Lanes subscript) { return subscript[lane].bound > 0; });
}

} // namespace

TensorReader::TensorReader(const TensorView &view, runtime::Storage declared,
                           const runtime::Shape &shape, std::string_view name)
    : data(static_cast<const std::byte *>(view.data)), storage(declared), shape(shape),
      bits(storageBits(declared.type)) {
  runtime::Shape bytes = shape, given(view.shape.begin(), view.shape.end());
  if (declared.hasByteStrides())
    bytes.back() = declared.rowBytes(shape.back());
  bool isBytes = declared.hasByteStrides() && view.type == DType::u8 && given == bytes;
  bool hasType =
      view.type == declared.type || (view.type == DType::f32 && declared.type == DType::tf32);
  if (!isBytes && (!hasType || given != shape))
    fail("'", name, "' is ", nameOf(view.type), runtime::describe(given), ", but should be ",
         nameOf(declared.type), runtime::describe(shape));
  if (!view.strides.empty() && view.strides.size() != shape.size())
    fail("'", name, "' has ", shape.size(), " dimensions, but ", view.strides.size(), " strides");

  storage.isSparse &= isBytes;
  for (std::int64_t stride : view.strides.empty() ? storage.denseStrides(shape) : view.strides)
    strides.push_back(stride * storage.strideUnit());
  if (storage.hasByteStrides())
    strides.back() = 0;
  if (bits <= 16)
    values = valuesOf(storage.type);
}

[[gnu::always_inline]] inline Cell TensorReader::element(const std::byte *address) const {
  if (values)
    return integerCell(
        values[bits == 16 ? load<std::uint16_t>(address) : load<std::uint8_t>(address)]);
  if (bits == 64)
    return integerCell(load<std::int64_t>(address));
  if (storage.type == DType::i32)
    return integerCell(load<std::int32_t>(address));
  // Tensor cores ignore the bits that `tf32` does not have, and other code may not.
  constexpr std::uint32_t strayBits = (1 << 13) - 1;
  double value = load<float>(address);
  bool isStray = storage.type == DType::tf32 && (load<std::uint32_t>(address) & strayBits) != 0;
  return realCell(value, isStray && std::isfinite(value) ? 0x1p-10 * std::abs(value) : 0);
}

/// The compressed layout is described in `runtime/tensor/Sparse.h`.
Cell TensorReader::elementOfRow(const std::byte *row, std::int64_t column) const {
  if (storage.isSparse) {
    std::int64_t group = column / 4;
    constexpr std::int64_t multiple = runtime::sparseColumnMultiple;
    std::int64_t keptValues = (shape.back() + multiple - 1) / multiple * multiple / 2;
    unsigned nibble = loadPacked(row + keptValues * bits / 8, group, 4), wanted = column % 4;
    if ((nibble & 3) != wanted && nibble >> 2 != wanted)
      return integerCell(0);
    column = 2 * group + ((nibble & 3) != wanted);
  }
  return bits < 8 ? integerCell(values[loadPacked(row, column, bits)])
                  : element(row + column * (bits / 8));
}

void TensorReader::read(std::span<const Lanes> subscripts, std::span<Cell> results) const {
  // Each result first holds an offset, with NaN for a bound once a subscript is out of range.
  std::uint64_t start = 0;
  double doubt = 0;
  auto addSubscript = [&](std::size_t d, const Cell &subscript, auto &offset, double &bound) {
    auto at = static_cast<std::uint64_t>(subscript.integer);
    offset = static_cast<std::uint64_t>(offset) + at * static_cast<std::uint64_t>(strides[d]);
    bound += at < static_cast<std::uint64_t>(shape[d]) ? subscript.bound : NAN;
  };
  for (std::size_t d = 0; d < shape.size(); ++d)
    if (subscripts[d].stride == 0)
      addSubscript(d, subscripts[d][0], start, doubt);
  std::ranges::fill(results, integerCell(static_cast<std::int64_t>(start), doubt));
  for (std::size_t d = 0; d < shape.size(); ++d)
    if (const Cell *subscript = subscripts[d].cells; subscripts[d].stride != 0)
      for (Cell &result : results)
        addSubscript(d, *subscript++, result.integer, result.bound);

  bool hasRows = storage.hasByteStrides();
  for (std::size_t lane = 0; lane < results.size(); ++lane) {
    Cell &result = results[lane];
    double bound = result.bound;
    result = std::isnan(bound) ? integerCell(0)
             : hasRows ? elementOfRow(data + result.integer, subscripts.back()[lane].integer)
                       : element(data + result.integer);
    if (bound != 0 && isInDoubt(subscripts, lane))
      result.bound = unbounded;
  }
}

const std::byte *TensorReader::addressOf(std::int64_t position) const {
  const std::byte *address = data;
  for (std::size_t d = shape.size(); d-- > 0; position /= shape[d])
    address += position % shape[d] * strides[d];
  return address;
}

Cell TensorReader::at(std::int64_t position) const {
  return storage.hasByteStrides()
             ? elementOfRow(addressOf(position), shape.empty() ? 0 : position % shape.back())
             : element(addressOf(position));
}

std::optional<std::int64_t> TensorReader::findNonFinite(std::int64_t begin,
                                                        std::int64_t end) const {
  std::int64_t columns = shape.empty() ? 1 : shape.back(),
               step = shape.empty() ? 0 : strides.back();
  std::optional<std::int64_t> infinite;
  for (std::int64_t position = begin; position < end;) {
    std::int64_t rowEnd = std::min(end, position - position % columns + columns);
    for (const std::byte *address = addressOf(position); position < rowEnd;
         ++position, address += step)
      if (double value = element(address).real; std::isnan(value))
        return position;
      else if (std::isinf(value))
        infinite = position;
  }
  return infinite;
}

void testRange(const runtime::Shape &shape, std::span<const Lanes> subscripts,
               std::span<Cell> results) {
  std::ranges::fill(results, integerCell(1));
  for (std::size_t d = 0; d < shape.size(); ++d)
    for (std::size_t lane = 0; lane < results.size(); ++lane) {
      const Cell &subscript = subscripts[d][lane];
      results[lane].integer &= subscript.integer >= 0 && subscript.integer < shape[d];
      results[lane].bound += subscript.bound;
    }
}

} // namespace heddle::reference
