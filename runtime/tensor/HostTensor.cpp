#include "runtime/tensor/HostTensor.h"

#include "runtime/plan/Message.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <fstream>
#include <numbers>
#include <random>

#include <unistd.h>

namespace heddle::runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "GPUs are, and tensors are copied as is");

/// Past this the system would kill the process instead of refusing the allocation.
std::int64_t memoryLimit() {
  static const std::int64_t limit = [] {
    std::int64_t bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE), allowed = 0;
    return std::ifstream("/sys/fs/cgroup/memory.max") >> allowed ? std::min(bytes, allowed) : bytes;
  }();
  return limit;
}

template <typename Bits>
std::uint64_t load(const std::byte *from) {
  Bits bits;
  std::memcpy(&bits, from, sizeof bits);
  return bits;
}

template <typename Bits>
void store(std::byte *to, std::uint64_t bits) {
  std::memcpy(to, &bits, sizeof(Bits));
}

} // namespace

HostTensor::HostTensor(DType type, Shape shape)
    : elementType(type), elementBits(storageBits(type)), dimensions(std::move(shape)),
      count(elementCount(dimensions)) {
  std::int64_t bytes = Storage(type).denseBytes(dimensions);
  try {
    if (bytes > memoryLimit())
      throw std::bad_alloc();
    storage.resize(bytes);
  } catch (const std::bad_alloc &) {
    fail("not enough memory for a tensor ", nameOf(type), describe(dimensions), " of ", bytes,
         " bytes");
  }
}

HostTensor HostTensor::copyOf(const TensorView &view) {
  Storage storage(view.type);
  HostTensor copy(view.type, {view.shape.begin(), view.shape.end()});
  if (copy.count == 0)
    return copy;
  Dims strides = view.strides.empty() ? storage.denseStrides(view.shape) : view.strides;
  std::size_t rank = view.shape.size();
  if (!view.data || strides.size() != rank)
    fail("a tensor needs an address, and a stride for each dimension or none");

  // Whole rows where they are contiguous, else single elements.
  bool byRows = rank > 0 && (strides[rank - 1] == 1 || view.shape[rank - 1] == 1);
  if (rank > 0 && !byRows && isPacked(view.type))
    fail("the last stride of a packed tensor must be 1");
  std::int64_t run = storage.rowBytes(byRows ? view.shape[rank - 1] : 1);
  std::int64_t unit = storage.strideUnit(), offset = 0;
  Shape subscripts(rank - byRows);
  for (std::size_t done = 0; done < copy.storage.size(); done += run) {
    std::memcpy(&copy.storage[done], static_cast<const std::byte *>(view.data) + offset * unit,
                run);
    for (std::size_t d = subscripts.size(); d-- > 0;) {
      offset += strides[d];
      if (++subscripts[d] < view.shape[d])
        break;
      offset -= strides[d] * view.shape[d];
      subscripts[d] = 0;
    }
  }
  return copy;
}

HostTensor HostTensor::random(DType type, Shape shape, std::uint64_t seed) {
  HostTensor tensor(type, std::move(shape));
  // The standard fixes this engine's output, but not that of its distributions.
  std::mt19937_64 engine(seed);
  if (isFloat(type)) {
    auto uniform = [&] { return static_cast<double>((engine() >> 11) + 1) * 0x1p-53; };
    for (std::int64_t i = 0; i < tensor.count; i += 2) {
      double radius = std::sqrt(-2 * std::log(uniform())), angle = 2 * std::numbers::pi * uniform();
      tensor.set(i, radius * std::cos(angle));
      if (i + 1 < tensor.count)
        tensor.set(i + 1, radius * std::sin(angle));
    }
    return tensor;
  }
  auto [lowest, highest] = integerRange(type);
  std::uint64_t mask = highest == 1 ? 1 : 15;
  for (std::int64_t i = 0; i < tensor.count; ++i)
    tensor.set(i, static_cast<std::int64_t>(engine() & mask) - (lowest < 0 ? 8 : 0));
  return tensor;
}

TensorView HostTensor::view() const {
  TensorView result(storage.data(), elementType, dimensions);
  result.isHost = true;
  return result;
}

double HostTensor::getReal(std::int64_t position) const {
  return std::visit([](auto value) { return static_cast<double>(value); }, get(position));
}

std::int64_t HostTensor::bitOffset(std::int64_t position) const {
  if (elementBits >= 8 || dimensions.empty())
    return position * elementBits;
  std::int64_t columns = dimensions.back(), rowBits = (columns * elementBits + 7) / 8 * 8;
  return position / columns * rowBits + position % columns * elementBits;
}

std::uint64_t HostTensor::getBits(std::int64_t position) const {
  std::int64_t offset = bitOffset(position);
  const std::byte *from = storage.data() + offset / 8;
  switch (elementBits) {
  case 64:
    return load<std::uint64_t>(from);
  case 32:
    return load<std::uint32_t>(from);
  case 16:
    return load<std::uint16_t>(from);
  default:
    return load<std::uint8_t>(from) >> offset % 8 & ((1U << elementBits) - 1);
  }
}

void HostTensor::setBits(std::int64_t position, std::uint64_t bits) {
  std::int64_t offset = bitOffset(position);
  std::byte *to = storage.data() + offset / 8;
  switch (elementBits) {
  case 64:
    return store<std::uint64_t>(to, bits);
  case 32:
    return store<std::uint32_t>(to, bits);
  case 16:
    return store<std::uint16_t>(to, bits);
  default:
    std::uint64_t mask = ((1U << elementBits) - 1) << offset % 8;
    store<std::uint8_t>(to, (load<std::uint8_t>(to) & ~mask) | (bits << offset % 8 & mask));
  }
}

HostTensor HostTensor::convertedTo(DType type, std::string_view name) const {
  if (type == elementType)
    return *this;
  HostTensor result(type, dimensions);
  bool mayMisfit = !isFloat(type);
  for (std::int64_t i = 0; i < count; ++i) {
    Number value = get(i);
    if (mayMisfit && !convertExactly(value, type))
      fail(name, dimensions.empty() ? "" : describe(subscriptsOf(i, dimensions)), " is ",
           describeMisfit(value, type));
    result.set(i, value);
  }
  return result;
}

std::optional<Number> convertExactly(Number value, DType type) {
  if (isFloat(type))
    return convert(value, type);
  if (const double *real = std::get_if<double>(&value)) {
    if (*real != std::trunc(*real) || *real < -0x1p63 || *real >= 0x1p63)
      return std::nullopt;
    value = static_cast<std::int64_t>(*real);
  }
  return convert(value, type) == value ? std::optional(value) : std::nullopt;
}

std::string describeMisfit(Number value, DType type) {
  std::array<char, 32> digits{};
  std::visit([&](auto number) { std::to_chars(digits.begin(), digits.end() - 1, number); }, value);
  if (const double *real = std::get_if<double>(&value); real && *real != std::trunc(*real))
    return concat(digits.data(), ", but ", nameOf(type), " holds only whole numbers");
  auto [lowest, highest] = integerRange(type);
  return concat(digits.data(), ", which does not fit ", nameOf(type), " (", lowest, " to ", highest,
                ")");
}

} // namespace heddle::runtime
