// The emulator as a CUDA driver: what it refuses, and what it does under capture.

#include "tests/runtime/emulator/Rig.h"

#include <thread>

namespace heddle::test {
namespace {

HEDDLE_ON_EACH_DEVICE(Driver);

const std::string increment = moduleWith("red.global.add.u32 [%out], 1;");

TEST_P(Driver, RefusesLaunchesBeyondItsLimits) {
  CUfunction kernel = rig->load(moduleWith("", "", ".reqntid 64"));
  CUdeviceptr none = 0;
  CUtensorMap map{};
  auto launch = [&](const Shape &shape) { rig->launch(kernel, shape, {&none, &none, &map}); };
  EXPECT_NO_THROW(launch({64, 8, 8, 227 << 10}));
  EXPECT_THROW(launch({32}), Error);
  EXPECT_THROW(launch({64, 0}), Error);
  EXPECT_THROW(launch({64, 3, 2}), Error);
  EXPECT_THROW(launch({64, 16, 16}), Error);
  EXPECT_THROW(launch({64, 1, 1, (227 << 10) + 1}), Error);

  std::array<void *, 3> arguments{&none, &none, &map};
  CUlaunchConfig config{1, 1, 1, 64, 1, 1, (48 << 10) + 1};
  EXPECT_EQ(rig->driver.cuLaunchKernelEx(&config, rig->load(increment), arguments.data(), nullptr),
            CUDA_ERROR_INVALID_VALUE);
  config = {1, 65536, 1, 64, 1, 1};
  EXPECT_EQ(rig->driver.cuLaunchKernelEx(&config, kernel, arguments.data(), nullptr),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_P(Driver, RefusesTensorMapsBeyondItsLimits) {
  CUdeviceptr base = rig->upload(Words(4096));
  EXPECT_NO_THROW(rig->tensorMap(base + 16, {{64, 8}, {128}, {64, 256}}));
  EXPECT_THROW(rig->tensorMap(base + 8, {{64, 8}, {128}, {64, 8}}), Error);
  for (const Rig::Box &box :
       std::vector<Rig::Box>{{{64, 0}, {128}, {64, 8}},
                             {{64, 8}, {136}, {64, 8}},
                             {{64, 8}, {128}, {64, 257}},
                             {{64, 8}, {128}, {4, 8}},
                             {{64, 8}, {128}, {64, 8}, {1, 9}},
                             {{64, 8}, {128}, {64, 8}, {1, 1}, CU_TENSOR_MAP_SWIZZLE_64B}})
    EXPECT_THROW(rig->tensorMap(base, box), Error);
}

TEST_P(Driver, ReplaysWhatItCaptured) {
  const runtime::Driver &driver = rig->driver;
  CUfunction kernel = rig->load(increment);
  CUdeviceptr total = rig->upload(Words(2)), scratch = 0;
  CUtensorMap map{};
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CUmemoryPool pool = nullptr;
  CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  rig->check(driver.cuMemPoolCreate(&pool, &properties));
  rig->check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  rig->check(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  rig->check(driver.cuMemAllocFromPoolAsync(&scratch, 4, pool, stream));
  rig->check(driver.cuMemsetD8Async(scratch, 0, 4, stream));
  rig->launch(kernel, {.threads = 5}, {&total, &scratch, &map}, stream);
  rig->launch(kernel, {.threads = 3}, {&total, &total, &map}, stream);
  rig->check(driver.cuMemcpyDtoDAsync(total + 4, scratch, 4, stream));
  rig->check(driver.cuMemFreeAsync(scratch, stream));
  rig->check(driver.cuStreamEndCapture(stream, &graph));
  EXPECT_EQ(rig->download<uint32_t>(total, 2), (Words{0, 0}));

  rig->check(driver.cuGraphInstantiateWithFlags(&executable, graph, 0));
  rig->check(driver.cuGraphDestroy(graph));
  rig->check(driver.cuMemPoolDestroy(pool));
  for (int i = 0; i < 2; ++i)
    rig->check(driver.cuGraphLaunch(executable, stream));
  rig->check(driver.cuStreamSynchronize(stream));
  EXPECT_EQ(rig->download<uint32_t>(total, 2), (Words{6, 5}));
  rig->check(driver.cuGraphExecDestroy(executable));
  rig->check(driver.cuStreamDestroy(stream));
}

TEST_P(Driver, RefusesToWaitOrAllocateUnderCapture) {
  const runtime::Driver &driver = rig->driver;
  CUstream stream = nullptr;
  CUdeviceptr address = 0;
  CUgraph graph = nullptr;
  rig->check(driver.cuStreamCreate(&stream, CU_STREAM_DEFAULT));
  std::pair<std::function<CUresult()>, CUresult> cases[] = {
      {[&] { return driver.cuStreamSynchronize(stream); }, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED},
      {[&] { return driver.cuCtxSynchronize(); }, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED},
      {[&] { return driver.cuMemAlloc(&address, 4); }, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED},
      {[&, buffer = rig->upload(Words(1))] {
         return driver.cuMemsetD8Async(buffer, 0, 4, nullptr);
       },
       CUDA_ERROR_STREAM_CAPTURE_IMPLICIT}};
  for (const auto &[call, result] : cases) {
    rig->check(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT_EQ(call(), result);
    EXPECT_EQ(driver.cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
  rig->check(driver.cuStreamDestroy(stream));
}

class Emulator : public testing::Test {
protected:
  void SetUp() override { runtime::setEmulatorSettings({}); }
  void TearDown() override { runtime::setEmulatorSettings({}); }

  const runtime::Driver &driver = runtime::emulatorDriver();
};

TEST_F(Emulator, HasEveryFunctionOfTheTable) {
#define EXPECT_PRESENT(name) EXPECT_TRUE(driver.name) << #name;
  HEDDLE_DRIVER_FUNCTIONS(EXPECT_PRESENT)
#undef EXPECT_PRESENT
}

TEST_F(Emulator, ReachesHostMemoryOnlyWhileItIsRegistered) {
  Rig rig(driver);
  CUfunction kernel = rig.load(increment);
  Words host(2);
  auto last = reinterpret_cast<CUdeviceptr>(&host[1]);
  CUtensorMap map{};
  auto launch = [&] { rig.launch(kernel, {}, {&last, &last, &map}); };
  EXPECT_THROW(launch(), Error);
  rig.check(driver.cuMemHostRegister(host.data(), 8, 0));
  rig.check(driver.cuMemHostRegister(host.data(), 4, 0));
  rig.check(driver.cuMemHostUnregister(host.data()));
  launch();
  rig.check(driver.cuMemHostUnregister(host.data()));
  EXPECT_THROW(launch(), Error);
  EXPECT_EQ(host, (Words{0, 32}));
}

TEST_F(Emulator, PoisonsFreshMemoryAndMeasuresNoTime) {
  Rig rig(driver);
  CUdeviceptr address = 0;
  rig.check(driver.cuMemAlloc(&address, 4));
  EXPECT_EQ(address % 256, 0);
  EXPECT_EQ(rig.download<uint32_t>(address, 1), Words{0xffffffff});
  EXPECT_THROW(rig.download<uint32_t>(address, 2), Error);
  rig.check(driver.cuMemFree(address));
  EXPECT_EQ(driver.cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
  float milliseconds = 0;
  EXPECT_EQ(driver.cuEventElapsedTime(&milliseconds, nullptr, nullptr), CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(Emulator, IsTheDeviceThatItsSettingsDescribe) {
  runtime::setEmulatorSettings({.smCount = 7, .computeCapability = 86});
  runtime::DeviceFacts facts = runtime::Device(driver).facts();
  EXPECT_EQ(facts.arch, "sm_86");
  EXPECT_EQ(facts.smCount, 7);
  EXPECT_EQ(facts.sharedBytesPerBlock, 99 << 10);
  EXPECT_THROW(Rig(driver).load(increment), Error);
  EXPECT_THROW(runtime::setEmulatorSettings({.smCount = 0}), Error);
  EXPECT_THROW(runtime::setEmulatorSettings({.computeCapability = 75}), Error);
}

TEST_F(Emulator, AGreenStreamHasAContextOnEveryDriver) {
  runtime::Driver old = driver;
  old.cuStreamGetCtx = runtime::unsupported;
  auto stream = reinterpret_cast<CUstream>(64);
  EXPECT_THROW(runtime::Device::contextOf(old, stream), Error);
  old.cuStreamGetGreenCtx = [](CUstream, CUgreenCtx *green) {
    return *green = reinterpret_cast<CUgreenCtx>(128), CUDA_SUCCESS;
  };
  old.cuCtxFromGreenCtx = [](CUcontext *context, CUgreenCtx green) {
    return *context = reinterpret_cast<CUcontext>(green), CUDA_SUCCESS;
  };
  EXPECT_EQ(runtime::Device::contextOf(old, stream), reinterpret_cast<CUcontext>(128));
}

TEST_F(Emulator, GivesEachThreadItsOwnCurrentContext) {
  Rig rig(driver);
  CUdeviceptr total = rig.upload(Words(1));
  std::array<std::thread, 4> threads;
  for (std::thread &thread : threads)
    thread = std::thread([&] {
      CUdeviceptr address = 0;
      EXPECT_EQ(driver.cuMemAlloc(&address, 4), CUDA_ERROR_INVALID_CONTEXT);
      Rig own(driver);
      own.assembles = false;
      CUtensorMap map{};
      for (int i = 0; i < 50; ++i)
        own.launch(own.load(increment), {}, {&total, &total, &map});
    });
  for (std::thread &thread : threads)
    thread.join();
  EXPECT_EQ(rig.download<uint32_t>(total, 1), Words{4 * 50 * 32});
}

} // namespace
} // namespace heddle::test
