// The ways in which a launch has gone wrong in other kernel compilers.

#include "tests/api/Fixture.h"

#include <latch>
#include <malloc.h>
#include <numeric>
#include <thread>

namespace heddle::test {
namespace {

using enum DType;

using Launching = OnDevice;
INSTANTIATE_TEST_SUITE_P(, Launching, eachDevice, deviceName);

constexpr std::string_view batchedSource =
    "kernel batched(A: bf16[L, M, K], B: bf16[L, N, K]) -> (C: f32[L, M, N]) {"
    "  C[l, m, n] = sum[k](A[l, m, k] * B[l, n, k]) }";

void expectProduct(const Kernel &kernel, const Tensor &a, const Tensor &b, const Tensor &c) {
  kernel({a, b}, {c});
  EXPECT_TRUE(c.read() == productOf(a, b));
}

TEST_P(Launching, AlignmentIsCheckedAtEachCall) {
  Kernel product = make(productSource);
  Tensor b = tensor(bf16, {72, 512});
  expectProduct(product, tensor(bf16, {64, 512}), b, tensor(f32, {64, 72}));
  expectProduct(product, tensor(bf16, {64, 511}), tensor(bf16, {72, 511}), tensor(f32, {64, 72}));
  expectProduct(product, tensor(bf16, {64, 512}, {511, 1}), b, tensor(f32, {64, 72}));
  expectProduct(product, tensor(bf16, {64, 512}, {}, 1), b, tensor(f32, {64, 72}));
  expectProduct(product, tensor(bf16, {64, 512}), b, tensor(f32, {64, 72}, {}, 1));
}

TEST_P(Launching, NoByteOutsideTheOutputChanges) {
  expectProduct(make(productSource), tensor(bf16, {32, 64}), tensor(bf16, {466, 64}),
                tensor(f32, {32, 466}, {512, 1}));
  Tensor x = tensor(f32, {32, 466}), y = tensor(f32, {32, 466}, {512, 1});
  make(scaleSource)({x}, {y});
  EXPECT_EQ(y.read(), scaled(x.initial(), 2));
}

TEST_P(Launching, PaddingDoesNotLeak) {
  expectProduct(make(batchedSource), tensor(bf16, {3, 7, 12}, {104, 1, 8}),
                tensor(bf16, {3, 5, 12}, {104, 1, 8}), tensor(f32, {3, 7, 5}));
}

TEST_P(Launching, ColumnMajorOperand) {
  expectProduct(make(productSource), tensor(bf16, {81, 64}, {1, 128}), tensor(bf16, {40, 64}),
                tensor(f32, {81, 40}));
}

TEST_P(Launching, SmallStagedTiles) {
  for (int stages = 1; stages <= 5; ++stages) {
    SCOPED_TRACE(stages);
    Options options{.configuration = "stages=" + std::to_string(stages), .requireFast = true};
    expectProduct(make(productSource, options), tensor(bf16, {1, 8}), tensor(bf16, {3, 8}),
                  tensor(f32, {1, 3}));
  }
}

TEST_P(Launching, BroadcastAndIdleStrides) {
  Kernel batched = make(batchedSource);
  expectProduct(batched, tensor(bf16, {3, 16, 32}), tensor(bf16, {3, 24, 32}, {0, 32, 1}),
                tensor(f32, {3, 16, 24}));
  for (int stride : {0, 1, 7})
    expectProduct(batched, tensor(bf16, {1, 16, 32}, {stride, 32, 1}), tensor(bf16, {1, 24, 32}),
                  tensor(f32, {1, 16, 24}, {stride, 24, 1}));
  EXPECT_EQ(batched.statistics().compiles, 2);
}

TEST_P(Launching, NegativeStrides) {
  Tensor x = tensor(f32, {5, 33}, {-33, -1}, 5 * 33), y = tensor(f32, {5, 33}, {-40, 1}, 200);
  make(scaleSource)({x}, {y});
  EXPECT_EQ(y.read(), scaled(x.initial(), 2));
}

TEST_P(Launching, EmptyTensorsMayBeNull) {
  Kernel product = make(productSource);
  Tensor c = tensor(f32, {5, 6});
  product({TensorView(nullptr, bf16, {5, 0}), TensorView(nullptr, bf16, {6, 0})}, {c});
  EXPECT_EQ(c.read(), std::vector<float>(30, 0));

  Tensor b = tensor(bf16, {6, 8});
  product({TensorView(nullptr, bf16, {0, 8}), b}, {TensorView(nullptr, f32, {0, 6})});
  EXPECT_EQ(b.read(), b.initial());
}

TEST_P(Launching, IndexWidthFollowsTheLargestOffset) {
  constexpr std::int64_t stride = std::int64_t{1} << 30;
  Kernel copy = make("kernel copy(x: u8[M, N]) -> (y: u8[M, N]) { y[i, j] = x[i, j] }");
  std::vector<std::uint8_t> values(48);
  std::iota(values.begin(), values.end(), 1);
  Buffer small(values, GetParam()), result(48, GetParam()), large(2 * stride + 17, GetParam());
  TensorView dense{small.data(), u8, {3, 16}}, out{result.data(), u8, {3, 16}};
  TensorView spread{large.data(), u8, {3, 16}, {stride, 1}};

  copy({dense}, {out});
  result.write(std::vector<char>(48).data(), 48);
  copy({dense}, {spread});
  copy({spread}, {out});
  EXPECT_EQ(result.read<std::uint8_t>(), values);
  std::array<std::uint8_t, 16> lastRow{};
  driver().cuMemcpyDtoH(lastRow.data(), reinterpret_cast<CUdeviceptr>(large.data()) + 2 * stride,
                        16);
  EXPECT_EQ(lastRow[15], 48);
}

TEST_P(Launching, MoreThanTwoBillionElements) {
  if (GetParam() == Device::emulator)
    GTEST_SKIP() << "too slow to emulate";
  // 2^31 + 17 = 5 * 429496733
  Buffer data((std::size_t{1} << 31) + 17);
  make("kernel fill() -> (y: u8[M, N]) { y[i, j] = u8((i + j) & 127) }")(
      {}, {TensorView(data.data(), u8, {5, 429496733})});
  std::vector<std::uint8_t> y = data.read<std::uint8_t>();
  for (std::size_t at : {std::size_t{0}, y.size() / 2, y.size() - 18, y.size() - 17, y.size() - 1})
    EXPECT_EQ(y[at], (at / 429496733 + at % 429496733) & 127);
}

TEST_P(Launching, SeveralWavesOfShortLoops) {
  Kernel product = make(productSource, {.requireFast = true});
  int rows = GetParam() == Device::gpu ? 70000 : 2200;
  for (int depth : {8, 72})
    expectProduct(product, tensor(bf16, {rows, depth}), tensor(bf16, {24, depth}),
                  tensor(f32, {rows, 24}));
}

TEST_P(Launching, WrongArgumentsAreNamed) {
  Kernel product = make(productSource);
  Tensor a = tensor(bf16, {8, 8}), c = tensor(f32, {8, 8});
  std::vector<std::uint16_t> host(64);
  TensorView marked(host.data(), bf16, {8, 8});
  marked.isHost = true;
  auto callWith = [&](TensorView b) { return [&, b] { product({a, b}, {c}); }; };

  EXPECT_TRUE(failsWith(callWith({host.data(), bf16, {8, 8}}), {"'B'", "host"}));
  EXPECT_TRUE(failsWith(callWith({nullptr, bf16, {8, 8}}), {"'B'", "null"}));
  EXPECT_TRUE(failsWith(callWith({a.view.data, f16, {8, 8}}), {"'B'", "bf16"}));
  EXPECT_TRUE(failsWith(callWith({a.view.data, bf16, {64}}), {"'B'"}));
  EXPECT_TRUE(failsWith(callWith({a.view.data, bf16, {8, 7}}), {"'B'", "7", "8"}));
  if (GetParam() == Device::gpu) {
    EXPECT_TRUE(failsWith(callWith(marked), {"'B'", "host"}));
  }
  EXPECT_EQ(product.statistics().compiles, 0);
}

TEST_P(Launching, TensorOnAnotherDeviceIsNamed) {
  Tensor a = tensor(bf16, {8, 8}), c = tensor(f32, {8, 8});
  int count = 0;
  driver().cuDeviceGetCount(&count);
  if (count < 2)
    GTEST_SKIP() << "there is one device";
  CUcontext second = nullptr;
  ASSERT_EQ(driver().cuDevicePrimaryCtxRetain(&second, 1), CUDA_SUCCESS);
  driver().cuCtxPushCurrent(second);
  Tensor b = tensor(bf16, {8, 8});
  driver().cuCtxPopCurrent(&second);
  EXPECT_TRUE(failsWith([&] { make(productSource)({a, b}, {c}); }, {"'B'"}));
}

TEST_P(Launching, FirstCallUnderCapture) {
  Kernel centre = make(centreSource);
  Tensor x = tensor(f32, {9, 20}), y = tensor(f32, {9, 20});
  Stream stream = newStream();
  ASSERT_EQ(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  centre({x}, {y}, stream);
  EXPECT_TRUE(failsWith([&] { centre.tune({x}, {y}, {.stream = stream}); }, {"capture"}));
  CUgraph graph = nullptr;
  ASSERT_EQ(driver().cuStreamEndCapture(stream, &graph), CUDA_SUCCESS);
  EXPECT_EQ(y.read(), y.initial());

  CUgraphExec replay = nullptr;
  ASSERT_EQ(driver().cuGraphInstantiateWithFlags(&replay, graph, 0), CUDA_SUCCESS);
  for (int round = 0; round < 2; ++round)
    ASSERT_EQ(driver().cuGraphLaunch(replay, stream), CUDA_SUCCESS);
  EXPECT_EQ(y.read(), centred(x));
  EXPECT_EQ(centre.statistics().compiles, 1);
  driver().cuGraphExecDestroy(replay);
  driver().cuGraphDestroy(graph);
}

TEST_P(Launching, FirstCallFromAThreadWithNoContext) {
  Kernel scale = make(scaleSource);
  Tensor x = tensor(f32, {9, 20}), y = tensor(f32, {9, 20});
  std::thread([&] {
    EXPECT_NO_THROW(scale({x}, {y}));
    CUcontext left = nullptr;
    driver().cuCtxGetCurrent(&left);
    EXPECT_EQ(left, nullptr);
  }).join();
  EXPECT_EQ(y.read(), scaled(x.initial(), 2));
  scale({x}, {y});
  EXPECT_EQ(scale.statistics().variants, 1);
}

TEST_P(Launching, EightThreadsOnTwoStreamsCompileOnce) {
  Kernel centre = make(centreSource);
  std::array streams{newStream(), newStream()};
  std::vector<std::pair<Tensor, Tensor>> calls;
  while (calls.size() < 8)
    calls.emplace_back(tensor(f32, {9, 20}), tensor(f32, {9, 20}));
  std::latch start(8);
  std::vector<std::jthread> threads;
  for (std::size_t each = 0; each < 8; ++each)
    threads.emplace_back([&, each] {
      start.arrive_and_wait();
      for (int round = 0; round < 5; ++round)
        EXPECT_NO_THROW(centre({calls[each].first}, {calls[each].second}, streams[each % 2]));
    });
  threads.clear();
  for (const auto &[x, y] : calls)
    EXPECT_EQ(y.read(), centred(x));
  EXPECT_EQ(centre.statistics().compiles, 1);
  EXPECT_EQ(centre.statistics().variants, 1);
}

TEST_P(Launching, NewSizesSeldomCompile) {
  Kernel product = make(productSource);
  Tensor a = tensor(bf16, {1100, 16}), b = tensor(bf16, {16, 16}), c = tensor(f32, {1100, 16});
  for (int rows = 1000; rows <= 1100; ++rows) {
    TensorView top(a.view.data, bf16, {rows, 16}), result(c.view.data, f32, {rows, 16});
    // Running each size would take the emulator long, and preparing compiles just the same.
    if (GetParam() == Device::gpu || rows % 50 == 0)
      product({top, b}, {result});
    else
      product.prepare({top, b}, {result});
  }
  EXPECT_TRUE(c.read() == productOf(a, b));
  EXPECT_LE(product.statistics().compiles, 3);
}

TEST_P(Launching, TooMuchSharedMemoryIsExplained) {
  // Five stages of (128 + 256) x 64 two-byte elements.
  Kernel product = make(productSource, {.configuration = "tile=128x256x64 stages=5"});
  EXPECT_TRUE(failsWith([&] { product.explain({{"M", 4096}, {"N", 4096}, {"K", 4096}}); },
                        {"shared memory", "232448", "stages"}));
}

std::size_t heapBytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

TEST_P(Launching, MemoryDoesNotGrow) {
  bool isGpu = GetParam() == Device::gpu;
  Tensor x = tensor(f32, {4, 8}), y = tensor(f32, {4, 8});
  Kernel centre = make(centreSource);
  int compiles = 0;
  auto work = [&](int calls, int kernels) {
    for (int call = 0; call < calls; ++call)
      centre({x}, {y});
    EXPECT_EQ(y.read(), centred(x));
    for (int kernel = 0; kernel < kernels; ++kernel) {
      Kernel add = make("kernel add(x: f32[M, N]) -> (y: f32[M, N]) { y[i, j] = x[i, j] + " +
                        std::to_string(++compiles) + " }");
      add({x}, {y});
      EXPECT_EQ(y.read()[0], x.initial()[0] + compiles);
      EXPECT_EQ(add.statistics().compiles, 1);
    }
    std::size_t free = 0, total = 0;
    driver().cuMemGetInfo(&free, &total);
    return std::pair(heapBytes(), total - free);
  };
  auto [hostBefore, deviceBefore] = work(isGpu ? 5000 : 20, 5);
  auto [hostAfter, deviceAfter] = work(isGpu ? 100000 : 200, isGpu ? 200 : 10);
  EXPECT_LE(hostAfter, hostBefore + (isGpu ? 1 << 20 : 16 << 10));
  EXPECT_LE(deviceAfter, deviceBefore + (isGpu ? 2 << 20 : 0));
}

} // namespace
} // namespace heddle::test
