#pragma once

#include "runtime/driver/Device.h"
#include "runtime/emulator/Emulator.h"
#include "runtime/plan/Message.h"

#include <gtest/gtest.h>

#include <deque>

namespace heddle::test {

using Words = std::vector<uint32_t>;

struct Shape {
  unsigned threads = 32, blocks = 1, cluster = 1, sharedBytes = 0;
  bool mayStartEarly = false;
};

/// A module with the kernel `test(in, out, map)`. Before `body`, it sets `%in` and `%out` to those
/// global addresses, `%map` to the generic one of the tensor map, `%t` to the thread's number, `%b`
/// to the block's, and `%s` to the address of the dynamic shared memory. Registers `%p<8>`,
/// `%h<8>`, `%r<256>` and `%d<32>` have 1, 16, 32 and 64 bits.
std::string moduleWith(std::string_view body, std::string_view declarations = "",
                       std::string_view directives = "");

/// `{%r4, %r5, %r6}` for `list("%r", 4, 3)`.
std::string list(std::string_view stem, int first, int count);

/// Runs kernels on one device. Every failure is an `Error`.
class Rig {
public:
  explicit Rig(const runtime::Driver &driver) : driver(driver), device(driver), scope(device) {}

  CUdeviceptr upload(const void *bytes, size_t size);
  template <typename Element>
  CUdeviceptr upload(const std::vector<Element> &elements) {
    return upload(elements.data(), elements.size() * sizeof(Element));
  }
  template <typename Element>
  std::vector<Element> download(CUdeviceptr address, size_t count) {
    std::vector<Element> elements(count);
    check(driver.cuMemcpyDtoH(elements.data(), address, count * sizeof(Element)));
    return elements;
  }

  struct Box {
    std::vector<cuuint64_t> sizes, strides;
    std::vector<cuuint32_t> box, steps = {1, 1, 1, 1, 1};
    CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_NONE;
  };
  /// For a tensor of 16-bit elements.
  CUtensorMap tensorMap(CUdeviceptr base, const Box &box);

  CUfunction load(const std::string &ptx);
  void launch(CUfunction kernel, const Shape &shape, std::vector<void *> arguments,
              CUstream stream = nullptr);
  /// Runs a module of `moduleWith`, and returns `count` words from `out`, which starts as zeros.
  Words run(const std::string &ptx, const Shape &shape, const Words &in, size_t count,
            CUtensorMap map = {});

  void check(CUresult result) const { runtime::check(driver, result, "the call"); }

  const runtime::Driver &driver;
  /// Whether `load` also has `ptxas` assemble the text, which shows that it is valid.
  bool assembles = true;

private:
  runtime::Device device;
  runtime::Device::Scope scope;
  std::deque<runtime::DeviceBuffer> buffers;
  std::vector<std::shared_ptr<CUmod_st>> modules;
};

/// A test that runs on the emulator and again on a GPU, which holds the one to the other.
class OnEachDevice : public testing::TestWithParam<std::string> {
protected:
  void SetUp() override;
  /// Calls `test` once on a GPU, and on the emulator once for each way in which copies land.
  void forEachSeed(const std::function<void()> &test);

  /// Runs `body` with each thread's own words of `in` in `%r0` and up, and returns each thread's
  /// `results` registers from `%r64` up. Shared memory starts as `image`.
  Words runOnRegisters(std::string_view body, unsigned threads, Words in, int results,
                       const Words &image = {});

  std::optional<Rig> rig;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HEDDLE_ON_EACH_DEVICE(Suite)                                                               \
  using Suite = OnEachDevice;                                                                      \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("emulator", "gpu"),                            \
                           [](const auto &info) { return info.param; })
// NOLINTEND(bugprone-macro-parentheses)

} // namespace heddle::test
