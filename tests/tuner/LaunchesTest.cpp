// Launches one at a time: compiled apart, and sharing their results. The results are planted, so
// this needs no GPU.

#include "compiler/frontend/Frontend.h"
#include "heddle/heddle.h"
#include "runtime/driver/Device.h"
#include "runtime/emulator/Emulator.h"
#include "runtime/plan/Message.h"
#include "tests/tuner/Scratch.h"
#include "tuner/Recall.h"
#include "tuner/measure/WorkerMeasurer.h"
#include "tuner/search/Joiner.h"

#include <atomic>

namespace heddle::tuner {
namespace {

using compiler::Configuration;

constexpr std::string_view product =
    "kernel product(A: bf16[I, L], B: bf16[J, L]) -> (C: bf16[I, J]) {"
    "  C[i, j] = sum[l](A[i, l] * B[j, l]) }";
constexpr std::string_view layer = "kernel layer(x: bf16[M, K], W: bf16[N, K]) -> (y: bf16[M, N]) {"
                                   "  h[m, k] = bf16(x[m, k] * rsqrt(mean[c](x[m, c] ** 2) + 1))"
                                   "  y[m, n] = sum[k](h[m, k] * W[n, k]) }";
constexpr std::string_view chain = "kernel chain(x: f32[N, N], W: f32[N, N]) -> (y: f32[N, N]) {"
                                   "  a[m, n] = sin(sum[k](x[k, m] * W[n, k]))"
                                   "  b[m, n] = sin(sum[k](a[k, m] * W[n, k]))"
                                   "  c[m, n] = sin(sum[k](b[k, m] * W[n, k]))"
                                   "  y[m, n] = sum[k](c[k, m] * W[n, k]) }";
const plan::Bindings productSizes{{"I", 2048}, {"J", 4096}, {"L", 1024}};

struct Subject {
  Subject(std::string_view source, const plan::Bindings &fixed, const plan::Bindings &example = {})
      : program(frontend::parseProgram(source, "", "")),
        request{program, compiler::Target::forArch("sm_90a"), {}, fixed, example} {}

  std::vector<CaseKey> launchKeys() const {
    return launchCasesOf(caseOf(request, "Some GPU"),
                         compiler::PlannedProgram(request).fingerprints());
  }
  std::string lastLaunch() const {
    return launchKeys().back().program + launchKeys().back().bucket;
  }

  frontend::Program program;
  compiler::Request request;
};

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  return std::string(text).replace(text.find(from), from.size(), to);
}

TEST(Launches, AFingerprintIgnoresNamesNeighboursAndWhatIsCompiledIn) {
  std::string plain = Subject(product, productSizes).lastLaunch();
  EXPECT_EQ(Subject(product, {}, productSizes).lastLaunch(), plain);
  EXPECT_EQ(Subject(layer, {}, {{"M", 2000}, {"N", 4096}, {"K", 1024}}).lastLaunch(), plain);

  for (auto [from, to] : {std::pair("C: bf16", "C: f32"),
                          {"= sum[l](A[i, l] * B[j, l])", "= tanh(sum[l](A[i, l] * B[j, l]))"},
                          {"sum[l]", "sum[l where l <= i]"}})
    EXPECT_NE(Subject(replaced(product, from, to), productSizes).lastLaunch(), plain) << to;
  plan::Bindings columnMajor{{plan::strideOf("B", 0).str(), 1},
                             {plan::strideOf("B", 1).str(), 4096}};
  EXPECT_NE(Subject(product, productSizes, columnMajor).lastLaunch(), plain);
  EXPECT_NE(Subject(product, {{"I", 4096}, {"J", 4096}, {"L", 1024}}).lastLaunch(), plain);
}

TEST(Launches, AResultServesEqualLaunchesOfOtherPrograms) {
  Scratch scratch;
  Cache cache(scratch / "cache.sqlite");
  auto explain = [&] {
    return Kernel::fromSource(layer, {.arch = "sm_90a", .cache = cache.path()})
        .explain({{"M", 2048}, {"N", 4096}, {"K", 1024}});
  };
  Subject tuned(product, productSizes), own(layer, {{"M", 2048}, {"N", 4096}, {"K", 1024}});
  std::string fields =
      compiler::PlannedProgram(tuned.request).candidates({}).at(0).at(5).configuration;
  std::string asSecond =
      Configuration::join(std::array{Configuration(), Configuration(fields)}).str();
  EXPECT_FALSE(has(explain(), asSecond));
  cache.storeTuned(tuned.launchKeys().at(0), {.configuration = fields});
  EXPECT_TRUE(has(explain(), asSecond) && has(explain(), "\"shared\""));
  EXPECT_TRUE(cache.list().entries.empty() && cache.list().launches == 1);

  // Neither a result for sizes that were cut into more launches, nor one that is no longer legal,
  // takes it away.
  cache.storeTuned(caseOf(own.request, "Some GPU"), {.configuration = "3.stages=2"});
  cache.storeTuned(own.launchKeys().at(0), {.configuration = "forgotten=7"});
  EXPECT_TRUE(has(explain(), asSecond));
}

TEST(Launches, AResultServesOnlyTheLaunchesThatItWasMeasuredFor) {
  Scratch scratch;
  Cache cache(scratch / "cache.sqlite");
  Subject own(layer, {{"M", 2048}, {"N", 4096}, {"K", 1024}});
  std::vector<CaseKey> now = own.launchKeys();
  CaseKey gone = now[0];
  gone.program += "; exp i0";
  auto recalled = [&](const std::string &configuration, const std::vector<CaseKey> &then) {
    cache.storeTuned(caseOf(own.request, "Some GPU"),
                     {.configuration = configuration, .launches = describeLaunches(then)});
    Recalled best = recall(compiler::PlannedProgram(own.request), own.request, "Some GPU",
                           cache.findTuned(caseOf(own.request, "Some GPU")), cache)
                        .value_or(Recalled{"", "default"});
    return concat(best.origin, ": ", best.configuration);
  };
  EXPECT_EQ(recalled("1.chain=0 2.stages=2", now), "tuned: 1.chain=0 2.stages=2");
  EXPECT_EQ(recalled("1.chain=0 2.stages=2", {gone, now[1]}), "tuned: 2.stages=2");
  EXPECT_EQ(recalled("1.chain=1 2.chain=0 3.stages=2", {gone, now[0], now[1]}),
            "tuned: 1.chain=0 2.stages=2");
  EXPECT_EQ(recalled("1.chain=0 2.stages=99", now), "tuned: 1.chain=0");
  // As version 1 stored it: only the launches' own cases say what was measured.
  EXPECT_EQ(recalled("1.chain=0 2.stages=2", {}), "default: ");
  cache.storeTuned(now[1], {.configuration = "stages=2"});
  EXPECT_EQ(recalled("1.chain=0 2.stages=2", {}), "shared: 2.stages=2");
}

/// Builds a program of `x` and `W` from pieces, and has the real worker check it.
class Pieces : public testing::Test {
protected:
  void start(std::string_view source, plan::Bindings call, DType type, const runtime::Shape &xShape,
             const runtime::Shape &wShape, bool requireFast) {
    x.emplace(device, runtime::HostTensor::random(type, xShape, 1).bytes());
    w.emplace(device, runtime::HostTensor::random(type, wShape, 2).bytes());
    call[plan::addressOf("x").str()] = static_cast<std::int64_t>(x->address());
    call[plan::addressOf("W").str()] = static_cast<std::int64_t>(w->address());
    subject = std::make_unique<Subject>(source, plan::Bindings(), call);
    subject->request.options.requireFast = requireFast;
    planned = std::make_unique<compiler::PlannedProgram>(subject->request);
    build = joinLaunches(planned->firstAlike({}), [this](auto alike, auto &fields) {
      ++compiles;
      std::vector<Binary> binaries;
      for (const compiler::Compiled &each : planned->compileAlike(alike, fields))
        binaries.push_back({each.plan, each.ptx, each.configuration});
      return binaries;
    });
    measurer = std::make_unique<WorkerMeasurer>(
        subject->program, compiler::compile(subject->request).example,
        std::map<std::string, double>(), device.driver(),
        WorkerSettings{.device = {true}, .referenceSeconds = 60, .patienceSeconds = 60});
  }

  std::string verdictOn(const Binary &binary) {
    try {
      measurer->check(std::make_shared<Binary>(binary));
      return "ok";
    } catch (const Rejection &rejection) {
      return rejection.message;
    }
  }

  runtime::Device device{runtime::emulatorDriver()};
  runtime::Device::Scope scope{device};
  std::optional<runtime::DeviceBuffer> x, w;
  std::unique_ptr<Subject> subject;
  std::unique_ptr<compiler::PlannedProgram> planned;
  std::atomic<int> compiles = 0;
  Compile build;
  std::unique_ptr<WorkerMeasurer> measurer;
};

TEST_F(Pieces, AreCompiledOnceAndTogetherGiveTheRightResult) {
  start(layer, {{"M", 70}, {"N", 72}, {"K", 64}}, DType::bf16, {70, 64}, {72, 64},
        /*requireFast=*/true);
  EXPECT_EQ(verdictOn(build("1.chain=1 2.stages=2")), "ok");
  EXPECT_EQ(verdictOn(build("1.chain=1 2.stages=3")), "ok");
  EXPECT_EQ(verdictOn(build("1.chain=0 2.stages=2")), "ok");
  Binary joined = build("1.chain=0 2.stages=3");
  EXPECT_EQ(compiles, 4);
  EXPECT_EQ(verdictOn(joined), "ok");
  joined.pieces.erase(joined.pieces.begin());
  EXPECT_NE(verdictOn(joined), "ok");
  EXPECT_TRUE(has(errorOf([&] { build("2.warps=5"); }), "warps"));
}

TEST_F(Pieces, OfLikeLaunchesShareACompile) {
  start(chain, {{"N", 72}}, DType::f32, {72, 72}, {72, 72}, /*requireFast=*/false);
  using Numbers = std::vector<std::size_t>;
  ASSERT_EQ(planned->firstAlike({}), (Numbers{0, 1, 1, 3}));
  EXPECT_EQ(planned->firstAlike(Configuration("2.stages=2")), (Numbers{0, 1, 2, 3}));
  EXPECT_EQ(verdictOn(build("1.chain=1 2.chain=1 3.chain=1")), "ok");
  EXPECT_EQ(verdictOn(build("1.chain=1 2.chain=0 3.chain=0")), "ok");
  EXPECT_EQ(verdictOn(build("1.chain=0 2.chain=1 3.chain=1")), "ok");
  Binary joined = build("1.chain=0 2.chain=1 3.chain=0");
  EXPECT_EQ(compiles, 5);
  EXPECT_EQ(verdictOn(joined), "ok");
  joined.pieces.erase(joined.pieces.begin());
  EXPECT_NE(verdictOn(joined), "ok");
  EXPECT_TRUE(has(errorOf([&] { build("2.warps=5"); }), "warps"));
}

} // namespace
} // namespace heddle::tuner
