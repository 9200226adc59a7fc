#include "runtime/driver/Device.h"
#include "runtime/emulator/Emulator.h"
#include "runtime/tensor/HostTensor.h"
#include "tests/runtime/Graph.h"
#include "tests/runtime/launch/DriverShim.h"

#include <gtest/gtest.h>
#include <heddle/heddle.h>

#include <append.h>
#include <layer.h>
#include <steps.h>

#include <thread>

namespace heddle {

namespace {

int unloads = 0;

const runtime::Driver &realDriver() {
  return runtime::hasGpu() ? runtime::nvidiaDriver() : runtime::emulatorDriver();
}

} // namespace

const runtime::Driver &runtime::shimmedDriver() {
  static const Driver counting = [] {
    Driver driver = realDriver();
    driver.cuModuleUnload = [](CUmodule code) {
      return ++unloads, realDriver().cuModuleUnload(code);
    };
    return driver;
  }();
  return counting;
}

namespace {

using runtime::DeviceBuffer;
using runtime::HostTensor;

/// With few columns the JIT would fuse the two products, which a header for any size cannot.
constexpr std::int64_t hidden = 72, columns = 520;

struct Problem {
  Problem(std::int64_t rows, std::int64_t depth, bool isTransposed)
      : rows(rows), depth(depth), strides(isTransposed ? Dims(1, rows) : Dims(depth, 1)) {}

  std::int64_t rows, depth;
  Dims strides;
  HostTensor x = HostTensor::random(DType::f16, {rows, depth}, 1);
  HostTensor u = HostTensor::random(DType::f16, {hidden, depth}, 2);
  HostTensor v = HostTensor::random(DType::f16, {columns, hidden}, 3);
};

using Launch = std::function<void(CUstream)>;

/// `use` is given a launch that also unloads the kernel.
HostTensor runAheadOfTime(
    const Problem &problem, const std::function<void(const Launch &)> &use =
                                [](const Launch &launch) { launch(nullptr); }) {
  runtime::Device device(runtime::shimmedDriver());
  runtime::Device::Scope scope(device);
  HostTensor result(DType::f32, {problem.rows, columns});
  DeviceBuffer x(device, problem.x.bytes()), u(device, problem.u.bytes());
  DeviceBuffer v(device, problem.v.bytes()), y(device, result.bytes());

  layer_arguments call = layer_defaults();
  call.size_M = problem.rows;
  call.size_K = problem.depth;
  call.size_H = hidden;
  call.size_N = columns;
  call.in_X = x.address();
  call.strides_X = problem.strides.begin();
  call.in_U = u.address();
  call.in_V = v.address();
  call.out_Y = y.address();

  layer_kernel kernel;
  std::size_t bytes = 0;
  const char *why = "";
  EXPECT_EQ(layer_load(&kernel), CUDA_SUCCESS);
  EXPECT_EQ(layer_workspace_bytes(&call, &bytes, &why), CUDA_SUCCESS) << why;
  DeviceBuffer workspace(device, bytes);
  use([&](CUstream stream) {
    EXPECT_EQ(layer_launch(&kernel, &call, workspace.address(), bytes, stream, &why), CUDA_SUCCESS)
        << why;
    layer_unload(&kernel);
  });
  y.read(result.bytes());
  return result;
}

HostTensor runJustInTime(const Problem &problem, const std::string &configuration) {
  Device device = hasGpu() ? Device::gpu : Device::emulator;
  std::vector<Buffer> buffers;
  auto upload = [&](const HostTensor &tensor, Dims strides = {}) {
    Buffer &buffer = buffers.emplace_back(tensor.bytes().size(), device);
    buffer.write(tensor.bytes().data(), buffer.size());
    return TensorView(buffer.data(), tensor.type(), tensor.shape(), strides);
  };
  HostTensor result(DType::f32, {problem.rows, columns});
  TensorView y = upload(result);
  Kernel::fromFile("tests/packaging/layer.hd",
                   {.configuration = configuration, .device = device, .cache = ":none:"})(
      {upload(problem.x, problem.strides), upload(problem.u), upload(problem.v)}, {y});
  buffers.front().read(result.bytes().data(), result.bytes().size());
  return result;
}

TEST(AheadOfTime, GivesTheBitsOfTheJit) {
  Problem problem(136, 80, false);
  HostTensor result = runAheadOfTime(problem);
  EXPECT_NE(result.getReal(0), 0);
  EXPECT_TRUE(result == runJustInTime(problem, layer_configuration));
}

TEST(AheadOfTime, EachCardTakesTheCodeThatFitsIt) {
  if (runtime::hasGpu())
    GTEST_SKIP() << "only the emulator can be each card";
  Problem problem(136, 80, false);
  HostTensor expected = runAheadOfTime(problem);
  for (auto [capability, target] : {std::pair(80, 2), {86, 1}, {89, 1}}) {
    runtime::setEmulatorSettings({.computeCapability = capability});
    HostTensor result = runAheadOfTime(problem);
    for (std::int64_t at = 0; at < result.size(); ++at)
      ASSERT_NEAR(result.getReal(at), expected.getReal(at), 0.5);

    runtime::Device device(runtime::shimmedDriver());
    runtime::Device::Scope scope(device);
    layer_kernel layer;
    EXPECT_EQ(layer_load(&layer), CUDA_SUCCESS);
    EXPECT_EQ(layer.target, target);
    layer_unload(&layer);
    steps_kernel onlyForHopper;
    EXPECT_EQ(steps_load(&onlyForHopper), CUDA_ERROR_NO_BINARY_FOR_GPU);
  }
  runtime::setEmulatorSettings({});
}

TEST(AheadOfTime, CodeIsUnloadedAfterTheGraphThatCapturedIt) {
  const runtime::Driver &driver = runtime::shimmedDriver();
  Problem problem(8, 16, false);
  unloads = 0;
  HostTensor expected = runAheadOfTime(problem);
  EXPECT_EQ(unloads, 1);
  HostTensor replayed = runAheadOfTime(problem, [&](const Launch &launch) {
    CUstream stream = nullptr;
    ASSERT_EQ(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
    {
      runtime::Graph graph(driver, stream, [&] { launch(stream); });
      EXPECT_EQ(unloads, 1);
      graph.replay();
    }
    driver.cuStreamDestroy(stream);
    // A driver tells of a graph's end from a thread of its own, some time later.
    layer_kernel none{};
    for (int attempt = 0; attempt < 5000 && unloads == 1; ++attempt) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      layer_unload(&none);
    }
    EXPECT_EQ(unloads, 2);
  });
  EXPECT_TRUE(replayed == expected);
}

TEST(AheadOfTime, RefusesAnOutputThatOverlapsItself) {
  layer_arguments call = layer_defaults();
  call.size_M = call.size_K = call.size_H = call.size_N = 8;
  std::size_t bytes = 0;
  const char *why = "";
  for (auto [strides, isLegal] : {std::pair(Dims(8, 1), true),
                                  {Dims(1, -8), true},
                                  {Dims(7, 1), false},
                                  {Dims(2, -4), false},
                                  {Dims(0, 1), false}}) {
    call.strides_Y = strides.begin();
    EXPECT_EQ(layer_workspace_bytes(&call, &bytes, &why) == CUDA_SUCCESS, isLegal) << strides[0];
  }
  EXPECT_STREQ(why, "'Y' is too large, or has strides that repeat an element");
}

TEST(AheadOfTime, TheLaunchesOfAStepTakeTurns) {
  runtime::Device device(runtime::shimmedDriver());
  runtime::Device::Scope scope(device);
  std::array<std::int32_t, 8> inputs{1, 2, 30, 0, 0, 5, 7, 0};
  std::array<std::int32_t, 2> last{};
  DeviceBuffer x(device, std::as_bytes(std::span(inputs))), y(device, sizeof last);
  steps_arguments call = steps_defaults();
  call.size_T = 4;
  call.size_V = 2;
  call.in_x = x.address();
  call.out_last = y.address();

  steps_kernel kernel;
  std::size_t bytes = 0;
  ASSERT_EQ(steps_load(&kernel), CUDA_SUCCESS);
  ASSERT_EQ(steps_workspace_bytes(&call, &bytes, nullptr), CUDA_SUCCESS);
  DeviceBuffer workspace(device, bytes);
  EXPECT_EQ(steps_launch(&kernel, &call, workspace.address(), bytes, nullptr, nullptr),
            CUDA_SUCCESS);
  y.read(std::as_writable_bytes(std::span(last)));
  steps_unload(&kernel);
  // The states are (1, 2), (33, 4), (66, 42) and (139, 108).
  EXPECT_EQ(last, (std::array{139 + 139, 108 + 139}));
}

TEST(AheadOfTime, UpdatesInPlace) {
  runtime::Device device(runtime::shimmedDriver());
  runtime::Device::Scope scope(device);
  std::array<std::int32_t, 4> values{1, 2, 3, 4};
  DeviceBuffer cache(device, std::as_bytes(std::span(values))), other(device, sizeof values);
  append_arguments call = append_defaults();
  call.size_T = 4;
  call.in_value = 9;
  call.in_place = 2;
  call.in_old = call.out_cache = cache.address();

  append_kernel kernel;
  ASSERT_EQ(append_load(&kernel), CUDA_SUCCESS);
  EXPECT_EQ(append_launch(&kernel, &call, 0, 0, nullptr, nullptr), CUDA_SUCCESS);
  call.out_cache = other.address();
  EXPECT_EQ(append_launch(&kernel, &call, 0, 0, nullptr, nullptr), CUDA_ERROR_INVALID_VALUE);
  cache.read(std::as_writable_bytes(std::span(values)));
  append_unload(&kernel);
  EXPECT_EQ(values, (std::array{1, 2, 9, 4}));
}

TEST(AheadOfTime, ServesAnySizesAndStrides) {
  for (const Problem &problem :
       {Problem(1, 64, false), Problem(33, 7, false), Problem(24, 16, true)}) {
    HostTensor result = runAheadOfTime(problem), expected = runJustInTime(problem, "");
    for (std::int64_t i = 0; i < result.size(); ++i)
      ASSERT_NEAR(result.getReal(i), expected.getReal(i), 0.02) << problem.rows << " rows";
  }
}

} // namespace
} // namespace heddle
