#include "Checkpoint.h"

#include <nlohmann/json.hpp>

#include <fstream>

namespace llama {
namespace {

using Json = nlohmann::json;

/// An object in a JSON file. A field that is null counts as missing.
struct Fields {
  explicit Fields(const std::filesystem::path &path) : file(path) {
    if (!std::filesystem::is_regular_file(path))
      refuse("there is no such file");
    try {
      json = Json::parse(std::ifstream(path));
    } catch (const Json::exception &fault) {
      refuse(fault.what());
    }
    if (!json.is_object())
      refuse("it holds no JSON object");
  }
  Fields(const Fields &outer, const std::string &key)
      : file(outer.file), json(outer.get<Json::object_t>(key, Json::object_t())) {}

  [[noreturn]] void refuse(const std::string &why) const { throw heddle::Error(file + ": " + why); }

  bool has(const std::string &key) const { return json.contains(key) && !json[key].is_null(); }

  template <typename Value>
  Value get(const std::string &key, std::optional<Value> fallback = {}) const {
    if (!has(key) && !fallback)
      refuse("'" + key + "' is missing");
    try {
      return has(key) ? json[key].get<Value>() : *fallback;
    } catch (const Json::exception &fault) {
      refuse("'" + key + "' is of the wrong kind: " + fault.what());
    }
  }

  double positive(const std::string &key, std::optional<double> fallback = {}) const {
    double value = get(key, fallback);
    if (value <= 0)
      refuse("'" + key + "' must be above 0");
    return value;
  }

  std::int64_t size(const std::string &key, std::optional<double> fallback = {}) const {
    double value = positive(key, fallback);
    if (value > 1 << 20 || value != std::floor(value))
      refuse("'" + key + "' must be a whole number up to 1048576");
    return static_cast<std::int64_t>(value);
  }

  void expect(const std::string &key, const Json &supported) const {
    if (has(key) && json[key] != supported)
      refuse("'" + key + "' is " + json[key].dump() + ", which is not supported");
  }

  std::string file;
  Json json;
};

Rotation rotationOf(const Fields &config) {
  Fields rope(config, config.has("rope_parameters") ? "rope_parameters" : "rope_scaling");
  config.expect("partial_rotary_factor", 1);
  rope.expect("partial_rotary_factor", 1);
  Rotation made{rope.positive("rope_theta", config.positive("rope_theta", 10000))};
  auto type = rope.get<std::string>("rope_type", rope.get<std::string>("type", "default"));
  if (type == "default")
    return made;
  if (type != "linear" && type != "llama3")
    config.refuse("the rotary scaling '" + type + "' is not supported");
  made.factor = rope.positive("factor");
  if (type == "llama3") {
    made.low = rope.positive("low_freq_factor");
    made.high = rope.positive("high_freq_factor");
    made.context = rope.positive("original_max_position_embeddings");
    if (made.high <= made.low)
      config.refuse("'high_freq_factor' must be above 'low_freq_factor'");
  }
  return made;
}

std::optional<std::set<int>> endTokensOf(const Fields &fields) {
  const std::string key = "eos_token_id";
  if (!fields.has(key))
    return std::nullopt;
  return fields.json[key].is_array() ? fields.get<std::set<int>>(key)
                                     : std::set{fields.get<int>(key)};
}

} // namespace

Config::Config(const std::filesystem::path &folder) {
  Fields config(folder / "config.json");
  config.expect("model_type", "llama");
  config.expect("hidden_act", "silu");
  config.expect("attention_bias", false);
  config.expect("mlp_bias", false);
  config.expect("sliding_window", nullptr);
  config.expect("quantization_config", nullptr);

  vocabulary = config.size("vocab_size");
  width = config.size("hidden_size");
  inner = config.size("intermediate_size");
  layers = config.size("num_hidden_layers");
  std::int64_t queries = config.size("num_attention_heads");
  heads = config.size("num_key_value_heads", queries);
  group = queries / heads;
  depth = config.size("head_dim", width / queries);
  if (queries % heads != 0)
    config.refuse("'num_key_value_heads' must divide 'num_attention_heads'");
  if (depth % 2 != 0)
    config.refuse("'head_dim' must be even");
  eps = config.get<double>("rms_norm_eps", 1e-6);
  rotation = rotationOf(config);
  tiesEmbeddings = config.get<bool>("tie_word_embeddings", false);

  endTokens = endTokensOf(config).value_or(endTokens);
  if (std::filesystem::path path = folder / "generation_config.json"; exists(path))
    endTokens = endTokensOf(Fields(path)).value_or(endTokens);
}

Checkpoint::Checkpoint(std::filesystem::path path) : folder(std::move(path)) {
  std::filesystem::path listing = folder / "model.safetensors.index.json";
  if (exists(folder / "model.safetensors"))
    return;
  if (!exists(listing))
    throw heddle::Error(folder.string() +
                        " has neither model.safetensors nor model.safetensors.index.json");
  Fields index(listing);
  shards = index.get<std::map<std::string, std::string>>("weight_map");
  for (const auto &[name, shard] : *shards)
    if (shard.find('/') != std::string::npos || !is_regular_file(folder / shard))
      index.refuse("the shard '" + shard + "' is not in the folder");
}

std::vector<std::byte> Checkpoint::read(const std::string &name, const heddle::Dims &shape) const {
  if (shards && !shards->contains(name))
    throw heddle::Error("model.safetensors.index.json lists no '" + name + "'");
  std::string file = folder / (shards ? shards->at(name) : "model.safetensors");
  heddle::Array array = heddle::readTensor(file + ":" + name, heddle::DType::bf16);
  auto text = [](const heddle::Dims &dims) {
    return Json(std::vector(dims.begin(), dims.end())).dump();
  };
  if (array.shape != shape)
    throw heddle::Error("'" + name + "' has the shape " + text(array.shape) +
                        ", where config.json asks for " + text(shape));
  return std::move(array.bytes);
}

} // namespace llama
