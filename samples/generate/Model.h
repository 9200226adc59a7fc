#pragma once

#include "Checkpoint.h"
#include "Kernels.h"

namespace llama {

/// A model's weights on the device.
struct Model {
  /// Without a checkpoint, the weights are random.
  Model(Kernels &kernels, const Config &config, const std::optional<Checkpoint> &checkpoint);

  Config config;
  /// In the order of the kernels' last parameters: those of `embed`, of a layer, and of `predict`.
  std::vector<Tensor> embedding;
  std::vector<std::vector<Tensor>> layers;
  std::vector<Tensor> head;
};

} // namespace llama
