// Compiles Y = gelu(X W' + bias) just in time, tunes it if there is a GPU, and checks the result.
//
//     heddle-sample-linear samples/linear.hd

#include <heddle/heddle.h>

#include <bit>
#include <cmath>
#include <cstdio>
#include <random>

namespace {

using namespace std::chrono_literals;
using heddle::DType;

// A bf16 is the upper half of a float.
using Bf16 = std::uint16_t;
Bf16 toBf16(float value) { return std::bit_cast<std::uint32_t>(value) >> 16; }
float toFloat(Bf16 value) { return std::bit_cast<float>(std::uint32_t{value} << 16); }

std::vector<Bf16> randomMatrix(int rows, int columns, std::mt19937 &random) {
  std::normal_distribution<float> normal(0, 0.25f);
  std::vector<Bf16> values(rows * columns);
  for (Bf16 &value : values)
    value = toBf16(normal(random));
  return values;
}

double gelu(double x) { return 0.5 * x * (1 + std::erf(x / std::sqrt(2.0))); }

int run(const std::string &path) {
  bool hasGpu = heddle::hasGpu();
  heddle::Device device = hasGpu ? heddle::Device::gpu : heddle::Device::emulator;
  int m = hasGpu ? 2048 : 96, n = hasGpu ? 2048 : 160, k = hasGpu ? 1024 : 128;

  std::mt19937 random(std::random_device{}());
  std::vector<Bf16> hostX = randomMatrix(m, k, random), hostW = randomMatrix(n, k, random);
  std::vector<float> hostBias(n, 0.5f);

  // Any device pointer will do, such as one from cudaMalloc. A Buffer needs no CUDA toolkit.
  heddle::Buffer xData(hostX, device), wData(hostW, device), biasData(hostBias, device);
  heddle::Buffer yData(sizeof(Bf16) * m * n, device);
  heddle::TensorView x{xData.data(), DType::bf16, {m, k}};
  heddle::TensorView w{wData.data(), DType::bf16, {n, k}};
  heddle::TensorView bias{biasData.data(), DType::f32, {n}};
  heddle::TensorView y{yData.data(), DType::bf16, {m, n}};

  auto linear = heddle::Kernel::fromFile(path, {.device = device});
  if (hasGpu) {
    heddle::TuneResult tuned = linear.tune({x, w, bias}, {y}, {.budget = 3s});
    std::printf("tuned to %.1f us: %s\n", tuned.seconds * 1e6, tuned.configuration.c_str());
  }
  linear({x, w, bias}, {y});

  std::vector<Bf16> hostY = yData.read<Bf16>();
  int checked = 0, wrong = 0;
  for (int position = 0; position < m * n; position += 97, ++checked) {
    int row = position / n, column = position % n;
    double sum = hostBias[column];
    for (int i = 0; i < k; ++i)
      sum += toFloat(hostX[row * k + i]) * toFloat(hostW[column * k + i]);
    wrong += !(std::abs(toFloat(hostY[position]) - gelu(sum)) <= 0.01 * (1 + std::abs(sum)));
  }
  std::printf("%d x %d x %d on the %s: %d of %d checked values are wrong\n", m, n, k,
              hasGpu ? "GPU" : "emulator", wrong, checked);
  return wrong > 0;
}

} // namespace

int main(int argc, char **argv) {
  try {
    return run(argc > 1 ? argv[1] : "samples/linear.hd");
  } catch (const heddle::Error &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
