// The real worker, on the emulator and on a GPU, with kernels whose faults are written by hand.

#include "compiler/frontend/Frontend.h"
#include "runtime/emulator/Emulator.h"
#include "runtime/plan/Message.h"
#include "tests/tuner/Scratch.h"
#include "tuner/measure/Race.h"
#include "tuner/measure/WorkerMeasurer.h"
#include "tuner/search/Search.h"
#include "tuner/worker/Comparer.h"
#include "tuner/worker/EnergyMeter.h"
#include "tuner/worker/Stopwatch.h"

#include <cmath>
#include <future>

namespace heddle::tuner {
namespace {

using plan::Expr;

constexpr std::int64_t rows = 40, columns = 50, pitch = 53;

/// Each is spliced in just before the store, with the element's number in %i and its value in %v.
const std::map<std::string, std::string> flaws{
    {"none", ""},
    {"rounding", "mul.f32 %v, %v, 0f3F800001;"},
    {"half", "setp.ge.u64 %p, %i, 1000; @%p bra End;"},
    {"skips-one", "setp.eq.u64 %p, %i, 1234; @%p bra End;"},
    {"all-wrong", "add.f32 %v, %v, 0f3F800000;"},
    {"one-wrong", "setp.eq.u64 %p, %i, 1234; @%p neg.f32 %v, %v;"},
    {"one-nan", "setp.eq.u64 %p, %i, 1234; @%p mov.f32 %v, 0f7FC00000;"},
    {"accumulates", "ld.global.f32 %w, [%y]; add.f32 %v, %v, %w;"},
    {"gap", "setp.eq.u64 %p, %i, 49; @%p st.global.f32 [%y+4], %v;"},
    {"past-end", "setp.eq.u64 %p, %i, 1999; @%p st.global.f32 [%y+400], %v;"},
    {"past-workspace", "setp.eq.u64 %p, %i, 0; @%p st.global.f32 [%ws+256], %v;"},
    {"writes-input", "st.global.f32 [%x], %v; add.f32 %v, %v, 0f3F800000;"},
    {"trap", "trap;"},
    // Two billion dependent steps: many seconds on a GPU, but not for ever.
    {"spin", "setp.ne.u64 %p, %i, 0; @%p bra Store; mov.u32 %a, 0; mov.f32 %w, %v;"
             "Spin: fma.rn.f32 %w, %w, %w, %v; add.u32 %a, %a, 1; setp.lt.u32 %p, %a, 2000000000;"
             "@%p bra Spin; st.global.f32 [%ws], %w;"}};

std::string ptxWith(const std::string &flaw) {
  return concat(R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry scale(.param .u64 x, .param .u64 y, .param .u64 pitch, .param .u64 ws, .param .f32 gain) {
  .reg .pred %p; .reg .b32 %a, %b; .reg .b64 %x, %y, %ws, %pitch, %r, %c, %i; .reg .f32 %v, %w;
  ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; ld.param.u64 %pitch, [pitch]; ld.param.u64 %ws, [ws];
  mov.u32 %a, %ctaid.x; mov.u32 %b, %tid.x; cvt.u64.u32 %r, %a; cvt.u64.u32 %c, %b;
  setp.ge.u64 %p, %c, 50; @%p bra End;
  mad.lo.u64 %i, %r, 50, %c; mad.lo.u64 %c, %r, %pitch, %c;
  mad.lo.u64 %x, %c, 4, %x; mad.lo.u64 %y, %c, 4, %y;
  ld.global.f32 %v, [%x]; ld.param.f32 %w, [gain]; mul.f32 %v, %v, %w;
  )",
                flaws.at(flaw), "\nStore: st.global.f32 [%y], %v;\nEnd: ret;\n}\n");
}

/// The call updates a padded, shifted view in place.
class WorkerTest : public testing::TestWithParam<std::string> {
protected:
  void SetUp() override {
    if (!isEmulator() && !runtime::hasGpu())
      GTEST_SKIP() << "there is no GPU";
    device.emplace(isEmulator() ? runtime::emulatorDriver() : runtime::nvidiaDriver());
    scope.emplace(*device);
    buffer.emplace(*device, data.bytes());
    plan::Bindings call{{"R", rows}, {"C", columns}};
    for (const char *tensor : {"x", "y"}) {
      call[plan::addressOf(tensor).str()] = static_cast<std::int64_t>(buffer->address() + 4);
      call[plan::strideOf(tensor, 0).str()] = pitch;
      call[plan::strideOf(tensor, 1).str()] = 1;
    }
    bindings = call;
  }

  void TearDown() override {
    if (!buffer)
      return;
    runtime::HostTensor after(DType::f32, data.shape());
    buffer->read(after.bytes());
    EXPECT_TRUE(after == data) << "the caller's data changed";
  }

  static bool isEmulator() { return GetParam() == "emulator"; }

  WorkerSettings settings(double referenceSeconds = 60) const {
    return {.device = {isEmulator()}, .referenceSeconds = referenceSeconds, .patienceSeconds = 2};
  }
  WorkerMeasurer &start(const WorkerSettings &chosen) {
    return measurer.emplace(program, bindings, std::map<std::string, double>{{"gain", 3}},
                            device->driver(), chosen);
  }

  Binary binaryWith(const std::string &flaw) const {
    plan::Launch launch{.entry = "scale", .clusters = Expr::variable("R"), .threadsPerBlock = 64};
    for (const Expr &value : {plan::addressOf("x"), plan::addressOf("y"), plan::strideOf("y", 0),
                              plan::workspaceAddress()})
      launch.arguments.emplace_back(plan::IntegerArgument{value});
    launch.arguments.emplace_back(plan::RealArgument{"gain"});
    // The worker's copies must lie as the caller's tensors do.
    std::vector<Expr> guards{plan::equal(plan::mod(plan::addressOf("x"), 256), 4),
                             plan::equal(plan::mod(plan::addressOf("y"), 256), 4),
                             plan::equal(plan::strideOf("x", 0), pitch)};
    return {{program.signature, "sm_80", {}, {{guards, {}, 256, {launch}}}},
            ptxWith(flaw),
            "flaw=" + flaw};
  }

  /// "ok", or the outcome and its message.
  std::string verdictOn(const std::string &flaw) {
    try {
      measurer->check(std::make_shared<Binary>(binaryWith(flaw)));
      return "ok";
    } catch (const Rejection &rejection) {
      return concat(nameOf(rejection.outcome), ": ", rejection.message);
    }
  }

  /// The root leaves room for rounding; a lone product would have to be exact.
  frontend::Program program =
      frontend::parseProgram("kernel scale(x: f32[R, C], gain: f32) -> (y: f32[R, C]) { y[r, c] = "
                             "x[r, c] * sqrt(gain ** 2) }",
                             "", "");
  runtime::HostTensor data = runtime::HostTensor::random(DType::f32, {rows * pitch + 1}, 1);
  plan::Bindings bindings;
  std::optional<runtime::Device> device;
  std::optional<runtime::Device::Scope> scope;
  std::optional<runtime::DeviceBuffer> buffer;
  std::optional<WorkerMeasurer> measurer;
};

TEST_P(WorkerTest, AWrongCandidateAfterARightOneIsRejected) {
  start(settings());
  ASSERT_EQ(verdictOn("none"), "ok");
  for (auto [flaw, words] : {std::pair("half", "wrong: it left 1000 elements of y unwritten"),
                             {"skips-one", "wrong: it left 1 elements"},
                             {"all-wrong", "wrong: y["},
                             {"one-wrong", "wrong: y[24, 34] is"},
                             {"accumulates", "wrong: "},
                             {"gap", "wrong: it wrote outside y"},
                             {"past-end", "wrong: it wrote outside y"},
                             {"past-workspace", "wrong: it wrote past the end of its workspace"},
                             {"writes-input", "wrong: y["}}) {
    EXPECT_TRUE(has(verdictOn(flaw), words)) << flaw;
    EXPECT_EQ(verdictOn("rounding"), "ok") << "after " << flaw;
  }
  EXPECT_TRUE(measurer->unverified().empty());
}

TEST_P(WorkerTest, AWrongCandidateInFirstPlaceIsRejected) {
  start(settings());
  for (const char *flaw : {"all-wrong", "half", "skips-one", "gap", "accumulates", "one-nan"})
    EXPECT_TRUE(has(verdictOn(flaw), "wrong: ")) << flaw;
  EXPECT_EQ(verdictOn("none"), "ok");
  EXPECT_TRUE(has(verdictOn("one-wrong"), "wrong: y[24, 34]"));
}

TEST_P(WorkerTest, ATrapOrAHangCostsOneCandidate) {
  start(settings());
  ASSERT_EQ(verdictOn("none"), "ok");
  for (auto [flaw, words] : {std::pair("trap", "fault: "), {"spin", "hang: no end after"}}) {
    EXPECT_TRUE(has(verdictOn(flaw), words));
    EXPECT_EQ(verdictOn("rounding"), "ok");
    EXPECT_TRUE(has(verdictOn("one-wrong"), "wrong: "));
  }
}

TEST_P(WorkerTest, AWaitThatIsAbandonedLeavesItUsable) {
  struct Abandoned {};
  start(settings());
  ASSERT_EQ(verdictOn("none"), "ok");
  measurer->whileWaiting = [waits = 0]() mutable {
    if (++waits == 25)
      throw Abandoned();
  };
  EXPECT_THROW(verdictOn("spin"), Abandoned);
  EXPECT_EQ(verdictOn("rounding"), "ok");
}

TEST_P(WorkerTest, WithoutTheReferenceTheBaselineStillJudges) {
  // The same values, by a sum that the reference cannot finish.
  program = frontend::parseProgram("kernel scale(x: f32[R, C], gain: f32) -> (y: f32[R, C]) {"
                                   "y[r, c] = max[k < 2000000000](x[r, c] * gain - k) }",
                                   "", "");
  start(settings(0.01));
  ASSERT_EQ(verdictOn("none"), "ok");
  EXPECT_EQ(measurer->unverified(), std::vector<std::string>{"y"});
  EXPECT_EQ(verdictOn("rounding"), "ok");
  EXPECT_TRUE(has(verdictOn("one-wrong"), "unlike the default's (1 elements differ)"));
}

TEST_P(WorkerTest, AnswersThatComeLateStillCheckTheBaseline) {
  program = frontend::parseProgram("kernel scale(x: f32[R, C], gain: f32) -> (y: f32[R, C]) {"
                                   "y[r, c] = max[k < 300000](x[r, c] * gain - k) }",
                                   "", "");
  auto conclusionOn = [&](const std::string &flaw) {
    // Asking ends the background work, so each try waits longer before it asks.
    for (std::chrono::milliseconds wait(50);; wait *= 4) {
      start(settings(1e-9));
      EXPECT_EQ(verdictOn(flaw), "ok");
      std::this_thread::sleep_for(wait);
      try {
        if (measurer->unverified().empty())
          return std::string("verified");
      } catch (const Error &fault) {
        return std::string(fault.what());
      }
      if (wait > std::chrono::seconds(10))
        return std::string("no answer");
    }
  };
  EXPECT_EQ(conclusionOn("none"), "verified");
  EXPECT_TRUE(has(conclusionOn("all-wrong"), "gives a wrong result: y["));
}

TEST_P(WorkerTest, ASearchCachesOnlyWhatIsRight) {
  /// Real checks, and times by which every wrong kernel is the faster.
  struct Biased : Measurer {
    explicit Biased(Measurer &real) : real(real) {}
    void check(const Contender &contender) override { real.check(contender); }
    std::vector<Cost> time(const std::vector<Contender> &order, double, Objective) override {
      std::vector<Cost> costs;
      costs.reserve(order.size());
      for (const Contender &each : order)
        costs.push_back({each->configuration == "flaw=none"       ? 3e-6
                         : each->configuration == "flaw=rounding" ? 2e-6
                                                                  : 1e-6});
      return costs;
    }
    Measurer &real;
  } biased(start(settings()));

  Space space(1);
  for (const char *flaw : {"all-wrong", "none", "half", "trap", "rounding", "one-wrong"})
    space[0].push_back({concat("flaw=", flaw), 1e-6});
  std::unique_ptr<CompileQueue> queue = makeThreadedQueue(
      [this](const std::string &field) { return binaryWith(field.substr(field.find('=') + 1)); },
      2);
  Scratch scratch;
  Cache cache(scratch / "cache.sqlite");
  CaseKey key{.program = "scale"};
  CaseKey launchKey = key;
  launchKey.program = "its launch";
  TuneResult result = search({.key = key,
                              .compilerBuild = "build",
                              .space = space,
                              .firstAlike = {0},
                              .queue = *queue,
                              .startMeasurer = [&]() -> Measurer & { return biased; },
                              .launchKeys = {launchKey}},
                             cache, {.isExhaustive = true});
  EXPECT_EQ(result.failed, 4);
  EXPECT_EQ(cache.findTuned(key).value().configuration, "flaw=rounding");
}

TEST_P(WorkerTest, AnUpdateInPlaceStartsFromTheInputEachTime) {
  WorkerSettings inPlace = settings();
  inPlace.inPlace = {{"x", "y"}};
  start(inPlace);
  EXPECT_EQ(verdictOn("none"), "ok");
  EXPECT_EQ(verdictOn("rounding"), "ok");
  for (const char *flaw : {"half", "one-wrong", "gap"})
    EXPECT_NE(verdictOn(flaw), "ok") << flaw;
  EXPECT_EQ(verdictOn("none"), "ok");
}

TEST_P(WorkerTest, OnlyAGpuGivesTimes) {
  std::vector<Contender> both{std::make_shared<Binary>(binaryWith("none")),
                              std::make_shared<Binary>(binaryWith("rounding"))};
  start(settings());
  if (isEmulator()) {
    EXPECT_TRUE(has(errorOf([&] { race(*measurer, both, 0.1, Objective::Time); }), "no time"));
    return;
  }
  for (const Timing &timing : race(*measurer, both, 0.2, Objective::Time))
    EXPECT_TRUE(timing.fastest > 0 && timing.fastest <= timing.slowest && timing.joules == 0);
  EXPECT_GT(measurer->time({both[0]}, 0.4, Objective::Energy)[0].joules, 0);
}

/// The device's own driver, but with an L2 of 100 kB and a clock on which each call takes 20 us.
struct ScriptedDriver : runtime::Driver {
  static inline const runtime::Driver *real;
  static inline std::map<CUevent, float> marks;
  static inline std::vector<CUdeviceptr> captured;

  static inline float milliseconds;

  explicit ScriptedDriver(const runtime::Driver &driver) : runtime::Driver(driver) {
    real = &driver;
    isEmulator = false;
    cuDeviceGetAttribute = [](int *value, CUdevice_attribute which, CUdevice device) {
      *value = 100'000;
      return which == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
                 ? CUDA_SUCCESS
                 : real->cuDeviceGetAttribute(value, which, device);
    };
    cuStreamBeginCapture = [](CUstream stream, CUstreamCaptureMode mode) {
      captured.clear();
      return real->cuStreamBeginCapture(stream, mode);
    };
    cuLaunchKernelEx = [](const CUlaunchConfig *launch, CUfunction function, void **arguments,
                          void **extra) {
      milliseconds += 0.02f;
      captured.push_back(*static_cast<CUdeviceptr *>(arguments[0]));
      return real->cuLaunchKernelEx(launch, function, arguments, extra);
    };
    cuGraphLaunch = [](CUgraphExec, CUstream) {
      milliseconds += 0.02f * static_cast<float>(captured.size());
      return CUDA_SUCCESS;
    };
    cuEventRecord = [](CUevent event, CUstream stream) {
      marks[event] = milliseconds;
      return real->cuEventRecord(event, stream);
    };
    cuEventElapsedTime = [](float *elapsed, CUevent from, CUevent to) {
      *elapsed = marks.at(to) - marks.at(from);
      return CUDA_SUCCESS;
    };
  }
};

TEST_P(WorkerTest, ReplaysGoRoundTwiceTheL2AndFillTheirSlices) {
  ScriptedDriver driver(device->driver());
  runtime::Device scripted = runtime::Device::fromContext(driver, device->context());
  Snapshot snapshot(program.signature, bindings, {{"gain", 3}});
  Stage stage(scripted, snapshot.workload(), data.bytes());
  Binary binary = binaryWith("none");
  Sequence kernel{{std::make_shared<runtime::LoadedKernel>(scripted, binary.plan, binary.image)}};
  stage.reserveWorkspace(kernel);
  Stopwatch stopwatch(scripted, stage);
  stopwatch.time({&kernel}, 0);
  float start = ScriptedDriver::milliseconds;
  for (double seconds : stopwatch.time({&kernel, &kernel}, 0.025))
    EXPECT_NEAR(seconds, 20e-6, 1e-8);
  EXPECT_NEAR(ScriptedDriver::milliseconds - start, 50, 2);
  // A call touches 16 kB.
  EXPECT_EQ(std::set(ScriptedDriver::captured.begin(), ScriptedDriver::captured.end()).size(), 13u);
  EXPECT_EQ(ScriptedDriver::captured.size() % 13, 0u);
  stopwatch.forget(kernel);
}

TEST_P(WorkerTest, AMissingWorkerIsNamed) {
  WorkerSettings missing = settings();
  missing.program += "-gone";
  EXPECT_TRUE(has(errorOf([&] { start(missing); }), "heddle-worker-gone: No such file"));
}

TEST_P(WorkerTest, TheComparisonReadsEveryType) {
  Comparer comparer(*device);
  for (DType type : {DType::f64, DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2,
                     DType::i64, DType::i16, DType::u8}) {
    std::vector<std::pair<double, double>> pairs{{3, 3}, {4, 5}, {4, 7}, {0, 1}, {96, 112}};
    std::vector<std::int64_t> expected{1, 2, 3, 4};
    if (isFloat(type)) {
      pairs.insert(pairs.end(), {{0.125, -0.125}, {1, -1}, {NAN, NAN}, {2, NAN}, {-4, -5}});
      expected = {2, 3, 6, 8};
    }
    runtime::HostTensor a(type, {static_cast<std::int64_t>(pairs.size())}), b = a;
    for (std::int64_t i = 0; i < a.size(); ++i) {
      a.set(i, pairs[i].first);
      b.set(i, pairs[i].second);
    }
    runtime::DeviceBuffer adopted(*device, a.bytes()), checked(*device, b.bytes());
    Finding finding = comparer.compare(adopted.address(), checked.address(), a.size(), type,
                                       {.absolute = 0.25, .relative = 0.25});
    std::ranges::sort(finding.suspects);
    EXPECT_EQ(finding.suspects, expected) << nameOf(type);
    EXPECT_EQ(finding.differing, 4) << nameOf(type);
  }
}

TEST_P(WorkerTest, AnExclusiveCardIsMeasuredInTheCallersContext) {
  static runtime::Driver exclusive;
  static decltype(exclusive.cuDeviceGetAttribute) ask;
  exclusive = device->driver();
  ask = std::exchange(
      exclusive.cuDeviceGetAttribute, [](int *value, CUdevice_attribute which, CUdevice gpu) {
        *value = CU_COMPUTEMODE_EXCLUSIVE_PROCESS;
        return which == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE ? CUDA_SUCCESS : ask(value, which, gpu);
      });
  exclusive.cuDevicePrimaryCtxRetain = [](CUcontext *, CUdevice) {
    return CUDA_ERROR_DEVICE_UNAVAILABLE;
  };
  WorkerSettings chosen = settings();
  chosen.program = "/no/such/worker";
  measurer.emplace(program, bindings, std::map<std::string, double>{{"gain", 3}}, exclusive,
                   chosen);
  EXPECT_EQ(verdictOn("none"), "ok");
  EXPECT_TRUE(has(verdictOn("one-wrong"), "wrong"));
  EXPECT_EQ(verdictOn("rounding"), "ok");
  if (isEmulator())
    return;
  auto right = std::make_shared<Binary>(binaryWith("none"));
  EXPECT_GT(measurer->time({right}, 0.001, Objective::Time).at(0).seconds, 0);
}

TEST_P(WorkerTest, TheDriverAssemblesOnSeveralThreads) {
  if (isEmulator())
    GTEST_SKIP() << "the emulator runs PTX";
  auto assemble = [&](const std::string &flaw) {
    Binary binary = binaryWith(flaw);
    binary.image = device->assemble(binary.image);
    return std::make_shared<Binary>(binary);
  };
  auto right = std::async(std::launch::async, assemble, "none"),
       wrong = std::async(std::launch::async, assemble, "all-wrong");
  Contender first = right.get();
  EXPECT_TRUE(first->image.starts_with("\177ELF"));
  start(settings()).check(first);
  EXPECT_THROW(measurer->check(wrong.get()), Rejection);
}

INSTANTIATE_TEST_SUITE_P(On, WorkerTest, testing::Values("emulator", "gpu"),
                         [](const auto &info) { return info.param; });

TEST(EnergyMeter, PowerComesFromTheMomentsAtWhichTheCounterMoves) {
  std::vector<EnergyReading> readings;
  for (int millisecond = 30; millisecond < 430; ++millisecond)
    readings.push_back({millisecond / 1e3, std::floor(millisecond / 90.0) * 0.09 * 500});
  EXPECT_NEAR(wattsOf(readings).value(), 500, 1e-6);
  EXPECT_FALSE(wattsOf(std::span(readings).first(100)));
  EXPECT_TRUE(has(errorOf([] { EnergyMeter("0", "libheddle-none.so"); }), "needs NVML"));
}

} // namespace
} // namespace heddle::tuner
