#pragma once

#include <heddle/heddle.h>

#include <filesystem>
#include <set>

namespace llama {

/// The scalars of the kernel `rotation`. With a factor of 1 no wave is slowed.
struct Rotation {
  double theta = 10000, factor = 1, low = 1, high = 4, context = 0;
};

/// What `config.json` and `generation_config.json` say.
struct Config {
  /// Refuses, by name, whatever `llama.hd` would compute wrongly.
  explicit Config(const std::filesystem::path &folder);

  std::int64_t vocabulary, width, inner, layers, heads, group, depth;
  double eps;
  Rotation rotation;
  bool tiesEmbeddings;
  std::set<int> endTokens;
};

/// The safetensors of a Hugging Face folder, in one file or in shards.
class Checkpoint {
public:
  explicit Checkpoint(std::filesystem::path folder);

  /// In bf16.
  std::vector<std::byte> read(const std::string &name, const heddle::Dims &shape) const;

private:
  std::filesystem::path folder;
  std::optional<std::map<std::string, std::string>> shards;
};

} // namespace llama
