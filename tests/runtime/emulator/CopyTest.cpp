// Asynchronous copies: which byte goes where.

#include "tests/runtime/emulator/Rig.h"

#include <cstring>
#include <numeric>

namespace heddle::test {
namespace {

HEDDLE_ON_EACH_DEVICE(Copy);

using Halves = std::vector<uint16_t>;

Halves counting(size_t count) {
  Halves values(count);
  std::iota(values.begin(), values.end(), 1);
  return values;
}

Halves halvesOf(const Words &words) {
  Halves halves(2 * words.size());
  std::memcpy(halves.data(), words.data(), 4 * words.size());
  return halves;
}

struct BoxCase {
  Rig::Box box;
  std::vector<int> corner;

  std::string operand() const {
    std::string text;
    for (int coordinate : corner)
      text += concat(text.empty() ? "[%map, {" : ", ", coordinate);
    return text + "}]";
  }
  size_t countAlong(size_t axis) const { return (box.box[axis] - 1) / box.steps[axis] + 1; }
  size_t count() const {
    size_t elements = 1;
    for (size_t axis = 0; axis < corner.size(); ++axis)
      elements *= countAlong(axis);
    return elements;
  }

  /// The element of the tensor that belongs at an element of shared memory, if there is one.
  std::optional<size_t> sourceOf(size_t element) const {
    size_t chunk = element / 8 ^ element / 64 % (size_t{1} << box.swizzle);
    size_t rest = chunk * 8 + element % 8, offset = 0;
    for (size_t axis = 0; axis < corner.size(); rest /= countAlong(axis++)) {
      size_t coordinate = corner[axis] + rest % countAlong(axis) * box.steps[axis];
      if (coordinate >= box.sizes[axis])
        return std::nullopt;
      offset += coordinate * (axis ? box.strides[axis - 1] / 2 : 1);
    }
    return offset;
  }
};

constexpr size_t tensorElements = 4096;

TEST_P(Copy, LoadsBoxesWithSwizzlesStridesAndZeroFill) {
  const BoxCase cases[] = {
      {{{21}, {}, {32}}, {8}},
      {{{70, 20}, {160}, {64, 16}, {1, 1}, CU_TENSOR_MAP_SWIZZLE_128B}, {16, 9}},
      {{{70, 20}, {160}, {32, 16}, {1, 1}, CU_TENSOR_MAP_SWIZZLE_64B}, {-8, -3}},
      {{{70, 20}, {160}, {16, 16}, {1, 1}, CU_TENSOR_MAP_SWIZZLE_32B}, {0, 2}},
      {{{16, 9, 9}, {32, 288}, {16, 7, 6}, {1, 2, 3}}, {0, -1, 4}},
      {{{8, 3, 4, 5}, {320, 16, 64}, {8, 2, 2, 2}}, {0, 2, 1, 3}},
      {{{8, 3, 3, 3, 3}, {16, 48, 144, 432}, {8, 2, 2, 2, 2}}, {0, 1, 2, -1, 0}}};
  for (const BoxCase &test : cases) {
    size_t count = test.count();
    Halves expected(count);
    for (size_t i = 0; i < count; ++i)
      expected[i] = test.sourceOf(i).value_or(-1) + 1;
    std::string ptx = moduleWith(
        concat("mbarrier.init.shared.b64 [%s+4096], 1; fence.proxy.async;\n",
               "createpolicy.fractional.L2::evict_first.b64 %d0, 1.0;\n",
               "mbarrier.arrive.expect_tx.shared.b64 _, [%s+4096], ", 2 * count, ";\n",
               "cp.async.bulk.tensor.", test.corner.size(),
               "d.shared::cluster.global.tile.mbarrier::complete_tx::bytes.L2::cache_hint [%s], ",
               test.operand(), ", [%s+4096], %d0;\n",
               "WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [%s+4096], 0; @!%p0 bra WAIT;\n",
               "cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], ", 2 * count, ";\n",
               "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"));
    CUtensorMap map = rig->tensorMap(rig->upload(counting(tensorElements)), test.box);
    forEachSeed([&] {
      EXPECT_EQ(halvesOf(rig->run(ptx, {.threads = 1, .sharedBytes = 4104}, {}, count / 2, map)),
                expected)
          << test.operand();
    });
  }
}

TEST_P(Copy, StoresAndReducesBoxesClippedToTheTensor) {
  const BoxCase test{{{72, 20}, {160}, {64, 16}, {1, 1}, CU_TENSOR_MAP_SWIZZLE_128B}, {16, 9}};
  Halves box = counting(test.count()), expected(tensorElements);
  for (size_t i = 0; i < box.size(); ++i)
    if (std::optional<size_t> offset = test.sourceOf(i))
      expected[*offset] = box[i];
  Words in(box.size() / 2);
  std::memcpy(in.data(), box.data(), 2 * box.size());
  Words twice = in;
  for (uint32_t &word : twice)
    word *= 2;
  std::string ptx = moduleWith(concat(R"(
    mbarrier.init.shared.b64 [%s+2048], 1;
    fence.proxy.async;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%in], 2048, [%s+2048];
    mbarrier.arrive.expect_tx.shared.b64 _, [%s+2048], 2048;
    WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [%s+2048], 0;
    @!%p0 bra WAIT;
    cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%out], [%s], 2048;
    cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%out], [%s], 2048;
    cp.async.bulk.tensor.2d.global.shared::cta.bulk_group )",
                                      test.operand(), R"(, [%s];
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group.read 0;)"));
  forEachSeed([&] {
    CUdeviceptr tensor = rig->upload(Halves(tensorElements));
    EXPECT_EQ(rig->run(ptx, {.threads = 1, .sharedBytes = 2056}, in, in.size(),
                       rig->tensorMap(tensor, test.box)),
              twice);
    EXPECT_EQ(rig->download<uint16_t>(tensor, tensorElements), expected);
  });
}

TEST_P(Copy, AStoreWritesTheWholeChunkInWhichARowEnds) {
  std::string ptx = moduleWith(R"(
    st.shared.v4.b32 [%s], {-1, -1, -1, -1};
    st.shared.v4.b32 [%s+16], {-1, -1, -1, -1};
    fence.proxy.async;
    cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, 0}], [%s];
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group 0;)");
  CUdeviceptr tensor = rig->upload(Words(8));
  rig->run(ptx, {.threads = 1, .sharedBytes = 32}, {}, 1,
           rig->tensorMap(tensor, {{3, 1}, {32}, {16, 1}}));
  EXPECT_EQ(rig->download<int32_t>(tensor, 8), (std::vector{-1, -1, -1, -1, 0, 0, 0, 0}));
}

TEST_P(Copy, SmallCopiesFillWithZerosAndFinishByGroup) {
  std::string ptx = moduleWith(R"(
    setp.eq.u32 %p0, %t, 0;
    cp.async.cg.shared.global.L2::128B [%s], [%in], 16, 6;
    cp.async.commit_group;
    cp.async.ca.shared.global [%s+16], [%in+8], 8;
    cp.async.ca.shared.global [%s+24], [%in], 4, %p0;
    cp.async.ca.shared.global [%s+28], [%in+1024], 4, 0;
    cp.async.commit_group;
    cp.async.wait_group 1;
    ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%s];
    st.global.v4.u32 [%out], {%r0, %r1, %r2, %r3};
    cp.async.wait_all;
    ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%s+16];
    st.global.v4.u32 [%out+16], {%r0, %r1, %r2, %r3};)");
  forEachSeed([&] {
    EXPECT_EQ(rig->run(ptx, {.threads = 1, .sharedBytes = 32}, {1, 0x70002, 3, 4}, 8),
              (Words{1, 2, 0, 0, 3, 4, 0, 0}));
  });
}

TEST_P(Copy, SmallCopiesSignalAnMbarrier) {
  Words in(64);
  std::iota(in.begin(), in.end(), 1);
  for (std::string_view arrive :
       {"cp.async.mbarrier.arrive.noinc.shared.b64 [%s+256];",
        "cp.async.mbarrier.arrive.shared.b64 [%s+256]; mbarrier.arrive.shared.b64 _, [%s+256];"}) {
    std::string ptx = moduleWith(concat(R"(
      setp.eq.u32 %p0, %t, 0;
      @%p0 mbarrier.init.shared.b64 [%s+256], 64;
      bar.sync 0;
      mad.lo.u32 %r0, %t, 4, %s;
      mad.wide.u32 %d0, %t, 4, %in;
      cp.async.ca.shared.global [%r0], [%d0], 4;)",
                                        arrive, R"(
      WAIT: mbarrier.test_wait.parity.shared.b64 %p0, [%s+256], 0;
      @!%p0 bra WAIT;
      xor.b32 %r0, %r0, 252;
      ld.shared.u32 %r1, [%r0];
      mad.wide.u32 %d0, %t, 4, %out;
      st.global.u32 [%d0], %r1;)"));
    forEachSeed([&] {
      EXPECT_EQ(rig->run(ptx, {.threads = 64, .sharedBytes = 264}, in, 64),
                Words(in.rbegin(), in.rend()));
    });
  }
}

} // namespace
} // namespace heddle::test
