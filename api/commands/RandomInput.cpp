#include "api/commands/RandomInput.h"

#include <cmath>
#include <random>

namespace heddle::commands {
namespace {

using Kind = InputUse::Kind;
using runtime::HostTensor;
/// The standard fixes its output, but not that of distributions or of `std::shuffle`.
using Engine = std::mt19937_64;

/// Lengths, starts and the cuts between segments vary by this part of what they divide.
constexpr std::int64_t jitterShare = 8;

std::int64_t between(std::int64_t low, std::int64_t high, Engine &engine) {
  return low + static_cast<std::int64_t>(engine() % static_cast<std::uint64_t>(high - low + 1));
}

/// Where each of `parts` equal parts of `span` begins.
std::int64_t cut(std::int64_t span, std::int64_t part, std::int64_t parts) {
  return static_cast<std::int64_t>(__int128(span) * part / parts);
}

void fillBetween(HostTensor &tensor, std::int64_t low, std::int64_t high, Engine &engine) {
  for (std::int64_t i = 0; i < tensor.size(); ++i)
    tensor.set(i, between(low, high, engine));
}

/// As a table of pages or a permutation is: a repeated row would be read from the cache.
void fillDistinct(HostTensor &tensor, std::int64_t low, std::int64_t high, Engine &engine) {
  std::int64_t count = tensor.size(), span = high - low + 1;
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t other = between(0, i, engine);
    tensor.setBits(i, tensor.getBits(other));
    tensor.set(other, low + between(cut(span, i, count), cut(span, i + 1, count) - 1, engine));
  }
}

void fillOffsets(HostTensor &tensor, const InputUse &use, std::int64_t total, Engine &engine) {
  std::int64_t count = tensor.shape()[use.dimension];
  std::int64_t stride = runtime::elementCount(std::span(tensor.shape()).subspan(use.dimension + 1));
  std::int64_t segments = std::max<std::int64_t>(count - use.hasOrigin, 1);
  std::int64_t jitter = total / segments / jitterShare;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    std::int64_t before = i / stride % count + !use.hasOrigin;
    bool isInner = before > 0 && before < segments;
    tensor.set(i, cut(total, before, segments) + (isInner ? between(-jitter, jitter, engine) : 0));
  }
}

/// Weights of unit size would make each layer's values far larger than the last's, until a softmax
/// picks one term and no bound is tight. FP8 has no room for smaller ones, and comes with scales.
HostTensor withFanIn(HostTensor tensor, double fanIn) {
  double scale = 1 / std::sqrt(fanIn);
  for (std::int64_t i = 0; fanIn > 1 && storageBits(tensor.type()) > 8 && i < tensor.size(); ++i)
    tensor.set(i, scale * tensor.getReal(i));
  return tensor;
}

} // namespace

HostTensor randomInput(DType type, runtime::Shape shape, const InputUse &use, std::uint64_t seed) {
  if (isFloat(type) || type == DType::boolean || use.kind == Kind::Number ||
      (use.kind == Kind::Factor && storageBits(type) > 8))
    return withFanIn(HostTensor::random(type, std::move(shape), seed), use.fanIn);
  HostTensor tensor(type, std::move(shape));
  Engine engine(seed);
  if (use.kind <= Kind::Bits) {
    for (std::int64_t i = 0; i < tensor.size(); ++i)
      tensor.setBits(i, engine() >> (64 - storageBits(type)));
    return tensor;
  }

  auto inType = [&](double value) {
    constexpr double farthest = 0x1p61;
    return std::get<std::int64_t>(convert(std::clamp(value, -farthest, farthest), type));
  };
  std::int64_t low = inType(std::ceil(use.low)), high = std::max(inType(std::floor(use.high)), low);
  std::int64_t origin = std::clamp<std::int64_t>(0, low, high);
  std::int64_t jitter = (high - origin) / jitterShare;
  if (use.kind == Kind::Offsets)
    fillOffsets(tensor, use, high, engine);
  else if (use.kind == Kind::Length)
    fillBetween(tensor, high - jitter, high, engine);
  else if (use.kind == Kind::Start)
    fillBetween(tensor, origin, origin + jitter, engine);
  else if (use.kind == Kind::Subscript && tensor.size() <= high - low + 1)
    fillDistinct(tensor, low, high, engine);
  else
    fillBetween(tensor, low, high, engine);
  return tensor;
}

} // namespace heddle::commands
