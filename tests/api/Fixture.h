#pragma once

#include "heddle/heddle.h"
#include "runtime/driver/Driver.h"

#include <gtest/gtest.h>

namespace heddle::test {

/// A `bf16` or `f32` tensor in the middle of a buffer that is otherwise full of NaN.
class Tensor {
public:
  /// Its elements are small whole numbers, which differ from tensor to tensor.
  Tensor(Device device, DType type, Dims shape, Dims strides, std::int64_t offset);

  operator Argument() const { return view; }

  /// What it was made with, in row-major order.
  const std::vector<float> &initial() const { return values; }
  /// What it holds now. Fails the test if a byte outside the view has changed.
  std::vector<float> read() const;

  TensorView view;

private:
  /// Of each element in the buffer.
  std::vector<std::int64_t> positions;
  std::vector<float> values;
  std::optional<Buffer> buffer;
};

/// C[b, m, n] = sum[k](A[b, m, k] * B[b, n, k]) of the initial values, with or without the batch.
std::vector<float> productOf(const Tensor &a, const Tensor &b);

constexpr std::string_view productSource =
    "kernel product(A: bf16[M, K], B: bf16[N, K]) -> (C: f32[M, N]) {"
    "  C[m, n] = sum[k](A[m, k] * B[n, k]) }";
constexpr std::string_view scaleSource =
    "kernel scale(x: f32[M, N], factor: f32 = 2) -> (y: f32[M, N]) { y[i, j] = factor * x[i, j] }";
/// Its temporary is read by every output, so it needs a workspace.
constexpr std::string_view centreSource =
    "kernel centre(x: f32[M, N]) -> (y: f32[M, N]) {"
    "  rows[i] = sum[j](x[i, j])  columns[j] = sum[i](x[i, j] * rows[i])"
    "  y[i, j] = x[i, j] + sum[k](columns[k]) }";

std::vector<float> scaled(std::vector<float> values, float factor);
std::vector<float> centred(const Tensor &x);

/// Passes if `work` throws an `Error` that has each of `parts` in its message.
testing::AssertionResult failsWith(const std::function<void()> &work,
                                   std::initializer_list<std::string_view> parts);

/// Runs once on the emulator and once on the GPU, with a context current and a cache of its own.
class OnDevice : public testing::TestWithParam<Device> {
protected:
  void SetUp() override;
  void TearDown() override;

  Kernel make(std::string_view source, Options options = {}) const;
  Tensor tensor(DType type, Dims shape, Dims strides = {}, std::int64_t offset = 0) const {
    return {GetParam(), type, shape, strides, offset};
  }
  const runtime::Driver &driver() const;
  /// Destroyed with the test.
  Stream newStream();

  std::string folder;

private:
  std::vector<Stream> streams;
};

inline const auto eachDevice = testing::Values(Device::emulator, Device::gpu);
inline std::string deviceName(const testing::TestParamInfo<Device> &each) {
  return each.param == Device::gpu ? "gpu" : "emulator";
}

} // namespace heddle::test
