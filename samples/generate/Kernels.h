#pragma once

#include "Checkpoint.h"

namespace llama {

/// A tensor that owns its device memory.
struct Tensor {
  Tensor(heddle::Device device, heddle::DType type, heddle::Dims shape);
  template <typename Element>
  Tensor(heddle::Device device, heddle::DType type, heddle::Dims shape,
         const std::vector<Element> &values)
      : memory(values, device), view(memory.data(), type, shape) {}

  operator heddle::Argument() const { return view; }

  heddle::Buffer memory;
  heddle::TensorView view;
};

constexpr int pageSize = 64;

/// The kernels of `llama.hd`, for one model, one device and one type of weights.
class Kernels {
public:
  Kernels(const Config &config, heddle::Device device, heddle::DType weights);

  const heddle::Kernel &operator[](const std::string &name);

  const heddle::Device device;
  const heddle::DType weights;

private:
  std::string source;
  /// Compiled into the layers.
  std::map<std::string, std::int64_t> sizes;
  std::map<std::string, heddle::Kernel> checked;
};

} // namespace llama
