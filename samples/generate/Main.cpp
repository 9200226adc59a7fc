// Generates tokens with a Llama from a Hugging Face folder: see docs/generating.md.

#include "Batch.h"

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <charconv>
#include <iostream>

namespace {

constexpr int mostTokens = 1 << 20;

llama::Tokens parsePrompt(const std::string &text, std::int64_t vocabulary) {
  llama::Tokens tokens;
  std::istringstream list(text + ",");
  for (std::string item; std::getline(list, item, ',');) {
    int token = -1;
    item.erase(0, item.find_first_not_of(' '));
    const char *end = item.data() + item.size();
    if (std::from_chars(item.data(), end, token).ptr != end || token < 0 || token >= vocabulary)
      throw heddle::Error("--tokens has '" + item + "', and this model's tokens are 0 to " +
                          std::to_string(vocabulary - 1));
    tokens.push_back(token);
  }
  return tokens;
}

int run(int argc, char **argv) {
  std::string folder, weights = "bf16", device = heddle::hasGpu() ? "gpu" : "emulator";
  std::vector<std::string> prompts;
  llama::Request request;
  llama::Sampling sampling;
  bool isRandom = false, isJson = false, showsLogits = false;

  CLI::App app(
      "Generates tokens with a Llama. Prints a line for each: its prompt's number, and it.");
  app.add_option("MODEL_FOLDER", folder)->required()->check(CLI::ExistingDirectory);
  app.add_option("--tokens", prompts, "A prompt, such as 1,2,3. Repeat it for a batch")
      ->required()
      ->allow_extra_args(false);
  app.add_option("--new", request.newTokens, "The most new tokens for each prompt")
      ->required()
      ->check(CLI::Range(1, mostTokens));
  std::array draws = {
      app.add_option("--temperature", sampling.temperature, "0 is greedy")
          ->check(CLI::NonNegativeNumber),
      app.add_option("--top-k", sampling.topK, "0 keeps all")->check(CLI::NonNegativeNumber),
      app.add_option("--top-p", sampling.topP)->check(CLI::Range(1e-9, 1.0))};
  app.add_option("--seed", sampling.seed);
  app.add_option("--weights", weights)->check(CLI::IsMember({"bf16", "fp8"}));
  app.add_option("--device", device)->check(CLI::IsMember({"gpu", "emulator"}));
  app.add_flag("--random-weights", isRandom, "Reads only the config");
  app.add_flag("--tune", request.tunes, "Searches schedules first");
  CLI::Option *json = app.add_flag("--json", isJson, "Prints one object at the end");
  app.add_flag("--logits", showsLogits, "Adds those of the first new tokens")->needs(json);
  CLI11_PARSE(app, argc, argv);

  if (std::ranges::any_of(draws, &CLI::Option::count) && sampling.temperature > 0)
    request.sampling = sampling;
  llama::Config config(folder);
  for (const std::string &prompt : prompts)
    request.prompts.push_back(parsePrompt(prompt, config.vocabulary));
  if (prompts.size() * request.newTokens > 16 * std::size_t{mostTokens})
    throw heddle::Error("a batch makes at most 16777216 new tokens");
  if (device == "emulator" && request.tunes)
    throw heddle::Error("--tune needs a GPU");

  llama::Kernels kernels(config, device == "gpu" ? heddle::Device::gpu : heddle::Device::emulator,
                         weights == "fp8" ? heddle::DType::e4m3 : heddle::DType::bf16);
  llama::Model model(kernels, config,
                     isRandom ? std::nullopt : std::optional(llama::Checkpoint(folder)));
  llama::Answer answer = generate(kernels, model, request, [&](std::size_t prompt, int token) {
    if (!isJson)
      std::cout << prompt << ' ' << token << '\n' << std::flush;
  });

  nlohmann::json report = {{"tokens", answer.tokens},
                           {"prefill_seconds", answer.prefillSeconds},
                           {"decode_seconds", answer.decodeSeconds},
                           {"device", device}};
  if (showsLogits)
    report["logits"] = answer.firstLogits;
  if (isJson)
    std::cout << report << '\n';
  return 0;
}

} // namespace

int main(int argc, char **argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception &fault) {
    std::cerr << "error: " << fault.what() << '\n';
    return 1;
  }
}
