#include "Model.h"

namespace llama {
namespace {

using heddle::Dims;
using heddle::DType;

class Loader {
public:
  Loader(Kernels &kernels, const Config &config, const std::optional<Checkpoint> &checkpoint)
      : kernels(kernels), config(config), checkpoint(checkpoint) {}

  Tensor read(const std::string &name, Dims shape) {
    if (!checkpoint)
      return noise(shape);
    return {kernels.device, DType::bf16, shape, checkpoint->read(name + ".weight", shape)};
  }

  /// The three as one matrix, in which each head of keys and of values follows its queries.
  Tensor queriesKeysValues(const std::string &prefix) {
    Dims shape{config.heads * (config.group + 2) * config.depth, config.width};
    if (!checkpoint)
      return noise(shape);
    std::int64_t rows = config.heads * config.depth;
    std::array parts = {checkpoint->read(prefix + "q_proj.weight", {rows * config.group, shape[1]}),
                        checkpoint->read(prefix + "k_proj.weight", {rows, shape[1]}),
                        checkpoint->read(prefix + "v_proj.weight", {rows, shape[1]})};
    std::vector<std::byte> joined;
    for (std::int64_t head = 0; head < config.heads; ++head)
      for (const std::vector<std::byte> &part : parts) {
        std::int64_t bytes = std::ssize(part) / config.heads;
        joined.insert(joined.end(), part.begin() + head * bytes, part.begin() + (head + 1) * bytes);
      }
    return {kernels.device, DType::bf16, shape, joined};
  }

  /// Adds a matrix and the scales of its rows, each in the shape that the kernels declare, if any.
  void addMatrix(std::vector<Tensor> &list, Tensor matrix, Dims shape = {}, Dims scaleShape = {}) {
    std::int64_t rows = matrix.view.shape[0];
    Tensor scale(kernels.device, DType::f32, rows, std::vector<float>(rows, 1));
    if (kernels.weights != DType::bf16) {
      Tensor narrow(kernels.device, kernels.weights, matrix.view.shape);
      run("quantise", {matrix}, {narrow, scale});
      matrix = narrow;
    }
    matrix.view.shape = shape.empty() ? matrix.view.shape : shape;
    scale.view.shape = scaleShape.empty() ? scale.view.shape : scaleShape;
    list.insert(list.end(), {matrix, scale});
  }

private:
  Tensor noise(Dims shape) {
    bool isGain = shape.size() == 1;
    Tensor made(kernels.device, DType::bf16, shape);
    heddle::TensorView flat{made.view.data, DType::bf16, made.memory.size() / 2};
    run("noise", {++seed, isGain ? 1.0 : 0.0, 0.07}, {flat});
    return made;
  }

  void run(const std::string &name, heddle::Arguments inputs, heddle::Arguments outputs) {
    kernels[name](inputs, outputs, queue.stream());
    queue.mark().wait();
  }

  Kernels &kernels;
  const Config &config;
  const std::optional<Checkpoint> &checkpoint;
  heddle::Queue queue{kernels.device};
  int seed = 0;
};

std::vector<Tensor> loadLayer(Loader &loader, const Config &config, const std::string &prefix) {
  std::int64_t e = config.width, f = config.inner;
  std::int64_t h = config.heads, g = config.group, d = config.depth;
  std::vector<Tensor> list = {loader.read(prefix + "input_layernorm", e)};
  loader.addMatrix(list, loader.queriesKeysValues(prefix + "self_attn."), {h, g + 2, d, e},
                   {h, g + 2, d});
  loader.addMatrix(list, loader.read(prefix + "self_attn.o_proj", {e, h * g * d}), {e, h, g, d});
  list.push_back(loader.read(prefix + "post_attention_layernorm", e));
  loader.addMatrix(list, loader.read(prefix + "mlp.gate_proj", {f, e}));
  loader.addMatrix(list, loader.read(prefix + "mlp.up_proj", {f, e}));
  loader.addMatrix(list, loader.read(prefix + "mlp.down_proj", {e, f}));
  return list;
}

} // namespace

Model::Model(Kernels &kernels, const Config &config, const std::optional<Checkpoint> &checkpoint)
    : config(config) {
  Loader loader(kernels, config, checkpoint);
  Dims table{config.vocabulary, config.width};
  embedding = {loader.read("model.embed_tokens", table)};
  for (std::int64_t layer = 0; layer < config.layers; ++layer)
    layers.push_back(loadLayer(loader, config, "model.layers." + std::to_string(layer) + "."));
  head = {loader.read("model.norm", config.width)};
  loader.addMatrix(head, config.tiesEmbeddings ? embedding[0] : loader.read("lm_head", table));
}

} // namespace llama
