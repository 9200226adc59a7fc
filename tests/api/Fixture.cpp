#include "tests/api/Fixture.h"

#include "api/jit/Platform.h"

#include <bit>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <random>

namespace heddle::test {
namespace {

/// Elements on either side of a tensor; a multiple of 256 bytes.
constexpr std::int64_t margin = 256;

std::size_t widthOf(DType type) { return type == DType::bf16 ? 2 : 4; }

} // namespace

Tensor::Tensor(Device device, DType type, Dims shape, Dims strides, std::int64_t offset) {
  positions = {margin + offset};
  for (std::size_t d = 0; d < shape.size(); ++d) {
    std::int64_t stride = strides.empty() ? std::accumulate(shape.begin() + d + 1, shape.end(),
                                                            std::int64_t{1}, std::multiplies())
                                          : strides[d];
    std::vector<std::int64_t> outer = std::exchange(positions, {});
    for (std::int64_t position : outer)
      for (std::int64_t i = 0; i < shape[d]; ++i)
        positions.push_back(position + i * stride);
  }

  static std::minstd_rand random; // NOLINT(bugprone-random-generator-seed)
  std::size_t width = widthOf(type);
  std::int64_t last = positions.empty() ? margin : std::ranges::max(positions);
  std::vector<std::uint8_t> bytes((last + margin) * width, 0xff);
  for (std::int64_t position : positions) {
    auto bits = std::bit_cast<std::array<char, 4>>(static_cast<float>(random() % 7) - 3);
    std::memcpy(&bytes[position * width], bits.data() + 4 - width, width);
  }
  buffer.emplace(bytes, device);
  view = {static_cast<char *>(buffer->data()) + (margin + offset) * width, type, shape, strides};
  values = read();
}

std::vector<float> Tensor::read() const {
  std::size_t width = widthOf(view.type);
  std::vector<std::uint8_t> bytes = buffer->read<std::uint8_t>();
  std::vector<float> result;
  for (std::int64_t position : positions) {
    std::array<char, 4> bits{};
    std::memcpy(bits.data() + 4 - width, &bytes[position * width], width);
    result.push_back(std::bit_cast<float>(bits));
  }
  for (std::int64_t position : positions)
    std::memset(&bytes[position * width], 0xff, width);
  EXPECT_TRUE(bytes == std::vector<std::uint8_t>(bytes.size(), 0xff))
      << "a byte outside the view has changed";
  return result;
}

std::vector<float> productOf(const Tensor &a, const Tensor &b) {
  std::size_t rank = a.view.shape.size();
  std::int64_t batches = rank == 3 ? a.view.shape[0] : 1, depth = a.view.shape[rank - 1];
  std::int64_t rows = a.view.shape[rank - 2], columns = b.view.shape[rank - 2];
  std::vector<float> c;
  for (std::int64_t row = 0; row < batches * rows; ++row)
    for (std::int64_t column = 0; column < columns; ++column) {
      const float *left = a.initial().data() + row * depth;
      const float *right = b.initial().data() + (row / rows * columns + column) * depth;
      c.push_back(std::inner_product(left, left + depth, right, 0.0f));
    }
  return c;
}

std::vector<float> scaled(std::vector<float> values, float factor) {
  for (float &value : values)
    value *= factor;
  return values;
}

std::vector<float> centred(const Tensor &x) {
  std::vector<float> y = x.initial();
  float total = 0;
  for (auto row = y.begin(); row != y.end(); row += x.view.shape[1]) {
    float sum = std::accumulate(row, row + x.view.shape[1], 0.0f);
    total += sum * sum;
  }
  for (float &value : y)
    value += total;
  return y;
}

testing::AssertionResult failsWith(const std::function<void()> &work,
                                   std::initializer_list<std::string_view> parts) {
  try {
    work();
  } catch (const Error &error) {
    for (std::string_view part : parts)
      if (std::string_view(error.what()).find(part) == std::string_view::npos)
        return testing::AssertionFailure() << "no \"" << part << "\" in: " << error.what();
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "there was no error";
}

void OnDevice::SetUp() {
  if (GetParam() == Device::gpu && !hasGpu())
    GTEST_SKIP() << "no GPU";
  folder = testing::TempDir() + "heddle-XXXXXX";
  ASSERT_TRUE(mkdtemp(folder.data()));
  CUdevice device = 0;
  CUcontext context = nullptr;
  ASSERT_EQ(driver().cuInit(0), CUDA_SUCCESS);
  ASSERT_EQ(driver().cuDeviceGet(&device, 0), CUDA_SUCCESS);
  ASSERT_EQ(driver().cuDevicePrimaryCtxRetain(&context, device), CUDA_SUCCESS);
  ASSERT_EQ(driver().cuCtxSetCurrent(context), CUDA_SUCCESS);
}

void OnDevice::TearDown() {
  for (Stream stream : streams)
    driver().cuStreamDestroy(stream);
  if (!folder.empty())
    std::filesystem::remove_all(folder);
}

Kernel OnDevice::make(std::string_view source, Options options) const {
  options.device = GetParam();
  if (options.cache.empty())
    options.cache = folder + "/cache.sqlite";
  return Kernel::fromSource(source, options);
}

const runtime::Driver &OnDevice::driver() const { return api::driverOf(GetParam()); }

Stream OnDevice::newStream() {
  EXPECT_EQ(driver().cuStreamCreate(&streams.emplace_back(), CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  return streams.back();
}

} // namespace heddle::test
