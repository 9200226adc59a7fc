// A whole product in the shape that the compiler gives it on Hopper, which must draw no alarm.

#include "tests/runtime/emulator/Rig.h"

#include <bit>

namespace heddle::test {
namespace {

HEDDLE_ON_EACH_DEVICE(Pipeline);

/// Tiles of 128 by 128 by 64 in a ring of three stages. A cluster of two blocks takes two tiles of
/// one column, and each block multicasts half of B. One thread of the first warpgroup loads, and
/// each other warpgroup multiplies 64 rows and stores them through a buffer of its own.
constexpr std::string_view product = R"(.version 8.6
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 memory[];
.visible .entry test(.param .align 64 .b8 a[128], .param .align 64 .b8 b[128],
                     .param .align 64 .b8 c[128], .param .u32 tilesParam, .param .u32 columnsParam,
                     .param .u32 depthParam) .reqntid 384 .minnctapersm 1 .explicitcluster
{
  .reg .pred %p, %leads, %accumulates;
  .reg .b32 %t, %group, %rank, %base, %tile, %tiles, %columns, %depth, %step, %k, %stage, %phase;
  .reg .b32 %row, %column, %full, %held, %buffer, %x, %y, %z, %w, %lane;
  .reg .b32 %acc<64>, %copy<64>, %half<32>;
  .reg .b64 %a, %b, %c, %left, %right;
  ld.param.u32 %tiles, [tilesParam];
  ld.param.u32 %columns, [columnsParam];
  ld.param.u32 %depth, [depthParam];
  cvta.param.u64 %a, a;
  cvta.param.u64 %b, b;
  cvta.param.u64 %c, c;
  mov.u32 %t, %tid.x;
  shr.u32 %group, %t, 7;
  and.b32 %x, %t, 127;
  setp.eq.u32 %leads, %x, 0;
  mov.u32 %rank, %cluster_ctarank;
  mov.u32 %tile, %clusterid.x;
  mov.u32 %step, %nclusterid.x;
  mov.u32 %base, memory;
  mov.u32 %stage, 0;
  mov.u32 %phase, 0;
  setp.ge.u32 %p, %t, 3;
  @%p bra INITIALISED;
  prefetch.tensormap [%a];
  mad.lo.u32 %full, %t, 16, %base;
  mbarrier.init.shared.b64 [%full+131072], 1;
  mbarrier.init.shared.b64 [%full+131080], 4;
INITIALISED:
  fence.mbarrier_init.release.cluster;
  barrier.cluster.arrive.relaxed.aligned;
  barrier.cluster.wait.aligned;
  griddepcontrol.wait;
  setp.ne.u32 %p, %group, 0;
  @%p bra CONSUMER;

  setmaxnreg.dec.sync.aligned.u32 40;
  @!%leads bra END;
PRODUCE_TILE:
  $LOCATE
PRODUCE:
  mad.lo.u32 %full, %stage, 16, %base;
  xor.b32 %x, %phase, 1;
  { .reg .pred done; WAIT: mbarrier.try_wait.parity.shared.b64 done, [%full+131080], %x; @!done bra WAIT; }
  mbarrier.arrive.expect_tx.shared.b64 _, [%full+131072], 32768;
  mad.lo.u32 %buffer, %stage, 32768, %base;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
      [%buffer], [%a, {%k, %row}], [%full+131072];
  mad.lo.u32 %buffer, %rank, 8192, %buffer;
  mad.lo.u32 %x, %rank, 64, %column;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
      [%buffer+16384], [%b, {%k, %x}], [%full+131072], 3;
  $ADVANCE
  @%p bra PRODUCE;
  add.u32 %tile, %tile, %step;
  bra PRODUCE_TILE;

CONSUMER:
  setmaxnreg.inc.sync.aligned.u32 232;
CONSUME_TILE:
  $LOCATE
CONSUME:
  mad.lo.u32 %full, %stage, 16, %base;
  { .reg .pred done; WAIT: mbarrier.try_wait.parity.shared.b64 done, [%full+131072], %phase; @!done bra WAIT; }
  mad.lo.u32 %buffer, %stage, 32768, %base;
  and.b32 %buffer, %buffer, 0x3FFFF;
  mad.lo.u32 %x, %group, 8192, %buffer;
  sub.u32 %x, %x, 8192;
  shr.u32 %x, %x, 4;
  mov.b64 %left, {%x, 0x40000040};
  add.u32 %x, %buffer, 16384;
  shr.u32 %x, %x, 4;
  mov.b64 %right, {%x, 0x40000040};
  setp.ne.u32 %accumulates, %k, 0;
  wgmma.fence.sync.aligned;
  $MULTIPLY
  wgmma.commit_group.sync.aligned;
  wgmma.wait_group.sync.aligned 1;
  setp.ne.and.u32 %p, %k, 0, %leads;
  $RELEASE
  mov.u32 %held, %full;
  $ADVANCE
  @%p bra CONSUME;
  wgmma.wait_group.sync.aligned 0;
  mov.pred %p, %leads;
  $RELEASE

  @%leads cp.async.bulk.wait_group.read 0;
  bar.sync %group, 128;
  mad.lo.u32 %buffer, %group, 16384, %base;
  add.u32 %buffer, %buffer, 81920;
  and.b32 %lane, %t, 15;
  bfe.u32 %y, %t, 5, 2;
  mad.lo.u32 %y, %y, 16, %lane;
  mad.lo.u32 %y, %y, 128, %buffer;
  bfe.u32 %z, %t, 4, 1;
  and.b32 %lane, %t, 7;
  $STAGE
  fence.proxy.async.shared::cta;
  bar.sync %group, 128;
  mad.lo.u32 %row, %group, 64, %row;
  sub.u32 %row, %row, 64;
  add.u32 %x, %column, 64;
  @%leads cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%c, {%column, %row}], [%buffer];
  @%leads cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%c, {%x, %row}], [%buffer+8192];
  @%leads cp.async.bulk.commit_group;
  add.u32 %tile, %tile, %step;
  bra CONSUME_TILE;
END:
  @%leads cp.async.bulk.wait_group 0;
  barrier.cluster.arrive.aligned;
  barrier.cluster.wait.aligned;
  ret;
}
)";

std::string productKernel() {
  std::string multiply, stage;
  for (int step = 0; step < 4; ++step) {
    // LLVM moves the accumulators like this, even in flight, around each piece of inline PTX.
    for (int i = 0; i < 64; ++i)
      multiply += concat("mov.b32 %copy", i, ", %acc", i, ";\n");
    multiply += concat("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 ",
                       list("%copy", 0, 64), ", %left, %right, %accumulates, 1, 1, 0, 0;\n",
                       "add.u64 %left, %left, 2; add.u64 %right, %right, 2;\n",
                       "mov.pred %accumulates, -1;\n");
    for (int i = 0; i < 64; ++i)
      multiply += concat("mov.b32 %acc", i, ", %copy", i, ";\n");
  }
  for (int i = 0; i < 32; ++i)
    stage += concat("cvt.rn.bf16x2.f32 %half", i, ", %acc", 2 * i + 1, ", %acc", 2 * i, ";\n");
  for (int i = 0; i < 8; ++i)
    stage += concat("add.u32 %w, %z, ", i % 4 * 2, "; xor.b32 %w, %w, %lane;\n",
                    "mad.lo.u32 %w, %w, 16, %y;\nstmatrix.sync.aligned.m8n8.x4.shared.b16 [%w+",
                    i / 4 * 8192, "], ", list("%half", 4 * i, 4), ";\n");
  std::pair<std::string, std::string> pieces[] = {
      {"$MULTIPLY", multiply},
      {"$STAGE", stage},
      {"$LOCATE", R"(setp.ge.u32 %p, %tile, %tiles;
        @%p bra END;
        div.u32 %row, %tile, %columns;
        mad.lo.u32 %row, %row, 2, %rank;
        shl.b32 %row, %row, 7;
        rem.u32 %column, %tile, %columns;
        shl.b32 %column, %column, 7;
        mov.u32 %k, 0;)"},
      {"$ADVANCE", R"(add.u32 %stage, %stage, 1;
        setp.eq.u32 %p, %stage, 3;
        @%p xor.b32 %phase, %phase, 1;
        @%p mov.u32 %stage, 0;
        add.u32 %k, %k, 64;
        setp.lt.u32 %p, %k, %depth;)"},
      {"$RELEASE", R"(mapa.shared::cluster.u32 %x, %held, 0;
        mapa.shared::cluster.u32 %y, %held, 1;
        @%p mbarrier.arrive.shared::cluster.b64 _, [%x+131080];
        @%p mbarrier.arrive.shared::cluster.b64 _, [%y+131080];)"}};
  std::string text(product);
  for (const auto &[name, piece] : pieces)
    for (size_t at = 0; (at = text.find(name)) != text.npos;)
      text.replace(at, name.size(), piece);
  return text;
}

uint16_t toBf16(int value) { return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16; }

TEST_P(Pipeline, MultipliesInAPersistentWarpSpecialisedCluster) {
  // With entries of -1, 0 and 1, the sums are exact in bf16.
  constexpr size_t m = 300, n = 520, k = 264;
  auto entry = [](size_t index) {
    return static_cast<int>(index * index * 2654435761U >> 13 & 1023) % 3 - 1;
  };
  std::vector<int> left(m * k), right(n * k);
  std::vector<uint16_t> a(m * k), b(n * k), expected(m * n);
  for (size_t i = 0; i < a.size(); ++i)
    a[i] = toBf16(left[i] = entry(i));
  for (size_t i = 0; i < b.size(); ++i)
    b[i] = toBf16(right[i] = entry(i + a.size()));
  for (size_t i = 0; i < expected.size(); ++i) {
    int sum = 0;
    for (const int *x = &left[i / n * k], *y = &right[i % n * k], *end = x + k; x < end;)
      sum += *x++ * *y++;
    expected[i] = toBf16(sum);
  }

  forEachSeed([&] {
    auto mapOf = [&](CUdeviceptr base, size_t rows, size_t columns, unsigned boxRows) {
      return rig->tensorMap(base, {.sizes = {columns, rows},
                                   .strides = {2 * columns},
                                   .box = {64, boxRows},
                                   .swizzle = CU_TENSOR_MAP_SWIZZLE_128B});
    };
    CUdeviceptr c = rig->upload(std::vector<uint16_t>(m * n, 0xdead));
    CUtensorMap aMap = mapOf(rig->upload(a), m, k, 128), bMap = mapOf(rig->upload(b), n, k, 64),
                cMap = mapOf(c, m, n, 64);
    uint32_t columns = (n + 127) / 128, tiles = (m + 255) / 256 * columns, depth = k;
    rig->launch(rig->load(productKernel()), {384, 4, 2, 131072 + 48},
                {&aMap, &bMap, &cMap, &tiles, &columns, &depth});
    EXPECT_EQ(rig->download<uint16_t>(c, m * n), expected);
  });
}

} // namespace
} // namespace heddle::test
