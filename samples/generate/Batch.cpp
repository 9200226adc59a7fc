#include "Batch.h"

#include <numeric>

namespace llama {
namespace {

using heddle::Argument;
using heddle::Arguments;
using heddle::Dims;
using heddle::DType;
using Clock = std::chrono::steady_clock;

/// What to do with each call of a step: tune it, size its workspace, or enqueue it.
using Visit = std::function<void(const heddle::Kernel &, Arguments, Arguments)>;

std::vector<Argument> with(std::vector<Argument> arguments, const std::vector<Tensor> &weights) {
  arguments.insert(arguments.end(), weights.begin(), weights.end());
  return arguments;
}

/// The prompts end to end, and the pages of the cache that each will fill.
struct Packing {
  explicit Packing(const Request &request) {
    auto pagesOf = [&](const Tokens &prompt) {
      return static_cast<int>(prompt.size() + request.newTokens + pageSize - 1) / pageSize;
    };
    for (const Tokens &prompt : request.prompts)
      mostPages = std::max(mostPages, pagesOf(prompt));
    for (const Tokens &prompt : request.prompts) {
      for (int at = 0; at < std::ssize(prompt); ++at) {
        token.push_back(prompt[at]);
        pos.push_back(at);
        slot.push_back(pages * pageSize + at);
      }
      last.push_back(static_cast<int>(token.size()) - 1);
      lastPos.push_back(pos.back());
      for (int page = 0; page < mostPages; ++page)
        table.push_back(page < pagesOf(prompt) ? pages++ : -1);
    }
  }

  std::vector<int> token, pos, slot, last, lastPos, table;
  int pages = 0, mostPages = 0;
};

/// The tokens that pass through the layers together. `last` lists those that end a request.
struct Rows {
  Tensor token, pos, slot, last, x;
};

/// The state of all requests on the device, and the calls that advance it.
class Batch {
public:
  Batch(Kernels &kernels, const Model &model, const Request &request)
      : kernels(kernels), model(model), config(model.config), request(request), packing(request) {
    for (std::int64_t each = 0; each < 2 * config.layers; ++each)
      caches.push_back(blank(DType::bf16, {packing.pages, pageSize, config.heads, config.depth}));
    auto [theta, factor, low, high, context] = config.rotation;
    kernels["rotation"]({theta, factor, low, high, context}, {cos, sin});
  }

  void restart() { newest.pos.memory.write(packing.lastPos.data(), size * sizeof(int)); }

  void step(bool isPrefill, const Visit &visit) {
    const auto &[token, pos, slot, last, x] = isPrefill ? prompts : newest;
    visit(kernels["embed"], with({token}, model.embedding), {x});
    for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
      const Tensor &keys = caches[2 * layer], &values = caches[2 * layer + 1];
      std::vector<Argument> inputs =
          with({x, pos, slot, keys, values, cos, sin, config.eps}, model.layers[layer]);
      if (!isPrefill)
        inputs.push_back(table);
      visit(kernels[isPrefill ? "prefill_layer" : "decode_layer"], inputs, {x, keys, values});
    }
    const Tensor &logits = isPrefill ? firstLogits : laterLogits;
    visit(kernels["predict"], with({x, last, config.eps}, model.head), {logits});
    if (request.sampling) {
      auto [temperature, topP, topK, seed] = *request.sampling;
      std::int64_t kept = topK > 0 ? std::min(topK, config.vocabulary) : config.vocabulary;
      visit(kernels["sample"], {logits, newest.pos, seed, temperature, topP, {"K", kept}},
            {newest.token});
    } else {
      visit(kernels["greedy"], {logits}, {newest.token});
    }
    visit(kernels["advance"], {newest.token, newest.pos, table, promptEnd, made, pageSize},
          {newest.pos, newest.slot, made});
  }

  std::vector<int> tokensOf(int step, const heddle::Event &done) const {
    std::vector<int> tokens(size);
    made.memory.read(tokens.data(), size * sizeof(int), step * size * sizeof(int), done);
    return tokens;
  }
  std::vector<float> readFirstLogits() const { return firstLogits.memory.read<float>(); }

private:
  Tensor blank(DType type, Dims shape) const { return {kernels.device, type, shape}; }
  Tensor integers(const std::vector<int> &values, Dims shape = {}) const {
    return {kernels.device, DType::i32, shape.empty() ? Dims(values.size()) : shape, values};
  }
  Tensor everyRow() const {
    std::vector<int> rows(size);
    std::iota(rows.begin(), rows.end(), 0);
    return integers(rows);
  }

  Kernels &kernels;
  const Model &model;
  const Config &config;
  const Request &request;
  const Packing packing;
  const std::size_t size = request.prompts.size();

  Rows prompts{integers(packing.token), integers(packing.pos), integers(packing.slot),
               integers(packing.last), blank(DType::bf16, {packing.token.size(), config.width})};
  Rows newest{blank(DType::i32, size), blank(DType::i32, size), blank(DType::i32, size), everyRow(),
              blank(DType::bf16, {size, config.width})};
  Tensor table = integers(packing.table, {size, packing.mostPages});
  Tensor promptEnd = integers(packing.lastPos);
  Tensor made = blank(DType::i32, {request.newTokens, size});
  Tensor cos = blank(DType::f32, {packing.mostPages * pageSize, config.depth});
  Tensor sin = blank(DType::f32, cos.view.shape);
  Tensor firstLogits = blank(DType::f32, {size, config.vocabulary});
  Tensor laterLogits = blank(DType::f32, firstLogits.view.shape);
  /// Each layer's keys, then its values.
  std::vector<Tensor> caches;
};

/// Each call runs after its search, so that the next one is searched on real values.
void tune(Batch &batch) {
  for (bool isPrefill : {true, false}) {
    std::set<std::string> tuned;
    batch.step(isPrefill, [&](const heddle::Kernel &kernel, Arguments inputs, Arguments outputs) {
      if (tuned.insert(kernel.name()).second)
        kernel.tune(inputs, outputs);
      kernel(inputs, outputs);
    });
  }
}

std::size_t workspaceBytes(Batch &batch) {
  std::size_t most = 0;
  for (bool isPrefill : {true, false})
    batch.step(isPrefill, [&](const heddle::Kernel &kernel, Arguments inputs, Arguments outputs) {
      most = std::max(most, kernel.prepare(inputs, outputs).workspaceBytes());
    });
  return most;
}

} // namespace

Answer generate(Kernels &kernels, const Model &model, const Request &request,
                const std::function<void(std::size_t, int)> &onToken) {
  Batch batch(kernels, model, request);
  batch.restart();
  if (request.tunes)
    tune(batch);

  heddle::Buffer workspace(workspaceBytes(batch), kernels.device);
  heddle::Queue queue(kernels.device);
  auto capture = [&](bool isPrefill) {
    return queue.capture([&] {
      batch.step(isPrefill, [&](const heddle::Kernel &kernel, Arguments inputs, Arguments outputs) {
        kernel(inputs, outputs, queue.stream(), {workspace.data(), workspace.size()});
      });
    });
  };
  heddle::Graph prefill = capture(true), decode = capture(false);
  batch.restart();

  Answer answer{.tokens = std::vector<Tokens>(request.prompts.size())};
  std::size_t running = request.prompts.size();
  Clock::time_point start = Clock::now();
  prefill.launch(queue.stream());
  for (int step = 0; step < request.newTokens && running > 0; ++step) {
    // The next step is enqueued before this one is read, so the device never waits for the host.
    heddle::Event done = queue.mark();
    if (step + 1 < request.newTokens)
      decode.launch(queue.stream());
    std::vector<int> tokens = batch.tokensOf(step, done);
    double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    if (step == 0)
      answer.prefillSeconds = seconds;
    answer.decodeSeconds = seconds - answer.prefillSeconds;

    for (std::size_t row = 0; row < tokens.size(); ++row) {
      Tokens &own = answer.tokens[row];
      if (!own.empty() && model.config.endTokens.contains(own.back()))
        continue;
      own.push_back(tokens[row]);
      onToken(row, tokens[row]);
      running -= model.config.endTokens.contains(tokens[row]);
    }
  }
  answer.firstLogits = batch.readFirstLogits();
  return answer;
}

} // namespace llama
