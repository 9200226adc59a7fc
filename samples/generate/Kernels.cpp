#include "Kernels.h"

#include <numeric>

namespace llama {
namespace {

using heddle::DType;

std::size_t bytesOf(DType type, const heddle::Dims &shape) {
  std::size_t each = type == DType::e4m3 ? 1 : type == DType::bf16 ? 2 : 4;
  return std::accumulate(shape.begin(), shape.end(), each, std::multiplies());
}

} // namespace

Tensor::Tensor(heddle::Device device, DType type, heddle::Dims shape)
    : memory(bytesOf(type, shape), device), view(memory.data(), type, shape) {}

Kernels::Kernels(heddle::Device device, DType weights)
    : device(device), weights(weights), source(
#include "llama.hd.inc"
                                        ) {
  if (weights == DType::bf16)
    for (std::size_t at = 0; (at = source.find("e4m3", at)) != std::string::npos;)
      source.replace(at, 4, "bf16");
}

const heddle::Kernel &Kernels::operator[](const std::string &name) {
  if (!checked.contains(name))
    checked.emplace(name, heddle::Kernel::fromSource(source, {.kernel = name, .device = device}));
  return checked.at(name);
}

} // namespace llama
