#include "runtime/io/Files.h"
#include "runtime/launch/LoadedKernel.h"
#include "runtime/plan/Manifest.h"
#include "tests/runtime/Allocations.h"
#include "tests/runtime/Refuses.h"
#include "tests/runtime/launch/DriverShim.h"
#include "tests/runtime/launch/RecordingDriver.h"

#include <example.h>

#include <cmath>
#include <cstring>
#include <thread>

extern "C" CUresult launchFromC(const example_kernel *kernel, const example_arguments *arguments,
                                CUdeviceptr workspace, size_t workspaceBytes, const char **why);

namespace heddle::runtime {

const Driver &shimmedDriver() { return recordingDriver(); }

namespace {

using Lines = std::vector<std::string>;

constexpr CUdeviceptr workspace = 1024, weights = 1ULL << 50, result = 1ULL << 51;

/// Written by hand in version 1, which every later release must read.
std::string manifest() { return readFile("tests/stored/version1/manifest.json"); }

struct Case {
  std::int64_t rows = 300, columns = 64;
  Shape strides = {};
  CUdeviceptr x = 4096;
  double scale = 0.5;
  std::int64_t shift = -1;
};

class Launch : public testing::Test {
protected:
  Launch() { recording() = {}; }

  Call bind(const Case &c) const {
    Call call(kernel.layout());
    call.setTensor(0, {c.x, DType::bf16, {c.rows, c.columns}, c.strides});
    call.setTensor(1, {weights, DType::f16, {15, c.columns}});
    call.setScalar(2, c.scale);
    call.setValue("shift", c.shift);
    call.setAddress(5, result);
    call.finish();
    return call;
  }

  Lines launch(const Case &c, const LoadedKernel *other = nullptr) const {
    Call call = bind(c);
    (other ? *other : kernel).launch(call, kernel.choose(call).value(), workspace);
    return std::exchange(recording().launches, {});
  }

  static example_arguments argumentsOf(const Case &c) {
    example_arguments arguments = example_defaults();
    arguments.size_M = c.rows;
    arguments.size_K = c.columns;
    arguments.in_X = c.x;
    arguments.strides_X = c.strides.empty() ? nullptr : c.strides.data();
    arguments.in_W = weights;
    arguments.in_int = c.scale;
    arguments.in_shift = c.shift;
    arguments.out_M = result;
    return arguments;
  }

  Device device{recordingDriver()};
  LoadedKernel kernel{device, plan::readManifest(manifest()), ""};
};

TEST_F(Launch, PassesWhatThePlanSays) {
  EXPECT_EQ(launch({.scale = 1.004}), Lines({"fast_mlf 6x384+200000 cluster=2 overlap=1 "
                                             "{0x1000 64x300/128 box=64x128/1 1,3,2} 1024 1.00781",
                                             "finish_llid 20x128+0 16 288 -1 -inf"}));
  EXPECT_EQ(launch({.strides = {1, 300}}), Lines({"plain_llll 19200x256+0 4096 1 300 0"}));
  EXPECT_EQ(launch({.x = 4098}), Lines({"plain_llll 19200x256+0 4098 64 1 0"}));
  EXPECT_EQ(launch({.rows = 0, .x = 0}), Lines());
  EXPECT_EQ(launch({.columns = 0, .x = 0}), Lines());
}

TEST_F(Launch, RepeatsALaunchAndCountsItsSteps) {
  EXPECT_EQ(launch({.rows = 2, .strides = {128, 2}}),
            Lines({"plain_llll 128x256+0 4096 128 2 0", "plain_llll 128x256+0 4096 128 2 1"}));
}

TEST_F(Launch, CutsPersistentGridsToWhatRunsAtOnce) {
  EXPECT_TRUE(launch({.rows = 100000})[0].starts_with("fast_mlf 14x"));
  LoadedKernel limited(device, kernel.plan(), "", {.smLimit = 3, .allowsOverlap = false});
  Lines lines = launch({.rows = 100000}, &limited);
  EXPECT_TRUE(lines[0].starts_with("fast_mlf 6x384+200000 cluster=2 {")) << lines[0];
  EXPECT_TRUE(lines[1].starts_with("finish_llid 6x")) << lines[1];
}

TEST_F(Launch, AGreenContextHasFewerSms) {
  recording().smsOfContext = 4;
  auto green = reinterpret_cast<CUcontext>(&recording());
  LoadedKernel part(Device::fromContext(recordingDriver(), green), kernel.plan(), "");
  Lines lines = launch({.rows = 100000}, &part);
  EXPECT_TRUE(lines[0].starts_with("fast_mlf 8x")) << lines[0];
  EXPECT_TRUE(lines[1].starts_with("finish_llid 8x")) << lines[1];
}

TEST_F(Launch, KeepsATensorInTheL2AndGivesThatBack) {
  auto windowOf = [&](const Case &c, const LoadedKernel &keeping) {
    std::string line = launch(c, &keeping).back();
    std::size_t start = line.find("persist=") + 8;
    return line.substr(start, line.find(' ', start) - start);
  };
  {
    LoadedKernel first(device, kernel.plan(), "", {.persisting = 0, .persistingBytes = 19200});
    EXPECT_EQ(recording().persistingBytes, 19200U);
    EXPECT_EQ(windowOf({.rows = 100}, first), "0x1000+12800*1");
    EXPECT_EQ(windowOf({.rows = 300}, first), "0x1000+38400*0.5");
    EXPECT_EQ(windowOf({.rows = 3000}, first), "0x1000+60000*0.32");
    EXPECT_EQ(windowOf({.rows = 3, .strides = {-64, 1}}, first), "0xf00+384*1");
    {
      LoadedKernel second(device, kernel.plan(), "", {.persisting = 1, .persistingBytes = 19200});
      EXPECT_EQ(recording().persistingBytes, 30000U);
    }
    EXPECT_EQ(recording().persistingBytes, 19200U);
    EXPECT_EQ(recording().l2Resets, 0);
  }
  EXPECT_EQ(recording().persistingBytes, 1000U);
  EXPECT_EQ(recording().l2Resets, 1);
}

TEST_F(Launch, ChoosesByGuardsAndPreferences) {
  EXPECT_EQ(kernel.choose(bind({}))->workspaceBytes, 1200);
  EXPECT_TRUE(kernel.choose(bind({}))->isPreferred);
  EXPECT_FALSE(kernel.choose(bind({.rows = 5000}))->isPreferred);
  for (std::int64_t stride : {0, 1, 7})
    EXPECT_EQ(kernel.choose(bind({.rows = 1, .strides = {stride, 1}}))->variant, 0U);
  EXPECT_REFUSED(kernel.run(bind({.strides = {1LL << 40, 1LL << 40}})),
                 "X.stride0 is 1099511627776");
  EXPECT_REFUSED(launch({.x = 0}), "'X' is missing or a null pointer");
  EXPECT_REFUSED(launch({.rows = 1 << 20, .columns = 4097}), "fewer than 2^31 blocks");
  EXPECT_REFUSED(kernel.launch(bind({}), {0, true, 1200}, 8), "workspace of 1200 bytes");
}

TEST_F(Launch, AWarmCallNeitherEncodesNorAllocates) {
  Case repeated, moved{.x = 8192};
  recording().isQuiet = true;
  std::size_t before = allocationCount();
  ASSERT_GT(before, 0U) << "allocations are not being counted";
  for (const Case *c : {&repeated, &repeated, &repeated, &moved}) {
    Call call = bind(*c);
    kernel.launch(call, *kernel.choose(call), workspace);
  }
  EXPECT_EQ(allocationCount(), before);
  EXPECT_EQ(recording().encodedMaps, 2);
  EXPECT_EQ(recording().quietLaunches, 8);
}

TEST_F(Launch, ThreadsDoNotSeeEachOthersArguments) {
  std::vector<Lines> expected(70);
  for (int i = 0; i < 70; ++i)
    expected[i] = launch({.rows = i + 1});
  std::vector<std::jthread> threads(4);
  for (std::jthread &thread : threads)
    thread = std::jthread([&] {
      for (int i = 0; i < 2000; ++i)
        ASSERT_EQ(launch({.rows = i % 70 + 1}), expected[i % 70]);
    });
}

TEST_F(Launch, TheHeaderMakesTheSameCalls) {
  example_kernel loaded;
  ASSERT_EQ(example_load(&loaded), CUDA_SUCCESS);
  EXPECT_STREQ(reinterpret_cast<const char *>(example_ptx0), "8 bytes.");
  const Case cases[] = {
      {},
      {.rows = 100000, .scale = 1.00390625 + 1e-12, .shift = 5},
      {.rows = 1, .strides = {7, 1}, .scale = -1e-40, .shift = -7},
      {.strides = {72, 1}, .scale = 1e39, .shift = 64},
      {.strides = {-64, 1}, .x = 1 << 20, .scale = NAN, .shift = -128},
      {.strides = {1, 300}},
      {.rows = 3, .strides = {128, 2}},
      {.x = 4098},
      {.rows = 0, .x = 0},
      {.columns = 0, .strides = {3, 3}},
  };
  for (const Case &c : cases) {
    Lines expected = launch(c);
    example_arguments arguments = argumentsOf(c);
    std::size_t bytes = 1;
    const char *why = "";
    ASSERT_EQ(example_workspace_bytes(&arguments, &bytes, &why), CUDA_SUCCESS) << why;
    EXPECT_EQ(static_cast<std::int64_t>(bytes), kernel.choose(bind(c))->workspaceBytes);
    ASSERT_EQ(launchFromC(&loaded, &arguments, workspace, bytes, &why), CUDA_SUCCESS) << why;
    EXPECT_EQ(std::exchange(recording().launches, {}), expected);
  }
  example_unload(&loaded);
}

TEST_F(Launch, TheHeaderRefusesBeforeItLaunches) {
  example_kernel loaded;
  ASSERT_EQ(example_load(&loaded), CUDA_SUCCESS);
  const std::pair<Case, std::string> cases[] = {
      {{.rows = -1}, "the size M is negative"},
      {{.rows = 1LL << 31}, "the dimension M of 'X' must be at least 0 and below 2^31"},
      {{.shift = 128}, "'shift' does not fit i8"},
      {{.shift = 65}, kernel.plan().signature.requirements[0].message},
      {{.x = 4097}, "the address of 'X' is no multiple of its elements' size"},
      {{.x = 0}, "'X' is a null pointer"},
      {{.x = result - 16}, "the output 'M' overlaps 'X'"},
      {{.rows = 301}, "the workspace is smaller than example_workspace_bytes gives"},
      {{.rows = 1 << 20, .columns = 4097}, "the grid would have 2^31 blocks or more"},
  };
  const char *why = "";
  for (const auto &[c, message] : cases) {
    example_arguments arguments = argumentsOf(c);
    EXPECT_EQ(launchFromC(&loaded, &arguments, workspace, 1200, &why), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(why, message);
  }
  example_arguments arguments = argumentsOf({});
  arguments.size_N = 16;
  EXPECT_NE(example_launch(&loaded, &arguments, workspace, 1200, nullptr, &why), CUDA_SUCCESS);
  EXPECT_STREQ(why, "N was compiled in as 15");
  EXPECT_EQ(recording().launches, Lines());
  example_unload(&loaded);
}

TEST_F(Launch, AManifestComesBackAsItWas) {
  std::string written = plan::writeManifest(kernel.plan());
  EXPECT_EQ(plan::writeManifest(plan::readManifest(written)), written);
  LoadedKernel again(device, plan::readManifest(written), "");
  EXPECT_EQ(launch({}, &again), launch({}));

  const std::array<const char *, 3> damages[] = {
      {"\"version\": 1", "\"version\": 3", "newer Heddle"},
      {"\"bf16\"", "\"bf17\"", "no type"},
      {"[64, 128]", "[64]", "do not add up"},
      {"384", "4294967680", "no integer in range"},
      {"\"4 * M\"", "\"4 *\"", "expected a name"},
      {"\"4 * M\"", "\"4 * Q\"", "'Q', which no call provides"},
      {"\"guards\"", "\"gourds\"", "'guards' not found"},
      {"\"scalar\": \"int\"", "\"scalar\": \"X\"", "unknown scalar"},
      {"{}", "{", "damaged"},
  };
  for (auto [from, to, words] : damages) {
    std::string text = manifest();
    text.replace(text.find(from), std::strlen(from), to);
    EXPECT_REFUSED(LoadedKernel(device, plan::readManifest(text), ""), words);
  }
}

TEST(Device, SaysWhatWasFoundAndWhatIsNeeded) {
  EXPECT_REFUSED(loadDriver("tests/runtime/launch/no-such-library.so"), "no NVIDIA driver");
  EXPECT_REFUSED(loadDriver(OLD_DRIVER), "supports CUDA 11.8, and 12.0 or later is needed");
  EXPECT_REFUSED(Device(recordingDriver(), 1), "no GPU number 1");
  EXPECT_REFUSED(Device(recordingDriver()).checkReachable(4096, "X"), "'X' is not in the GPU");
  Driver twoGpus = recordingDriver();
  twoGpus.cuPointerGetAttributes = [](unsigned count, CUpointer_attribute *which, void **answers,
                                      CUdeviceptr) {
    for (unsigned i = 0; i < count; ++i)
      *static_cast<int *>(answers[i]) = which[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE
                                            ? int{CU_MEMORYTYPE_DEVICE}
                                            : int{which[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    return CUDA_SUCCESS;
  };
  EXPECT_REFUSED(Device(twoGpus).checkReachable(4096, "X"), "'X' is on GPU 1, but");
  EXPECT_TRUE(Device(recordingDriver()).takesCubin("sm_90a"));
  EXPECT_FALSE(Device(recordingDriver()).takesCubin("sm_80"));
  recording().major = 7;
  EXPECT_REFUSED(Device{recordingDriver()}, "is sm_70, and sm_80 or later is needed");
  recording() = {};
}

} // namespace
} // namespace heddle::runtime
