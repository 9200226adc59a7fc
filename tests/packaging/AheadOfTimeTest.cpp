#include "runtime/driver/Device.h"
#include "runtime/emulator/Emulator.h"
#include "runtime/tensor/HostTensor.h"
#include "tests/runtime/launch/DriverShim.h"

#include <gtest/gtest.h>
#include <heddle/heddle.h>

#include <layer.h>

namespace heddle {

const runtime::Driver &runtime::shimmedDriver() {
  return runtime::hasGpu() ? nvidiaDriver() : emulatorDriver();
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

HostTensor runAheadOfTime(const Problem &problem) {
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
  EXPECT_EQ(layer_launch(&kernel, &call, workspace.address(), bytes, nullptr, &why), CUDA_SUCCESS)
      << why;
  y.read(result.bytes());
  layer_unload(&kernel);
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
