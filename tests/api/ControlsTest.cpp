// The controls of the memory system, and parts of a GPU.

#include "tests/api/Fixture.h"

#include "runtime/driver/Device.h"

namespace heddle::test {
namespace {

using enum DType;
using namespace std::chrono_literals;

constexpr std::string_view lowerSource =
    "kernel lower(x: f32[M, N]) -> (y: f32[M, N]) { y[i, j] = x[i, j] - max[k](x[i, k]) }";

class Controls : public OnDevice {
protected:
  void expectProduct(const Kernel &kernel, std::int64_t size, Stream stream = nullptr) const {
    Tensor a = tensor(bf16, {size, 64}), b = tensor(bf16, {size, 64}),
           c = tensor(f32, {size, size});
    kernel({a, b}, {c}, stream);
    ASSERT_EQ(driver().cuStreamSynchronize(stream), CUDA_SUCCESS);
    EXPECT_TRUE(c.read() == productOf(a, b));
  }
};
INSTANTIATE_TEST_SUITE_P(, Controls, eachDevice, deviceName);

TEST_P(Controls, BadOptionsAreRefused) {
  EXPECT_TRUE(failsWith([&] { make(scaleSource, {.persist = "z"}); }, {"'z'", "no tensor"}));
  EXPECT_TRUE(failsWith([&] { make(scaleSource, {.persist = "factor"}); }, {"'factor'"}));
  EXPECT_TRUE(failsWith([&] { make(scaleSource, {.maxSms = -1}); }, {"SMs", "-1"}));
}

TEST_P(Controls, APersistingTensorMayHaveAnyStrides) {
  Kernel scale = make(scaleSource, {.persist = "x"});
  Tensor y = tensor(f32, {5, 33});
  for (const Tensor &x : {tensor(f32, {5, 33}), tensor(f32, {5, 33}, {-33, -1}, 5 * 33),
                          tensor(f32, {5, 33}, {0, 1}, 1)}) {
    scale({x}, {y});
    EXPECT_EQ(y.read(), scaled(x.initial(), 2));
  }
}

TEST_P(Controls, CompressibleMemoryServesAsAnyOther) {
  std::vector<float> values(1000, 1.5f);
  Buffer x = Buffer::compressible(4000, GetParam()), y = Buffer::compressible(4000, GetParam());
  EXPECT_EQ(x.isCompressible(), runtime::Device(driver()).attribute(
                                    CU_DEVICE_ATTRIBUTE_GENERIC_COMPRESSION_SUPPORTED) != 0);
  x.write(values.data(), x.size());
  make(scaleSource)({TensorView{x.data(), f32, {10, 100}}}, {TensorView{y.data(), f32, {10, 100}}});
  EXPECT_EQ(y.read<float>(), scaled(values, 2));
  EXPECT_FALSE(Buffer::compressible(0, GetParam()).isCompressible());
}

TEST_P(Controls, CodeForFewerSmsIsKeptApart) {
  for (auto [maxSms, compiles] : {std::pair(0, 1), {1, 1}, {1, 0}, {1 << 20, 0}}) {
    Kernel product = make(productSource, {.maxSms = maxSms});
    expectProduct(product, 264);
    EXPECT_EQ(product.statistics().compiles, compiles) << maxSms;
  }
}

TEST_P(Controls, APartIsOfferedNoClusterOf16) {
  for (const std::string &line :
       make(lowerSource, {.maxSms = 128}).configurations({{"M", 64}, {"N", 1 << 19}}))
    EXPECT_EQ(line.find("cluster=1x16"), std::string::npos) << line;
}

using ControlsOfGpu = Controls;
INSTANTIATE_TEST_SUITE_P(, ControlsOfGpu, testing::Values(Device::gpu), deviceName);

TEST_P(ControlsOfGpu, TheL2IsGivenBack) {
  if (!runtime::Device(driver()).attribute(CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE))
    GTEST_SKIP() << "this GPU sets no L2 aside";
  auto setAside = [&] {
    std::size_t bytes = 0;
    EXPECT_EQ(driver().cuCtxGetLimit(&bytes, CU_LIMIT_PERSISTING_L2_CACHE_SIZE), CUDA_SUCCESS);
    return bytes;
  };
  std::size_t before = setAside();
  Buffer x(before + (1 << 20)), y(x.size());
  Dims shape{static_cast<std::int64_t>(x.size() / 1024), 256};
  {
    Kernel scale = make(scaleSource, {.persist = "x"});
    scale({TensorView{x.data(), f32, shape}}, {TensorView{y.data(), f32, shape}});
    EXPECT_GE(setAside(), x.size());
  }
  EXPECT_EQ(setAside(), before);
}

TEST_P(ControlsOfGpu, AGreenContextRunsAndTunesByItself) {
  runtime::Device whole(driver());
  std::optional<runtime::Device> part = whole.partWith(16);
  if (!part)
    GTEST_SKIP() << "no green contexts";
  EXPECT_EQ(part->facts().smCount, 16);

  Kernel product = make(productSource);
  expectProduct(product, 1024);
  CUstream stream = nullptr;
  {
    runtime::Device::Scope scope(*part);
    ASSERT_EQ(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  }
  expectProduct(product, 1024, stream);
  EXPECT_EQ(product.statistics().compiles, 2) << "the whole GPU's code was taken";

  Buffer operand(std::vector<std::uint16_t>(2048 * 2048, 0x3f80));
  TensorView a{operand.data(), bf16, {2048, 2048}};
  TuneResult inPart = product.tune({a, a}, {}, {.budget = 1s, .stream = stream});
  TuneResult inWhole = product.tune({a, a}, {}, {.budget = 1s});
  EXPECT_GT(inWhole.measured, 0) << "the part's result was taken";
  EXPECT_EQ(inPart.failed, 0);
  driver().cuStreamDestroy(stream);
}

TEST_P(ControlsOfGpu, ClustersFitInAGreenContext) {
  Tensor x = tensor(f32, {10, 1 << 17}), y = tensor(f32, {10, 1 << 17});
  std::vector<float> lowered = x.initial();
  for (float &value : lowered)
    value -= 3;
  for (int sms : {72, 16, 8}) {
    std::optional<runtime::Device> part = runtime::Device(driver()).partWith(sms);
    if (!part)
      GTEST_SKIP() << "no green context of " << sms << " SMs";
    runtime::Device::Scope scope(*part);
    // The largest that is offered.
    Kernel lower = make(lowerSource, {.configuration = "cluster=1x8"});
    EXPECT_NO_THROW(lower({x}, {y})) << sms;
    part->synchronize();
  }
  EXPECT_TRUE(y.read() == lowered);
}

} // namespace
} // namespace heddle::test
