#include "api/jit/Aliasing.h"

#include "runtime/plan/Message.h"

namespace heddle::api {
namespace {

/// A tensor that is not empty, in bytes: runs of `width` that repeat along each step.
struct Footprint {
  struct Step {
    std::int64_t bytes, count;
  };

  Footprint(const Binding &binding, std::size_t parameter, Extent extent) : first(extent.first) {
    runtime::Storage storage(binding.parameters()[parameter]);
    Dims shape = binding.call.shapeOf(parameter), strides = binding.call.stridesOf(parameter);
    std::size_t rank = shape.size();
    width = storage.hasByteStrides() ? storage.rowBytes(shape[--rank]) : storage.strideUnit();
    for (std::size_t dimension = 0; dimension < rank; ++dimension)
      if (shape[dimension] > 1)
        all[count++] = {std::abs(strides[dimension]) * storage.strideUnit(), shape[dimension]};
  }

  std::span<const Step> steps() const { return {all.data(), count}; }

  /// The length of the window that holds all its addresses, taken modulo `period`.
  std::int64_t windowModulo(std::int64_t period) const {
    std::int64_t length = width;
    for (Step step : steps())
      length += step.bytes % period * (step.count - 1);
    return length;
  }

  std::uint64_t first;
  std::int64_t width;
  std::array<Step, Dims::maxRank> all;
  std::size_t count = 0;
};

/// Looks for a stride modulo which the two take up different windows.
bool interleave(const Footprint &a, const Footprint &b) {
  auto separates = [&](Footprint::Step step) {
    std::int64_t period = step.bytes;
    if (period == 0)
      return false;
    std::int64_t gap = (static_cast<std::int64_t>(b.first - a.first) % period + period) % period;
    return a.windowModulo(period) <= gap && gap + b.windowModulo(period) <= period;
  };
  return std::ranges::any_of(a.steps(), separates) || std::ranges::any_of(b.steps(), separates);
}

bool areOneView(const Binding &binding, std::size_t a, std::size_t b) {
  const runtime::Call &call = binding.call;
  return call.addressOf(a) == call.addressOf(b) && call.shapeOf(a) == call.shapeOf(b) &&
         call.stridesOf(a) == call.stridesOf(b) &&
         storageBits(binding.parameters()[a].type) == storageBits(binding.parameters()[b].type);
}

} // namespace

Aliasing::Aliasing(const Binding &binding)
    : parameters(binding.parameters()), tensors(binding.given.size()) {
  const runtime::Call &call = binding.call;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (!binding.tensorOf(index))
      continue;
    auto [low, high] =
        runtime::Storage(parameters[index]).byteRange(call.shapeOf(index), call.stridesOf(index));
    Extent extent{call.addressOf(index) + low, call.addressOf(index) + high};
    tensors[index].extent = extent;
    // A tensor with no address only stands for its shape.
    if (!parameters[index].isOutput || extent.isEmpty() || !call.addressOf(index))
      continue;

    const std::string &name = parameters[index].name;
    // Inputs come first, so this meets every pair.
    for (std::size_t other = 0; other < index; ++other) {
      Extent theirs = tensors[other].extent;
      if (theirs.isEmpty() || theirs.end <= extent.first || extent.end <= theirs.first)
        continue;
      if (theirs == extent && !parameters[other].isOutput) {
        if (!parameters[other].isSparse && areOneView(binding, index, other))
          tensors[other].overwrittenBy = &parameters[index];
        else
          reserveCopy(tensors[other]);
      } else if (!interleave({binding, index, extent}, {binding, other, theirs})) {
        if (parameters[other].isOutput)
          fail("the outputs '", parameters[other].name, "' and '", name, "' overlap");
        fail("the output '", name, "' partly overlaps the input '", parameters[other].name,
             "'; it may be the very same buffer, or apart from it");
      }
    }
  }
}

std::vector<plan::InPlace> Aliasing::inPlace() const {
  std::vector<plan::InPlace> pairs;
  for (std::size_t index = 0; index < tensors.size(); ++index)
    if (const plan::Parameter *output = tensors[index].overwrittenBy)
      pairs.push_back({parameters[index].name, output->name});
  return pairs;
}

bool Aliasing::isAmong(std::size_t input, std::span<const plan::InPlace> pairs) const {
  return std::ranges::any_of(pairs, [&](const plan::InPlace &pair) {
    return pair.input == parameters[input].name &&
           pair.output == tensors[input].overwrittenBy->name;
  });
}

bool Aliasing::hasInPlace(std::span<const plan::InPlace> pairs) const {
  std::size_t count = 0;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index].overwrittenBy && !isAmong(index, pairs))
      return false;
    count += tensors[index].overwrittenBy != nullptr;
  }
  return count == pairs.size();
}

void Aliasing::copyAllBut(std::span<const plan::InPlace> allowed) {
  for (std::size_t index = 0; index < tensors.size(); ++index)
    if (tensors[index].overwrittenBy && !isAmong(index, allowed))
      reserveCopy(tensors[index]);
}

std::uint64_t Aliasing::copiesOffset(std::uint64_t codeBytes) {
  constexpr std::uint64_t alignment = plan::workspaceAlignment;
  return (codeBytes + alignment - 1) / alignment * alignment;
}

void Aliasing::reserveCopy(Tensor &input) {
  constexpr std::uint64_t alignment = plan::workspaceAlignment;
  input.copyOffset = copiesEnd + input.extent.first % alignment;
  // Room for the worst misalignment, so that the total does not depend on the address.
  copiesEnd += ((input.extent.end - input.extent.first) / alignment + 2) * alignment;
}

} // namespace heddle::api
