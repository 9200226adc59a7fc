// Each check of the emulator, shown on a kernel that has the fault and on a twin that does not.

#include "tests/runtime/emulator/Rig.h"

namespace heddle::test {
namespace {

/// `code` marks where the twins differ as `<faulty|sound>`.
struct Twins {
  std::string_view name;
  std::string_view message; ///< How the description begins.
  Shape shape;
  std::string code;

  std::string module(bool isFaulty) const {
    std::string text = code;
    size_t open = text.find('<'), bar = text.find('|'), close = text.find('>');
    text.replace(open, close + 1 - open,
                 isFaulty ? code.substr(open + 1, bar - open - 1)
                          : code.substr(bar + 1, close - bar - 1));
    return moduleWith("setp.eq.u32 %p1, %t, 0; setp.eq.u32 %p2, %t, 32;\n" + text, "",
                      concat(".reqntid ", shape.threads, " .minnctapersm 1"));
  }
};

constexpr Shape thread{1, 1, 1, 4096}, twoWarps{64, 1, 1, 4096}, warpgroup{128, 1, 1, 4096},
    twoBlocks{1, 2, 2, 4096};

const std::string clusterSync = "barrier.cluster.arrive; barrier.cluster.wait;";
const std::string init = "@%p1 mbarrier.init.shared.b64 [%s+4088], 1; bar.sync 0;\n";
const std::string wait =
    "{ WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [%s+4088], 0; @!%p0 bra WAIT; }\n";
const std::string expect = "@%p1 mbarrier.arrive.expect_tx.shared.b64 _, [%s+4088], ";
const std::string load = "@%p1 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                         "[%s], [%in], 16, [%s+4088];\n";
const std::string loadBox =
    "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes ";
const std::string store = "@%p1 cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 16;\n"
                          "cp.async.bulk.commit_group;\n";
const std::string drain = "cp.async.bulk.wait_group.read 0;";
const std::string fill =
    "mad.lo.u32 %r20, %t, 16, %s; st.shared.v4.b32 [%r20], {%t, %t, %t, %t};\n";
const std::string publish = "fence.proxy.async; bar.sync 0;";
const std::string fence = "wgmma.fence.sync.aligned;";
const std::string multiply = R"(
  shr.u32 %r21, %s, 4;
  mov.b64 %d1, {%r21, 8};
  or.b64 %d1, %d1, 0x400000;
  wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, {%r4, %r5, %r6, %r7}, %d1,
      0, 1, 1, 0;
  wgmma.commit_group.sync.aligned;
)";
const std::string finish = "wgmma.wait_group.sync.aligned 0;";
const std::string multiplying = fill + publish + fence + multiply;

const Twins allTwins[] = {
    {"GlobalOverrun", "out-of-range access: 4 bytes at", thread,
     "st.global.u32 [%out+<64|60>], 1;"},
    {"GlobalUnderrun", "out-of-range access", thread, "ld.global.u8 %h0, [%in+<-1|0>];"},
    {"SharedOverrun", "out-of-range access", thread, "st.shared.u32 [%s+<4096|4092>], 1;"},
    {"LocalOverrun", "out-of-range access", thread,
     ".local .b32 frame[2]; mov.u64 %d0, frame; st.local.u32 [%d0+<8|4>], 1;"},
    {"MisalignedVector", "misaligned access", thread, "ld.global.v2.u32 {%r0, %r1}, [%in+<4|8>];"},
    {"MisalignedShared", "misaligned access", thread, "st.shared.u32 [%s+<2|4>], 1;"},
    {"MisalignedBoxStart", "misaligned access: the box starts 8 bytes", thread,
     init + expect + "16;" + loadBox + "[%s], [%map, {<4|8>}], [%s+4088];" + wait},
    {"MisalignedBoxBuffer", "misaligned access", thread,
     init + expect + "16;" + loadBox + "[%s+<64|128>], [%map, {0}], [%s+4088];" + wait},
    {"NoTensorMap", "illegal instruction: the address holds no tensor map", thread,
     "cvta.global.u64 %d0, %in;" + init + expect + "16;" + loadBox +
         "[%s], [<%d0|%map>, {0}], [%s+4088];" + wait},
    {"BoxStoredAtNegativeCoordinate", "illegal instruction: a box that is stored", thread,
     fill + publish +
         "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%map, {<-8|8>}], [%s];" +
         "cp.async.bulk.commit_group;" + drain},
    {"UnwrittenShared", "read of unwritten shared memory: shared address 0x403", thread,
     "st.shared.u16 [%s], 1; st.shared.<u8|u16> [%s+2], 1; ld.shared.u32 %r0, [%s];"},
    {"UnwrittenOperand", "read of unwritten shared memory", warpgroup,
     "setp.ne.u32 %p3, %t, <70|99>; @!%p3 bra SKIP;" + fill + "SKIP:" + publish + fence + multiply +
         finish},
    {"ReadRacesWithWrite", "shared-memory race", twoWarps,
     "st.shared.u32 [%s], 0; bar.sync 0; @%p1 st.shared.u32 [%s], 1; <|bar.sync 0;>"
     "@%p2 ld.shared.u32 %r0, [%s];"},
    {"WritesOfDifferentValuesRace", "shared-memory race", twoWarps,
     "shr.u32 %r0, %t, <5|6>; st.shared.u32 [%s], %r0; ld.shared.u32 %r0, [%s];"},
    {"ManyWarpsWriteFewValues",
     "shared-memory race",
     {512, 1, 1, 4096},
     "bfe.u32 %r0, %t, 5, 2; mad.lo.u32 %r1, %r0, 4, %s; bfe.u32 %r2, %t, 5, <4|2>;"
     "st.shared.u32 [%r1], %r2; ld.shared.u32 %r3, [%r1];"},
    {"NeighbouringBytesDoNotRace", "shared-memory race", twoWarps,
     "@%p1 st.shared.u16 [%s], 1; @%p2 st.shared.u8 [%s+<1|2>], 2;"},
    {"AtomicsDoNotRace", "shared-memory race", twoWarps,
     "@%p1 st.shared.u32 [%s], 0; bar.sync 0; <st.shared|red.shared.add>.u32 [%s], %t;"},
    {"ReadOfLoadInFlight", "buffer in flight", thread,
     init + expect + "16;" + load + "<|" + wait + "> ld.shared.u32 %r0, [%s];" + wait},
    {"ReadOfSmallCopyInFlight", "buffer in flight", thread,
     "cp.async.ca.shared.global [%s], [%in], 4; cp.async.commit_group; cp.async.wait_group <1|0>;"
     "ld.shared.u32 %r0, [%s];"},
    {"WriteUnderStoreInFlight", "buffer in flight", thread,
     fill + publish + store + "<|" + drain + "> st.shared.u32 [%s], 5;" + drain},
    {"ExitWithStoreInFlight", "buffer in flight: the block exits", thread,
     fill + publish + store + "<|" + drain + ">"},
    {"StageReleasedBeforeItsProductEnds", "buffer in flight", warpgroup,
     init + multiplying + "<|" + finish + ">" + expect + "16;" + load + wait + finish},
    {"AccumulatorReadInFlight", "register in flight: %r1 is read", warpgroup,
     multiplying + "<|" + finish + "> st.global.u32 [%out], %r1;" + finish},
    {"MovedAccumulatorReadInFlight", "register in flight: %r9 is read", warpgroup,
     multiplying +
         "mov.b32 %r9, %r1; wgmma.wait_group.sync.aligned <1|0>; st.global.u32 [%out], %r9;"},
    {"OperandWrittenInFlight", "register in flight: %r5 is written", warpgroup,
     multiplying + "add.u32 <%r5|%r9>, %r5, 1;" + finish},
    {"ProductWithoutProxyFence", "missing proxy fence", warpgroup,
     fill + "<|fence.proxy.async;> bar.sync 0;" + fence + multiply + finish},
    {"ProxyFenceBeforeTheWrite", "missing proxy fence", twoWarps,
     "fence.proxy.async;" + fill + "bar.sync 0; <|fence.proxy.async;>" + store + drain},
    {"ProductWithoutWgmmaFence", "illegal instruction: no wgmma.fence", warpgroup,
     fill + publish + "<|" + fence + ">" + multiply + finish},
    {"StoreToExitedBlock", "access to an exited block", twoBlocks,
     // Block 0 outlasts block 1 by waiting at a barrier that block 1 never comes to.
     "setp.eq.u32 %p3, %b, 1; <@%p3 ret;|>" + clusterSync +
         "mapa.shared::cluster.u32 %r0, %s, 1; @!%p3 st.shared::cluster.u32 [%r0], 1;" +
         clusterSync},
    {"EndBeforeTheLaunchBefore",
     "missing griddepcontrol.wait",
     {.mayStartEarly = true},
     "griddepcontrol.<launch_dependents|wait>; st.global.u32 [%out], 1;"},
    {"RankOutsideCluster", "out-of-range access", twoBlocks,
     "mapa.shared::cluster.u32 %r0, %s, <2|1>;" + clusterSync + "st.shared::cluster.u32 [%r0], 1;" +
         clusterSync},
    {"UninitialisedMbarrier", "misused barrier", thread, "<|" + init + ">" + expect + "0;"},
    {"OverwrittenMbarrier", "misused barrier", thread,
     init + "st.shared.u32 [%s+<4088|4084>], 0;" + expect + "0;"},
    {"TooFewBytesExpected", "misused barrier", thread, init + expect + "<8|16>;" + load + wait},
    {"TooManyBytesExpected", "deadlock", thread, init + expect + "<32|16>;" + load + wait},
    {"BarrierCountTooHigh", "deadlock", twoWarps, "bar.sync 1, <96|64>;"},
    {"ShuffleThatHalfTheWarpSkips", "deadlock", twoWarps,
     "and.b32 %r0, %t, 16; setp.eq.u32 %p3, %r0, 0;"
     "@%p3 shfl.sync.idx.b32 %r1, %t, 0, 31, <-1|0xffff>; bar.sync 0;"},
    {"TooManyRegistersAskedFor",
     "deadlock",
     {384},
     "setp.lt.u32 %p3, %t, 128; @%p3 setmaxnreg.dec.sync.aligned.u32 40;"
     "@!%p3 setmaxnreg.inc.sync.aligned.u32 <240|232>;"},
    {"EndlessLoop", "endless loop", thread,
     "mov.u32 %r0, 9; LOOP: sub.u32 %r0, %r0, <2|3>; setp.ne.u32 %p3, %r0, 0; @%p3 bra LOOP;"},
    {"Trap", "trap", thread, "@<|!>%p1 trap;"}};

/// What the emulator says of the kernel, or nothing.
std::string faultOf(const std::string &ptx, const Shape &shape, bool assembles = false) {
  Rig rig(runtime::emulatorDriver());
  rig.assembles = assembles;
  try {
    rig.run(ptx, shape, Words(32), 16, rig.tensorMap(rig.upload(Words(16)), {{32}, {}, {8}}));
    return "";
  } catch (const Error &error) {
    return error.what();
  }
}

bool has(const std::string &text, std::string_view part) { return text.find(part) != text.npos; }

using Check = testing::TestWithParam<size_t>;

TEST_P(Check, ReportsTheFaultAndPassesItsTwin) {
  const Twins &twins = allTwins[GetParam()];
  for (uint64_t seed = 0; seed < 6; ++seed) {
    runtime::setEmulatorSettings({.seed = seed, .instructionLimit = 100'000});
    std::string description = faultOf(twins.module(true), twins.shape);
    EXPECT_TRUE(has(description, concat(": ", twins.message)))
        << "seed " << seed << ": " << description;
    EXPECT_EQ(faultOf(twins.module(false), twins.shape, seed == 0), "") << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(, Check, testing::Range<size_t>(0, std::size(allTwins)),
                         [](const auto &info) { return std::string(allTwins[info.param].name); });

TEST(Overlap, ALaunchThatHasNotWaitedMayTouchOnlyWhatThoseBeforeLeaveAlone) {
  runtime::setEmulatorSettings({});
  auto faultOfLast = [](std::initializer_list<std::string> bodies) -> std::string {
    Rig rig(runtime::emulatorDriver());
    rig.assembles = false;
    CUdeviceptr out = rig.upload(Words(16));
    CUtensorMap map{};
    try {
      for (const std::string &body : bodies)
        rig.launch(rig.load(moduleWith(body)), {.threads = 1, .mayStartEarly = true},
                   {&out, &out, &map});
      rig.download<uint32_t>(out, 1);
      return "";
    } catch (const Error &error) {
      return error.what();
    }
  };
  const std::string follow = "griddepcontrol.wait; griddepcontrol.launch_dependents;";
  const std::string write = "st.global.u32 [%out+4], 1;", read = "ld.global.u8 %h0, [%out+7];";
  auto beside = [](const std::string &body) {
    return "griddepcontrol.launch_dependents;" + body + "griddepcontrol.wait;";
  };
  EXPECT_TRUE(has(faultOfLast({follow + write, beside(read)}), "may still be writing"));
  EXPECT_TRUE(has(faultOfLast({follow + read, beside(write)}), "may still be using"));
  EXPECT_TRUE(has(faultOfLast({follow + write, beside(""), beside(read)}), "may still be writing"));
  EXPECT_EQ(faultOfLast({follow + write, follow, beside(read)}), "");
  EXPECT_EQ(faultOfLast({follow + read, beside(read + "st.global.u32 [%out+8], 1;")}), "");
}

TEST(Description, NamesTheThreadTheLineAndTheBuffer) {
  runtime::setEmulatorSettings({});
  std::string text = faultOf(moduleWith("mad.lo.u32 %r0, %b, 64, %t; setp.eq.u32 %p0, %r0, 165;\n"
                                        "\t@%p0 st.global.u32 \t[%out+64], 1;"),
                             {64, 3});
  for (const char *part : {"offset 64 of the nearest buffer, of 64 bytes",
                           "PTX line 22: @%p0 st.global.u32 [%out+64], 1;",
                           "kernel test, block (2, 0, 0), thread (37, 0, 0)"})
    EXPECT_TRUE(has(text, part)) << text;
}

TEST(Description, OfADeadlockSaysWhoWaitsOnWhat) {
  runtime::setEmulatorSettings({});
  std::string text = faultOf(moduleWith("setp.eq.u32 %p1, %t, 0;" + init + expect + "48;" + load +
                                        "setp.lt.u32 %p3, %t, 32;\n@%p3 bar.sync 2, 64;\n" + wait),
                             twoWarps);
  for (const char *part : {"warp 0 at PTX line", "waits for barrier 2, which has 32 of 64 threads",
                           "warp 1 at PTX line", "with 0 of 1 arrivals and 32 bytes pending"})
    EXPECT_TRUE(has(text, part)) << text;
}

TEST(Seed, DecidesWhenACopyLands) {
  std::string ptx = moduleWith("setp.eq.u32 %p1, %t, 0;" + init + expect + "16;" + load +
                               "ld.shared.u32 %r0, [%s]; st.global.u32 [%out], %r0;" + wait);
  Rig rig(runtime::emulatorDriver());
  runtime::setEmulatorSettings({.seed = 0, .checksSharedMemory = false});
  EXPECT_EQ(rig.run(ptx, thread, {1, 2, 3, 4}, 1), Words{0xffffffff});
  runtime::setEmulatorSettings({.seed = 1, .checksSharedMemory = false});
  EXPECT_EQ(rig.run(ptx, thread, {1, 2, 3, 4}, 1), Words{1});
}

TEST(Text, ThatIsNotUnderstoodIsRefusedWithItsLine) {
  runtime::setEmulatorSettings({});
  std::pair<std::string_view, std::string_view> cases[] = {
      {"frobnicate.b32 %r0;", "unknown instruction frobnicate\n  at PTX line 21: frobnicate"},
      {"add.oddly.s32 %r0, %r1, %r2;", "unknown modifier .oddly"},
      {"add.s32 %r0, %r1;", "too few operands"},
      {"add.s32 %r0, %r1, %r2, %r3;", "too many operands"},
      {"add.s32 %r0, %r1, %r256;", "unknown name %r256"},
      {"add.s32 5, %r1, %r2;", "the destination is not a register"},
      {"mov.u64 %d0, %clock64;", "unknown name %clock64"},
      {"bra NOWHERE;", "unknown name NOWHERE"},
      {"add.s32 %r0 %r1;", "PTX line 21: expected ';', found '%r1'"},
      {"{", "found the end of the text"}};
  for (auto [code, message] : cases) {
    std::string text = faultOf(moduleWith(code), thread);
    EXPECT_TRUE(has(text, message)) << text;
  }
}

} // namespace
} // namespace heddle::test
