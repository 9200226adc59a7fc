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

Kernels::Kernels(const Config &config, heddle::Device device, DType weights)
    : device(device), weights(weights), source(
#include "llama.hd.inc"
                                        ) {
  sizes = {{"E", config.width}, {"F", config.inner}, {"H", config.heads},
           {"G", config.group}, {"D", config.depth}, {"PAGE", pageSize}};
  if (weights == DType::bf16)
    for (std::size_t at = 0; (at = source.find("e4m3", at)) != std::string::npos;)
      source.replace(at, 4, "bf16");
}

const heddle::Kernel &Kernels::operator[](const std::string &name) {
  if (!checked.contains(name)) {
    heddle::Options options{.kernel = name, .device = device};
    if (name.ends_with("_layer"))
      options.fixed = sizes;
    checked.emplace(name, heddle::Kernel::fromSource(source, options));
  }
  return checked.at(name);
}

} // namespace llama
