// Eviction hints, a persisting tensor and compressible memory, each where it helps and where it
// does not. Every result is checked. Without a GPU it runs small cases on the emulator, and times
// none.
//
//     heddle-sample-memory-controls

#include <heddle/heddle.h>

#include <algorithm>
#include <cstdio>

namespace {

using heddle::Buffer;
using heddle::Kernel;
using heddle::Options;

constexpr std::string_view source = R"(
kernel look_up(table: i32[T], keys: i32[N]) -> (found: i32[N]) { found[i] = table[keys[i]] ?? 0 }
kernel add_rows(table: i32[M, K]) -> (sums: i32[M]) { sums[m] = sum[k](table[m, k]) }
kernel increment(x: i32[N]) -> (y: i32[N]) { y[i] = x[i] + 1 }
kernel scramble(mask: i32, limit: i32) -> (x: i32[N]) {
  once[i < N] = i32(i) * 1540483477
  twice[i] = (once[i] ^ (once[i] >> 15)) * 668265261
  x[i] = ((twice[i] ^ (twice[i] >> 13)) % limit) & mask
}
kernel checksum(x: i32[N]) -> (total: i64) { total = sum[i](i64(x[i]) * (i % 7 + 1)) }
)";

heddle::Device device() {
  return heddle::hasGpu() ? heddle::Device::gpu : heddle::Device::emulator;
}

Kernel make(const char *name, Options options = {}) {
  options.kernel = name;
  options.device = device();
  return Kernel::fromSource(source, options);
}

/// On the emulator, a mebibyte stands for 256 bytes.
std::int64_t bytesIn(int mebibytes) {
  return std::int64_t{mebibytes} << (heddle::hasGpu() ? 20 : 8);
}

heddle::TensorView words(const Buffer &buffer) {
  return {buffer.data(), heddle::DType::i32, {static_cast<std::int64_t>(buffer.size() / 4)}};
}

heddle::TensorView rows(const Buffer &buffer, const Buffer &sums) {
  std::int64_t count = words(sums).shape[0];
  return {buffer.data(), heddle::DType::i32, {count, words(buffer).shape[0] / count}};
}

Buffer scrambled(Buffer buffer, std::int64_t limit, int mask = -1) {
  static Kernel scramble = make("scramble");
  scramble({mask, limit}, {words(buffer)});
  return buffer;
}

/// One line of a table: ways to compute the same result.
class Line {
public:
  explicit Line(const std::string &label) { std::printf("  %-18s", label.c_str()); }
  Line(const Line &) = delete;
  Line &operator=(const Line &) = delete;
  ~Line() { std::printf("\n"); }

  /// Prints the median time of `work`, which must leave in `result` what the first way did.
  void add(const Buffer &result, const std::function<void()> &work) {
    scrambled(result, 1000);
    work();
    static Kernel checksum = make("checksum");
    Buffer total(8, device());
    checksum({words(result)}, {heddle::TensorView{total.data(), heddle::DType::i64, {}}});
    std::int64_t found = total.read<std::int64_t>()[0];
    if (found != expected.value_or(found))
      throw heddle::Error("a control has changed a result");
    expected = found;
    if (heddle::hasGpu())
      std::printf("%14.1f", 1e6 * secondsOf(work, result));
    else
      std::printf("%14s", "agrees");
  }

private:
  static double secondsOf(const std::function<void()> &work, const Buffer &result) {
    constexpr int calls = 40;
    std::vector<double> rounds(5);
    for (double &seconds : rounds) {
      auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < calls; ++call)
        work();
      char waited = 0;
      result.read(&waited, 1);
      seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(rounds);
    return rounds[rounds.size() / 2] / calls;
  }

  std::optional<std::int64_t> expected;
};

void printHead(const char *title, std::initializer_list<const char *> columns) {
  std::printf("\n%s%s\n%20s", title, heddle::hasGpu() ? ", in microseconds" : "", "");
  for (const char *column : columns)
    std::printf("%14s", column);
  std::printf("\n");
}

std::string tableOf(int mebibytes) { return "table of " + std::to_string(mebibytes) + " MiB"; }

/// A hint applies to a launch's largest input, which here is the keys.
void lookUp() {
  printHead("Looking up 256 MiB of random keys", {"plain", "evict=first", "persist"});
  Buffer keys(bytesIn(256), device()), found(keys.size(), device());
  for (int mebibytes : {4, 16, 24, 32, 128}) {
    Buffer table = scrambled(Buffer(bytesIn(mebibytes), device()), INT32_MAX);
    scrambled(keys, words(table).shape[0]);
    Line line(tableOf(mebibytes));
    for (const Options &options :
         {Options{}, {.configuration = "evict=first"}, {.persist = "table"}}) {
      // The L2 is given back when this goes.
      Kernel kernel = make("look_up", options);
      line.add(found, [&] { kernel({words(table), words(keys)}, {words(found)}); });
    }
  }
}

/// As with a layer's weights, which are read whole at each step while other data streams past.
void readAgain() {
  printHead("Reading a table and then 64 MiB of other data, over and over",
            {"plain", "others first", "table last", "persist"});
  const std::pair<Options, Options> ways[] = {{{}, {}},
                                              {{}, {.configuration = "evict=first"}},
                                              {{.configuration = "evict=last"}, {}},
                                              {{.persist = "table"}, {}}};
  Buffer others = scrambled(Buffer(bytesIn(64), device()), 1000);
  Buffer otherSums(others.size() / (heddle::hasGpu() ? 2048 : 64), device());
  for (int mebibytes : {8, 16, 24, 256}) {
    Buffer table = scrambled(Buffer(bytesIn(mebibytes), device()), 1000);
    Buffer sums(otherSums.size() * mebibytes / 64, device());
    Line line(tableOf(mebibytes));
    for (const auto &[forTable, forOthers] : ways) {
      Kernel first = make("add_rows", forTable), second = make("add_rows", forOthers);
      line.add(sums, [&] {
        first({rows(table, sums)}, {words(sums)});
        second({rows(others, otherSums)}, {words(otherSums)});
      });
    }
  }
}

void compress() {
  std::size_t bytes = bytesIn(512);
  const std::pair<Buffer, Buffer> ways[] = {
      {Buffer(bytes, device()), Buffer(bytes, device())},
      {Buffer::compressible(bytes, device()), Buffer::compressible(bytes, device())}};
  bool isGranted = ways[1].first.isCompressible() && ways[1].second.isCompressible();
  printHead("y = x + 1 on 512 MiB", {"plain", isGranted ? "compressible" : "not granted"});
  Kernel increment = make("increment");
  for (auto [label, mask] : {std::pair("constant", 0), {"values below 16", 15}, {"noise", -1}}) {
    Line line(label);
    for (const auto &[x, y] : ways) {
      scrambled(x, INT32_MAX, mask);
      line.add(y, [&] { increment({words(x)}, {words(y)}); });
    }
  }
}

} // namespace

int main() {
  try {
    if (!heddle::hasGpu())
      std::printf("There is no GPU, so these are smaller cases on the emulator.\n");
    lookUp();
    readAgain();
    compress();
  } catch (const heddle::Error &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
