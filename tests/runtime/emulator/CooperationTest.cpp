// What lanes, warps and blocks do together.

#include "tests/runtime/emulator/Rig.h"

namespace heddle::test {
namespace {

HEDDLE_ON_EACH_DEVICE(Cooperation);

Words tabulate(uint32_t count, const std::function<uint32_t(uint32_t)> &valueAt) {
  Words words(count);
  for (uint32_t i = 0; i < count; ++i)
    words[i] = valueAt(i);
  return words;
}

TEST_P(Cooperation, LanesExchangeValues) {
  using Lane = uint32_t;
  std::pair<std::string_view, std::function<uint32_t(Lane)>> cases[] = {
      {"shfl.sync.bfly.b32 %r1, %t, 5, 31, -1", [](Lane l) { return l ^ 5; }},
      {"shfl.sync.up.b32 %r1, %t, 3, 0, -1", [](Lane l) { return l < 3 ? l : l - 3; }},
      {"shfl.sync.down.b32 %r1, %t, 3, 0x181f, -1", [](Lane l) { return l % 8 < 5 ? l + 3 : l; }},
      {"shfl.sync.up.b32 %r2|%p1, %t, 2, 0x1000, -1; selp.u32 %r1, 1, 0, %p1",
       [](Lane l) { return l % 16 >= 2; }},
      {"shfl.sync.idx.b32 %r1, %t, 6, 0x1c1f, -1", [](Lane l) { return l / 4 * 4 + 2; }},
      {"vote.sync.ballot.b32 %r1, !%p0, -1", [](Lane) { return 0xfffffff0; }},
      {"vote.sync.any.pred %p1, %p0, -1; selp.u32 %r1, 1, 0, %p1", [](Lane) { return 1; }},
      {"vote.sync.all.pred %p1, %p0, -1; selp.u32 %r1, 1, 0, %p1", [](Lane) { return 0; }},
      {"mov.b32 %r1, 0; @%p0 redux.sync.add.u32 %r1, %t, 15", [](Lane l) { return l < 4 ? 6 : 0; }},
      {"sub.s32 %r2, %t, 9; redux.sync.min.s32 %r1, %r2, -1", [](Lane) { return -9; }},
      {"shr.u32 %r2, %t, 3; match.any.sync.b32 %r1, %r2, -1",
       [](Lane l) { return 255U << l / 8 * 8; }},
      {"elect.sync _|%p1, -1; vote.sync.ballot.b32 %r2, %p1, -1; popc.b32 %r1, %r2",
       [](Lane) { return 1; }},
      {"mov.u32 %r1, %lanemask_lt", [](Lane l) { return (1U << l) - 1; }},
      // Lanes leave the loop one by one, and must all be back for the shuffle.
      {R"(mov.b32 %r2, 0; mov.b32 %r3, 0; bra TEST;
          DONE: shfl.sync.bfly.b32 %r1, %r2, 31, 31, -1; bra END;
          TEST: setp.ge.u32 %p1, %r3, %t; @%p1 bra DONE;
          add.u32 %r3, %r3, 1; add.u32 %r2, %r2, %r3; bra TEST; END: bar.warp.sync -1)",
       [](Lane l) { return (31 - l) * (32 - l) / 2; }}};
  std::string body = "setp.lt.u32 %p0, %t, 4;\n";
  constexpr int count = std::size(cases);
  for (int i = 0; i < count; ++i)
    body += concat("{ ", cases[i].first, "; mov.b32 %r", 64 + i, ", %r1; }\n");
  Words out = runOnRegisters(body, 32, {}, count);
  for (int i = 0; i < count; ++i)
    EXPECT_EQ(tabulate(32, [&](Lane l) { return out[l * count + i]; }),
              tabulate(32, cases[i].second))
        << cases[i].first;
}

TEST_P(Cooperation, NamedBarriersPassDataAndCountVotes) {
  std::string ptx = moduleWith(R"(
    setp.ge.u32 %p0, %t, 96;
    @%p0 ret;
    and.b32 %r0, %t, 31;
    mad.lo.u32 %r0, %r0, 4, %s;
    setp.lt.u32 %p0, %t, 32;
    setp.ge.u32 %p1, %t, 64;
    mov.u32 %r1, 0;
    @%p1 st.shared.u32 [%r0], %t;
    @%p1 bar.arrive 3, 64;
    @%p0 barrier.sync 3, 64;
    @%p0 ld.shared.u32 %r1, [%r0];
    bar.red.popc.u32 %r2, 0, !%p0;
    mad.lo.u32 %r1, %r2, 1000, %r1;
    mad.wide.u32 %d0, %t, 4, %out;
    st.global.u32 [%d0], %r1;)");
  forEachSeed([&] {
    EXPECT_EQ(rig->run(ptx, {.threads = 128, .sharedBytes = 128}, {}, 96),
              tabulate(96, [](uint32_t t) { return 64000 + (t < 32 ? 64 + t : 0); }));
  });
}

TEST_P(Cooperation, BlocksOfAClusterShareMemory) {
  // Each block gives its successor a word by a store, one by st.async and four by a bulk copy, and
  // adds to a word of the first block.
  std::string ptx = moduleWith(R"(
    mov.u32 %r0, %cluster_ctarank;
    add.u32 %r1, %r0, 1;
    mov.u32 %r2, %cluster_nctarank;
    rem.u32 %r1, %r1, %r2;
    mapa.shared::cluster.u32 %r1, %s, %r1;
    mapa.shared::cluster.u32 %r2, %s, 0;
    mbarrier.init.shared.b64 [%s], 1;
    st.shared.u32 [%s+48], 0;
    st.shared.v4.u32 [%s+16], {%b, %b, %b, %b};
    fence.proxy.async;
    barrier.cluster.arrive;
    barrier.cluster.wait;
    st.shared::cluster.u32 [%r1+8], %b;
    st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r1+12], %b, [%r1];
    cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%r1+32], [%s+16], 16, [%r1];
    red.shared::cluster.add.u32 [%r2+48], %b;
    mbarrier.arrive.expect_tx.shared.b64 %d1, [%s], 20;
    WAIT: mbarrier.try_wait.acquire.cluster.shared.b64 %p0, [%s], %d1;
    @!%p0 bra WAIT;
    barrier.cluster.arrive;
    barrier.cluster.wait;
    ld.shared.v2.u32 {%r4, %r5}, [%s+8];
    ld.shared.u32 %r6, [%s+44];
    ld.shared.u32 %r7, [%s+48];
    mad.wide.u32 %d0, %b, 16, %out;
    st.global.v4.u32 [%d0], {%r4, %r5, %r6, %r7};)");
  forEachSeed([&] {
    EXPECT_EQ(rig->run(ptx, {1, 8, 4, 64}, {}, 32), tabulate(32, [](uint32_t i) {
                uint32_t block = i / 4, first = block / 4 * 4;
                return i % 4 < 3 ? first + (block + 3) % 4 : block == first ? 4 * first + 6 : 0;
              }));
  });
}

TEST_P(Cooperation, AThreadMayTestAnMbarrierThatOnlyItWillComplete) {
  std::string ptx = moduleWith(R"(
    mbarrier.init.shared.b64 [%s], 1;
    mbarrier.test_wait.parity.shared.b64 %p0, [%s], 0;
    mbarrier.arrive.shared.b64 _, [%s];
    mbarrier.test_wait.parity.shared.b64 %p1, [%s], 0;
    selp.u32 %r0, 7, 3, %p0;
    selp.u32 %r1, 7, 3, %p1;
    st.global.v2.u32 [%out], {%r0, %r1};)");
  EXPECT_EQ(rig->run(ptx, {.threads = 1, .sharedBytes = 8}, {}, 2), (Words{3, 7}));
}

TEST_P(Cooperation, ALaneThatSpinsDoesNotStarveTheOneItWaitsFor) {
  std::string ptx = moduleWith(R"(
    setp.ne.u32 %p0, %t, 0;
    @%p0 bra SIGNAL;
    SPIN: ld.acquire.gpu.global.u32 %r0, [%out];
    setp.lt.u32 %p1, %r0, 31;
    @%p1 bra SPIN;
    st.global.u32 [%out+4], %r0;
    ret;
    SIGNAL: red.release.gpu.global.add.u32 [%out], 1;)");
  EXPECT_EQ(rig->run(ptx, {}, {}, 2), (Words{31, 31}));
}

TEST_P(Cooperation, EveryThreadOfALargeGridRunsOnce) {
  constexpr uint32_t threads = 250, blocks = 800;
  Words in = tabulate(threads * blocks, [](uint32_t i) { return i; });
  std::string ptx = moduleWith(R"(
    mov.u32 %r0, %ntid.x;
    mad.lo.u32 %r0, %b, %r0, %t;
    mad.wide.u32 %d0, %r0, 4, %in;
    ld.global.nc.u32 %r1, [%d0];
    mad.wide.u32 %d0, %r0, 4, %out;
    red.global.add.u32 [%d0], %r1;)");
  EXPECT_EQ(rig->run(ptx, {threads, blocks}, in, in.size()), in);
}

} // namespace
} // namespace heddle::test
