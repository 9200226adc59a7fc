// Code and workspaces last as long as the work that uses them, and no longer.

#include "tests/api/Fixture.h"

#include "runtime/driver/MemoryPool.h"
#include "runtime/driver/StreamOrder.h"
#include "tests/runtime/Graph.h"

#include <thread>

namespace heddle::test {
namespace {

using enum DType;

class Lifetime : public OnDevice {
protected:
  std::size_t usedBytes() const {
    std::size_t free = 0, total = 0;
    EXPECT_EQ(driver().cuMemGetInfo(&free, &total), CUDA_SUCCESS);
    return total - free;
  }

  /// A driver tells of a graph's end from a thread of its own, some time later.
  bool becomesTrue(const std::function<bool()> &condition) const {
    for (int attempt = 0; attempt < 5000 && !condition(); ++attempt) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      runtime::GraphResource collects(runtime::Device(driver()), [] {});
    }
    return condition();
  }
};
INSTANTIATE_TEST_SUITE_P(, Lifetime, eachDevice, deviceName);

constexpr std::string_view sevenfoldSource =
    "kernel scale(x: f32[M, N], factor: f32 = 2) -> (y: f32[M, N]) { y[i, j] = 7 * x[i, j] }";

TEST_P(Lifetime, AGraphOutlivesItsKernelsAndPlans) {
  Tensor x = tensor(f32, {9, 20}), other = tensor(f32, {9, 20});
  Tensor doubled = tensor(f32, {9, 20}), tripled = tensor(f32, {9, 20}), y = tensor(f32, {9, 20});
  Stream stream = newStream();
  runtime::Graph graph(driver(), stream, [&] {
    make(scaleSource)({x}, {doubled}, stream);
    make(scaleSource).prepare({x}).launch({x, 3}, {tripled}, stream);
    make(centreSource)({x}, {y}, stream);
  });
  Kernel sevenfold = make(sevenfoldSource);
  sevenfold({x}, {other});
  graph.replay();
  EXPECT_EQ(doubled.read(), scaled(x.initial(), 2));
  EXPECT_EQ(tripled.read(), scaled(x.initial(), 3));
  EXPECT_EQ(y.read(), centred(x));
}

TEST_P(Lifetime, EachGraphOfAKernelKeepsItsCode) {
  Tensor x = tensor(f32, {9, 20}), y = tensor(f32, {9, 20});
  Stream stream = newStream();
  std::optional<Kernel> scale = make(scaleSource);
  std::optional<runtime::Graph> first(std::in_place, driver(), stream,
                                      [&] { (*scale)({x}, {y}, stream); });
  runtime::Graph second(driver(), stream, [&] { (*scale)({x, 3}, {y}, stream); });
  first.reset();
  scale.reset();
  Kernel sevenfold = make(sevenfoldSource);
  sevenfold({x}, {y}, stream);
  second.replay();
  EXPECT_EQ(y.read(), scaled(x.initial(), 3));
}

TEST_P(Lifetime, AKernelMayEndWhileAnotherIsCaptured) {
  Tensor x = tensor(f32, {9, 20}), y = tensor(f32, {9, 20});
  Stream stream = newStream();
  std::optional<Kernel> centre = make(centreSource, {.persist = "x"});
  (*centre)({x}, {y}, stream);
  Kernel scale = make(scaleSource);
  runtime::Graph graph(driver(), stream, [&] {
    scale({x}, {y}, stream);
    centre.reset();
  });
  graph.replay();
  EXPECT_EQ(y.read(), scaled(x.initial(), 2));
}

TEST_P(Lifetime, WhatGraphsHoldIsFreedOnceAfterTheLastOfThem) {
  runtime::Device device(driver());
  Stream stream = newStream();
  Buffer byte(1, GetParam());
  auto frees = std::make_shared<int>(0);
  std::optional<runtime::GraphResource> resource(std::in_place, device, [frees] { ++*frees; });
  auto use = [&] {
    resource->useOn(stream);
    driver().cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(byte.data()), 0, 1, stream);
  };
  std::optional<runtime::Graph> first(std::in_place, driver(), stream, use);
  std::optional<runtime::Graph> second(std::in_place, driver(), stream, use);
  first.reset();
  resource.reset();
  second->replay();
  EXPECT_EQ(*frees, 0);
  second.reset();
  EXPECT_TRUE(becomesTrue([&] { return *frees == 1; })) << *frees;

  resource.emplace(device, [frees] { ++*frees; });
  use();
  resource.reset();
  EXPECT_EQ(*frees, 2);
}

TEST_P(Lifetime, ACallerMayAllocateTheWorkspaceItself) {
  Kernel centre = make(centreSource);
  Tensor x = tensor(f32, {9, 20}), y = tensor(f32, {9, 20});
  std::size_t needed = centre.tryCall({x}, {y});
  ASSERT_EQ(needed, centre.prepare({x}).workspaceBytes());
  Buffer scratch(needed, GetParam());
  EXPECT_EQ(centre.tryCall({x}, {y}, nullptr, {scratch.data(), needed - 1}), needed);
  EXPECT_EQ(y.read(), y.initial());
  EXPECT_EQ(centre.tryCall({x}, {y}, nullptr, {scratch.data(), needed}), 0U);
  EXPECT_EQ(y.read(), centred(x));
  EXPECT_EQ(make(scaleSource).tryCall({x}, {y}), 0U);
  EXPECT_EQ(y.read(), scaled(x.initial(), 2));
}

TEST_P(Lifetime, KernelsShareOnePool) {
  runtime::Device device(driver());
  if (!device.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED))
    GTEST_SKIP() << "this GPU has no memory pools";
  runtime::MemoryPool first(device), second(device);
  EXPECT_NE(first.handleFor(1), nullptr);
  EXPECT_EQ(first.handleFor(1), second.handleFor(2));
}

TEST_P(Lifetime, AWorkspaceIsKeptUntilItsKernelEnds) {
  if (GetParam() == Device::emulator)
    GTEST_SKIP() << "the emulator's pools keep nothing";
  constexpr std::int64_t side = 8192;
  constexpr std::size_t bytes = side * side * sizeof(float);
  Buffer square(bytes);
  TensorView x(square.data(), f32, {side, side});
  Tensor small = tensor(f32, {9, 20});
  Kernel centre = make(centreSource);
  centre({small}, {small});
  std::size_t before = usedBytes();
  {
    Kernel transpose = make("kernel t(x: f32[N, N]) -> (y: f32[N, N]) { y[i, j] = x[j, i] }");
    transpose({x}, {x});
    ASSERT_EQ(driver().cuCtxSynchronize(), CUDA_SUCCESS);
    EXPECT_GT(usedBytes(), before + bytes / 2);
    transpose({x}, {x});
  }
  centre({small}, {small});
  ASSERT_EQ(driver().cuCtxSynchronize(), CUDA_SUCCESS);
  EXPECT_LT(usedBytes(), before + bytes / 2);
}

TEST_P(Lifetime, AWorkspaceNeedsNoPools) {
  static const runtime::Driver *real = nullptr;
  static runtime::Driver poolless;
  static int frees = 0;
  frees = 0;
  poolless = *(real = &driver());
  poolless.cuMemPoolCreate = runtime::unsupported;
  poolless.cuMemFreeAsync = runtime::unsupported;
  poolless.cuDeviceGetAttribute = [](int *value, CUdevice_attribute which, CUdevice device) {
    CUresult result = real->cuDeviceGetAttribute(value, which, device);
    if (which == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
      *value = 0;
    return result;
  };
  poolless.cuMemFree = [](CUdeviceptr address) { return ++frees, real->cuMemFree(address); };

  runtime::MemoryPool pool{runtime::Device(poolless)};
  Stream stream = newStream();
  Buffer result(4, GetParam());
  auto fillThroughWorkspace = [&](std::uint8_t value) {
    runtime::StreamBuffer workspace(pool, 4, stream);
    driver().cuMemsetD8Async(workspace.address(), value, 4, stream);
    driver().cuMemcpyDtoDAsync(reinterpret_cast<CUdeviceptr>(result.data()), workspace.address(), 4,
                               stream);
  };
  {
    runtime::Graph graph(driver(), stream, [&] { fillThroughWorkspace(2); });
    fillThroughWorkspace(1);
    EXPECT_EQ(result.read<std::uint32_t>()[0], 0x01010101U);
    EXPECT_EQ(frees, 1);
    graph.replay();
    EXPECT_EQ(result.read<std::uint32_t>()[0], 0x02020202U);
  }
  EXPECT_TRUE(becomesTrue([&] { return frees == 2; })) << frees;
}

TEST_P(Lifetime, NothingWaitsAcrossTheEdgeOfACapture) {
  Tensor x = tensor(f32, {9, 20}), y = tensor(f32, {9, 20});
  Stream stream = newStream(), other = newStream();
  Kernel scale = make(scaleSource);
  runtime::Graph graph(driver(), stream, [&] {
    runtime::orderStreams(driver(), stream, nullptr);
    scale({x}, {y}, stream);
    runtime::orderStreams(driver(), other, stream);
    runtime::awaitStream(driver(), stream);
  });
  graph.replay();
  runtime::orderStreams(driver(), other, stream);
  scale({y}, {y}, other);
  runtime::awaitStream(driver(), other);
  EXPECT_EQ(y.read(), scaled(x.initial(), 4));
}

} // namespace
} // namespace heddle::test
