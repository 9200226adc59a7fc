// The C++ interface: arguments, plans, aliasing and the cache.

#include "tests/api/Fixture.h"
#include "tests/runtime/Allocations.h"

#include <dlpack/dlpack.h>

#include <cstdio>
#include <unistd.h>

namespace heddle::test {
namespace {

using enum DType;
using namespace std::chrono_literals;

using Calling = OnDevice;
INSTANTIATE_TEST_SUITE_P(, Calling, eachDevice, deviceName);

constexpr std::string_view rampSource =
    "kernel ramp(start: i32, step: f32 = 1) -> (y: f32[N]) { y[i] = start + step * i }";
constexpr std::string_view transposeSource =
    "kernel transpose(x: f32[N, N]) -> (y: f32[N, N]) { y[i, j] = x[j, i] }";

TEST(Kernel, IsCheckedWhenMade) {
  EXPECT_TRUE(
      failsWith([] { Kernel::fromSource("kernel f(x: f32[N]) -> (y: f32[N]) {\ny[i] = z }"); },
                {"<source>:2:8: error"}));
  EXPECT_TRUE(failsWith([] { Kernel::fromFile("missing.hd"); }, {"missing.hd"}));
  EXPECT_TRUE(failsWith([] { Kernel::fromSource(scaleSource, {.fixed = {{"Q", 1}}}); }, {"Q"}));
  EXPECT_TRUE(failsWith([] { Kernel::fromSource(scaleSource, {.arch = "sm_1"}); }, {"sm_1"}));
}

TEST(Kernel, DescribesItselfWithNoDevice) {
  Kernel scale =
      Kernel::fromSource(std::string(rampSource).append(scaleSource), {.kernel = "scale"});
  EXPECT_EQ(scale.name(), "scale");
  std::vector<Parameter> parameters = scale.parameters();
  ASSERT_EQ(parameters.size(), 3U);
  EXPECT_EQ(parameters[0].shape, (std::vector<std::string>{"M", "N"}));
  EXPECT_TRUE(parameters[1].defaultValue && parameters[2].isOutput);
  EXPECT_EQ(scale.outputShapes({{"M", 3}, {"N", 5}}), (std::vector{Dims(3, 5)}));
  EXPECT_TRUE(failsWith([&] { scale.outputShapes({{"M", 3}}); }, {"'y'", "N"}));
}

TEST_P(Calling, ADerivedGradient) {
  Gradient gradient = make(scaleSource).gradient();
  EXPECT_EQ(gradient.wrt, std::vector<std::string>{"x"});
  EXPECT_TRUE(gradient.saved.empty());
  Tensor x = tensor(f32, {3, 5}), y = tensor(f32, {3, 5}), dy = tensor(f32, {3, 5});
  gradient.forward({x, 3.0}, {y});
  EXPECT_EQ(y.read(), scaled(x.initial(), 3));
  gradient.backward({x, 3.0, dy}, {y});
  EXPECT_EQ(y.read(), scaled(dy.initial(), 3));
}

TEST(Kernel, SaysWhatIsMissingWithoutADriver) {
  if (hasGpu())
    GTEST_SKIP() << "there is a GPU";
  TensorView x(0x1000ULL, f32, {1, 1}), y(0x2000ULL, f32, {1, 1});
  EXPECT_TRUE(failsWith([&] { Kernel::fromSource(scaleSource)({x}, {y}); }, {"driver"}));
}

TEST(TensorView, ComesFromDLPack) {
  std::array<std::int64_t, 2> shape{3, 4}, strides{1, 8};
  char memory[16];
  DLTensor tensor{memory, {kDLCUDA, 0}, 2, {kDLBfloat, 16, 1}, shape.data(), strides.data(), 6};
  TensorView view = TensorView::fromDLPack(&tensor);
  EXPECT_TRUE(view.data == memory + 6 && view.type == bf16 && !view.isHost);
  EXPECT_TRUE(view.shape == Dims(3, 4) && view.strides == Dims(1, 8));
  tensor.dtype.lanes = 4;
  EXPECT_TRUE(failsWith([&] { TensorView::fromDLPack(&tensor); }, {"4 lanes"}));
}

TEST_P(Calling, ArgumentsGoByPositionOrName) {
  Kernel scale = make(scaleSource);
  Tensor x = tensor(f32, {3, 5}), y = tensor(f32, {3, 5});
  auto factorIs = [&](float factor) { return y.read() == scaled(x.initial(), factor); };
  scale({x}, {y});
  EXPECT_TRUE(factorIs(2));
  scale({x, 0.5}, {y});
  EXPECT_TRUE(factorIs(0.5));
  scale({{"factor", 3}, {"x", x}}, {{"y", y}});
  EXPECT_TRUE(factorIs(3));
  scale(std::vector<Argument>{x, {"factor", -1.0f}}, {y});
  EXPECT_TRUE(factorIs(-1));
  EXPECT_EQ(scale.statistics().compiles, 1);

  EXPECT_TRUE(failsWith([&] { scale({}, {y}); }, {"'x' is missing"}));
  EXPECT_TRUE(failsWith([&] { scale({x}, {}); }, {"'y' is missing"}));
  EXPECT_TRUE(failsWith([&] { scale({x}, {y, y}); }, {"too many"}));
  EXPECT_TRUE(failsWith([&] { scale({x, {"x", x}}, {y}); }, {"'x' is given twice"}));
  EXPECT_TRUE(failsWith([&] { scale({1.0}, {y}); }, {"'x' is a tensor"}));
  EXPECT_TRUE(failsWith([&] { scale({x, {"factr", 1}}, {y}); }, {"'factr'", "factor"}));
}

TEST_P(Calling, ScalarsAndFixedSizesAreChecked) {
  Kernel ramp = make(rampSource, {.fixed = {{"N", 3}}});
  Tensor y = tensor(f32, {3});
  ramp({10, 0.5}, {y});
  EXPECT_EQ(y.read(), (std::vector<float>{10, 10.5, 11}));
  EXPECT_TRUE(failsWith([&] { ramp({}, {y}); }, {"start"}));
  EXPECT_TRUE(failsWith([&] { ramp({0.5}, {y}); }, {"start", "0.5"}));
  EXPECT_TRUE(failsWith([&] { ramp({0}, {tensor(f32, {4})}); }, {"3", "4"}));
}

TEST_P(Calling, APlanOutlivesItsKernelAndUsesTheCallersWorkspace) {
  Tensor x = tensor(f32, {9, 20}), other = tensor(f32, {9, 20}), y = tensor(f32, {9, 20});
  Plan plan = make(centreSource).prepare({x});
  EXPECT_EQ(plan.outputShapes(), (std::vector{Dims(9, 20)}));
  ASSERT_GT(plan.workspaceBytes(), 0U);
  Buffer scratch(plan.workspaceBytes(), GetParam());
  Workspace workspace{scratch.data(), scratch.size()};
  plan.launch({other}, {y}, nullptr, workspace);
  EXPECT_EQ(y.read(), centred(other));

  EXPECT_TRUE(failsWith([&] { plan.launch({x}, {y}); }, {"workspace"}));
  EXPECT_TRUE(failsWith([&] { plan.launch({x}, {y}, nullptr, {scratch.data(), 1}); }, {"needs"}));
  Tensor shorter = tensor(f32, {8, 20});
  EXPECT_TRUE(
      failsWith([&] { plan.launch({shorter}, {shorter}, nullptr, workspace); }, {"8", "9"}));
}

TEST_P(Calling, AWarmCallAllocatesNothing) {
  if (GetParam() == Device::emulator)
    GTEST_SKIP() << "the emulator itself allocates";
  Kernel product = make(productSource);
  Tensor a = tensor(bf16, {256, 256}), b = tensor(bf16, {256, 256}), c = tensor(f32, {256, 256});
  Plan plan = product.prepare({a, b});
  Buffer scratch(plan.workspaceBytes());
  product({a, b}, {c});
  std::size_t before = allocationCount();
  product({b, a}, {c});
  plan.launch({a, b}, {c}, nullptr, {scratch.data(), scratch.size()});
  EXPECT_EQ(allocationCount(), before);
}

TEST_P(Calling, AnOutputMayBeAnInput) {
  Tensor x = tensor(f32, {40, 40});
  Kernel scale = make(scaleSource);
  EXPECT_EQ(scale.prepare({x}, {x}).workspaceBytes(), 0U);
  scale({x}, {x});
  EXPECT_EQ(x.read(), scaled(x.initial(), 2));

  std::vector<float> expected;
  Tensor square = tensor(f32, {40, 40}, {}, 1);
  for (int at = 0; at < 1600; ++at)
    expected.push_back(square.initial()[at % 40 * 40 + at / 40]);
  Kernel transpose = make(transposeSource);
  EXPECT_GE(transpose.prepare({square}, {square}).workspaceBytes(), 1600 * sizeof(float));
  transpose({square}, {square});
  EXPECT_EQ(square.read(), expected);

  // Elementwise, but through another view of the buffer.
  scale({TensorView(square.view.data, f32, {40, 40}, {1, 40}), 1}, {square});
  EXPECT_EQ(square.read(), square.initial());

  Tensor both = tensor(f32, {9, 20});
  make(centreSource)({both}, {both});
  EXPECT_EQ(both.read(), centred(both));
}

TEST_P(Calling, OverlapIsRefusedButColumnSlicesAreNot) {
  Kernel scale = make(scaleSource);
  Tensor whole = tensor(f32, {4, 8});
  auto slice = [&](int start, Dims strides) {
    return TensorView(static_cast<float *>(whole.view.data) + start, f32, {4, 4}, strides);
  };
  EXPECT_TRUE(failsWith([&] { scale({slice(0, {})}, {slice(4, {})}); }, {"'y' partly", "'x'"}));
  EXPECT_TRUE(failsWith([&] { scale({slice(0, {8, 1})}, {slice(3, {8, 1})}); }, {"partly"}));
  EXPECT_TRUE(failsWith([&] { scale({slice(16, {})}, {slice(0, {0, 1})}); }, {"overlaps itself"}));
  Kernel two = make("kernel two() -> (a: f32[M, N], b: f32[M, N]) { a[i, j] = 1  b[i, j] = 2 }");
  EXPECT_TRUE(failsWith([&] { two({}, {whole, whole}); }, {"'a' and 'b' overlap"}));
  EXPECT_EQ(whole.read(), whole.initial());

  two({}, {slice(0, {8, 2}), slice(1, {8, 2})});
  scale({slice(0, {8, 1}), 10}, {slice(4, {8, 1})});
  std::vector<float> values = whole.read();
  EXPECT_EQ(std::vector(values.end() - 8, values.end()),
            (std::vector<float>{1, 2, 1, 2, 10, 20, 10, 20}));
}

TEST_P(Calling, ASecondKernelTakesTheCubinAndAWarmCallLeavesTheCacheAlone) {
  Tensor x = tensor(f32, {3, 5}), y = tensor(f32, {3, 5});
  make(scaleSource)({x}, {y});
  Kernel again = make("# A comment changes nothing.\n" + std::string(scaleSource));
  again({x, 5}, {y});
  EXPECT_EQ(again.statistics().compiles, 0);
  EXPECT_EQ(again.statistics().cacheHits, 1);

  std::string cache = folder + "/cache.sqlite";
  ASSERT_EQ(std::remove(cache.c_str()), 0);
  again({x, 7}, {y});
  EXPECT_EQ(y.read(), scaled(x.initial(), 7));
  EXPECT_NE(access(cache.c_str(), F_OK), 0);
}

TEST_P(Calling, OlderArchitecturesRun) {
  Tensor a = tensor(bf16, {70, 64}), b = tensor(bf16, {40, 64}), c = tensor(f32, {70, 40});
  make(productSource, {.arch = "sm_80"})({a, b}, {c});
  EXPECT_TRUE(c.read() == productOf(a, b));
}

TEST_P(Calling, TheDriverAssemblesWithoutPtxas) {
  Tensor a = tensor(bf16, {70, 64}), b = tensor(bf16, {40, 64}), c = tensor(f32, {70, 40});
  const char *chosen = std::getenv("HEDDLE_PTXAS");
  std::string before = chosen ? chosen : "";
  setenv("HEDDLE_PTXAS", "none", 1);
  EXPECT_NO_THROW(make(productSource)({a, b}, {c}));
  setenv("HEDDLE_PTXAS", before.c_str(), 1);
  EXPECT_TRUE(c.read() == productOf(a, b));
}

TEST_P(Calling, TuningLeavesTheDataAloneAndServesLaterCalls) {
  Kernel product = make(productSource);
  Tensor a = tensor(bf16, {256, 256}), b = tensor(bf16, {256, 256}), c = tensor(f32, {256, 256});
  if (GetParam() == Device::emulator) {
    EXPECT_TRUE(failsWith([&] { product.tune({a, b}, {c}); }, {"needs a GPU"}));
    return;
  }
  product.prepare({a, b});
  TuneResult tuned = product.tune({a, b}, {c}, {.budget = 3s});
  EXPECT_GT(tuned.seconds, 0);
  EXPECT_TRUE(c.read() == c.initial() && a.read() == a.initial());
  product({a, b}, {c});
  EXPECT_TRUE(c.read() == productOf(a, b));
  std::string later = make(productSource).explain({{"M", 250}, {"N", 256}, {"K", 256}});
  EXPECT_NE(later.find("\"tuned\""), std::string::npos) << later;
  EXPECT_NE(later.find(tuned.configuration), std::string::npos) << later;
}

} // namespace
} // namespace heddle::test
