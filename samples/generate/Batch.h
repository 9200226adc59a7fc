#pragma once

#include "Model.h"

namespace llama {

using Tokens = std::vector<int>;

struct Sampling {
  double temperature = 1, topP = 1;
  /// 0 for all.
  std::int64_t topK = 50, seed = 0;
};

struct Request {
  std::vector<Tokens> prompts;
  int newTokens = 0;
  /// Greedy without.
  std::optional<Sampling> sampling;
  bool tunes = false;
};

struct Answer {
  /// Each prompt's new ones, with the end token if it came.
  std::vector<Tokens> tokens;
  double prefillSeconds = 0, decodeSeconds = 0;
  /// Those from which each prompt's first new token was chosen.
  std::vector<float> firstLogits;
};

/// Calls `onToken` with the number of a prompt and its next token, while the device goes on.
Answer generate(Kernels &kernels, const Model &model, const Request &request,
                const std::function<void(std::size_t, int)> &onToken);

} // namespace llama
