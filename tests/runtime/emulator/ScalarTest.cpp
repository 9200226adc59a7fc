// One instruction at a time, at the edges of its definition in the PTX ISA.

#include "tests/runtime/emulator/Rig.h"

#include <bit>

namespace heddle::test {
namespace {

HEDDLE_ON_EACH_DEVICE(Scalar);

/// Input `i` is in `%hi`, `%ri` and `%di`, from 1 up. The result goes to `%p0`, `%h0`, `%r0` or
/// `%d0`.
struct Case {
  std::string_view code;
  std::array<uint64_t, 3> inputs;
  uint64_t expected;
};

constexpr uint64_t f(float value) { return std::bit_cast<uint32_t>(value); }
constexpr uint64_t d(double value) { return std::bit_cast<uint64_t>(value); }
constexpr uint64_t i(int32_t value) { return static_cast<uint32_t>(value); }
constexpr uint64_t l(int64_t value) { return value; }
constexpr uint64_t nan = 0x7fffffff, infinity = 0x7f800000;

void expectResults(Rig &rig, const std::vector<Case> &cases, std::string_view declarations = "") {
  std::string body;
  Words in;
  for (size_t n = 0; n < cases.size(); ++n) {
    for (int k = 1; k <= 3; ++k) {
      body += concat("ld.global.b64 %d", k, ", [%in+", in.size() * 4, "]; cvt.u32.u64 %r", k,
                     ", %d", k, "; cvt.u16.u64 %h", k, ", %d", k, ";\n");
      in.push_back(cases[n].inputs[k - 1]);
      in.push_back(cases[n].inputs[k - 1] >> 32);
    }
    body += concat("mov.pred %p0, 0; mov.b16 %h0, 0; mov.b32 %r0, 0; mov.b64 %d0, 0;\n{ ",
                   cases[n].code, "; }\n@%p0 mov.b64 %d0, 1;\n",
                   "cvt.u64.u16 %d1, %h0; cvt.u64.u32 %d2, %r0; or.b64 %d0, %d0, %d1;\n",
                   "or.b64 %d0, %d0, %d2; st.global.b64 [%out+", n * 8, "], %d0;\n");
  }
  Words out = rig.run(moduleWith(body, declarations), {.threads = 1}, in, 2 * cases.size());
  for (size_t n = 0; n < cases.size(); ++n) {
    uint64_t result = out[2 * n] | uint64_t{out[2 * n + 1]} << 32;
    EXPECT_EQ(result, cases[n].expected) << cases[n].code << " gave 0x" << std::hex << result;
  }
}

TEST_P(Scalar, Integers) {
  expectResults(
      *rig,
      {{"add.s32 %r0, %r1, %r2", {0x7fffffff, 1}, 0x80000000},
       {"add.sat.s32 %r0, %r1, %r2", {0x7fffffff, 1}, 0x7fffffff},
       {"sub.sat.s32 %r0, %r1, %r2", {i(-2), 0x7fffffff}, 0x80000000},
       {"sub.s16 %h0, %h1, %h2", {1, 2}, 0xffff},
       {"add.s32 %r4, %r1, 1; cvt.u64.u32 %d0, %r4", {0xffffffff}, 0},
       {"add.s16x2 %r0, %r1, %r2", {0x7fffffff, 0x00010001}, 0x80000000},
       {"max.s16x2 %r0, %r1, %r2", {0xffff0005, 0x0001fffb}, 0x00010005},
       {"max.u16x2 %r0, %r1, %r2", {0xffff0005, 0x0001fffb}, 0xfffffffb},
       {"min.relu.s16x2 %r0, %r1, %r2", {0xffff0005, 0x00010007}, 5},
       {"max.relu.s32 %r0, %r1, %r2", {i(-3), i(-2)}, 0},
       {"min.s32 %r0, %r1, %r2", {i(-3), 2}, i(-3)},
       {"min.u32 %r0, %r1, %r2", {i(-3), 2}, 2},
       {"mul.lo.s32 %r0, %r1, -3", {5}, i(-15)},
       {"mul.hi.s32 %r0, %r1, %r2", {i(-2), 3}, i(-1)},
       {"mul.hi.u32 %r0, %r1, %r2", {i(-2), 3}, 2},
       {"mul.hi.u64 %d0, %d1, %d1", {l(-1)}, l(-2)},
       {"mul.hi.s64 %d0, %d1, %d2", {l(-1), 1}, l(-1)},
       {"mul.wide.s32 %d0, %r1, %r2", {i(-2), 3}, l(-6)},
       {"mul.wide.u16 %r0, %h1, %h1", {0xffff}, 0xfffe0001},
       {"mad.wide.u32 %d0, %r1, %r2, %d3", {0xffffffff, 2, 1ULL << 40}, 0x101fffffffe},
       {"mad.hi.u32 %r0, %r1, %r2, %r3", {1U << 31, 8, 1}, 5},
       {"mul24.lo.s32 %r0, %r1, %r2", {0xffffff, 2}, i(-2)},
       {"div.s32 %r0, %r1, %r2", {i(-7), 2}, i(-3)},
       {"rem.s32 %r0, %r1, %r2", {i(-7), 2}, i(-1)},
       {"div.u64 %d0, %d1, %d2", {l(-1), 2}, 0x7fffffffffffffff},
       {"abs.s32 %r0, %r1", {i(-7)}, 7},
       {"neg.s64 %d0, %d1", {7}, l(-7)},
       {"sad.s32 %r0, %r1, %r2, %r3", {i(-7), 3, 1}, 11},
       {"dp4a.s32.u32 %r0, %r1, %r2, %r3", {0xff020304, 0xff010101, 1}, i(-245)},
       {"add.cc.u32 %r4, %r1, %r2; addc.u32 %r0, %r3, 0", {0xffffffff, 1, 5}, 6},
       {"sub.cc.u64 %d4, %d1, %d2; subc.u64 %d0, %d3, 0", {0, 1, 5}, 4},
       {"mad.lo.cc.u32 %r4, %r1, %r2, %r3; madc.hi.u32 %r0, %r1, %r2, 0", {0xffffffff, 2, 2}, 2}});
}

TEST_P(Scalar, Bits) {
  expectResults(*rig, {{"shl.b32 %r0, %r1, %r2", {1, 32}, 0},
                       {"shr.s32 %r0, %r1, %r2", {i(-8), 100}, i(-1)},
                       {"shr.u32 %r0, %r1, %r2", {l(-8), 1}, 0x7ffffffc},
                       {"shr.s16 %h0, %h1, 2", {0x8000}, 0xe000},
                       {"shf.l.wrap.b32 %r0, %r1, %r2, %r3", {0xa0000000, 1, 36}, 0x1a},
                       {"shf.r.clamp.b32 %r0, %r1, %r2, %r3", {1, 2, 36}, 2},
                       {"lop3.b32 %r0, %r1, %r2, %r3, 0x6a", {0xf0, 0xcc, 0xaa}, 0x6a},
                       {"prmt.b32 %r0, %r1, %r2, 0xf740U", {0x33221100, 0x87665544}, 0xff874400},
                       {"prmt.b32.b4e %r0, %r1, %r2, 1", {0x33221100, 0x77665544}, 0x66770011},
                       {"bfe.u32 %r0, %r1, 4, 8", {0xabcd}, 0xbc},
                       {"bfe.s32 %r0, %r1, 4, 8", {0xabcd}, 0xffffffbc},
                       {"bfe.s32 %r0, %r1, %r2, %r3", {0x80000000, 28, 8}, i(-8)},
                       {"bfi.b32 %r0, %r1, %r2, 4, 8", {0xfff, 0xa000a}, 0xa0ffa},
                       {"popc.b64 %r0, %d1", {l(-2)}, 63},
                       {"clz.b32 %r0, %r1", {1ULL << 32}, 32},
                       {"brev.b32 %r0, %r1", {6}, 0x60000000},
                       {"bfind.u32 %r0, %r1", {0}, i(-1)},
                       {"bfind.shiftamt.s32 %r0, %r1", {i(-9)}, 28},
                       {"bmsk.clamp.b32 %r0, %r1, %r2", {4, 8}, 0xff0},
                       {"szext.wrap.s32 %r0, %r1, 4", {0x18}, i(-8)},
                       {"mov.b32 %r0, {%h1, %h2}", {0x1111, 0x2222}, 0x22221111},
                       {"mov.b64 {_, %r0}, %d1", {0x1234567800000009}, 0x12345678},
                       {"mov.b64 {%h4, %h5, %h0, %h6}, %d1", {0x4444333322221111}, 0x3333},
                       {".reg .b16 low; mov.b32 {low, %h0}, %r1", {0x22221111}, 0x2222},
                       {"not.pred %p1, %p0; xor.pred %p0, %p1, %p0", {}, 1}});
}

TEST_P(Scalar, Floats) {
  expectResults(
      *rig,
      {{"add.rn.f32 %r0, %r1, 0f3F800000", {f(0x1p-24F)}, f(1)},
       {"add.rp.f32 %r0, %r1, 1.0", {f(0x1p-24F)}, f(1) + 1},
       {"add.rm.f32 %r0, %r1, %r2", {f(1), f(-1)}, f(-0.0F)},
       {"add.f32 %r0, %r1, %r2", {infinity, infinity | 1U << 31}, nan},
       {"add.sat.f32 %r0, %r1, %r2", {nan, f(1)}, 0},
       {"mul.f32 %r0, %r1, %r2", {2, f(0.5)}, 1},
       {"mul.ftz.f32 %r0, %r1, %r2", {f(-0x1p-126F), f(0.5)}, f(-0.0F)},
       {"mul.rz.f64 %d0, %d1, %d1", {d(1e200)}, 0x7fefffffffffffff},
       {"fma.rn.f32 %r0, %r1, %r1, %r2", {f(1 + 0x1p-13F), f(-1)}, f(0x1p-12F + 0x1p-26F)},
       {"fma.rn.f64 %d0, %d1, %d1, %d2", {d(1 + 0x1p-30), d(-1)}, d(0x1p-29 + 0x1p-60)},
       {"div.rn.f32 %r0, %r1, %r2", {f(1), f(3)}, 0x3eaaaaab},
       {"div.rz.f32 %r0, %r1, %r2", {f(1), f(3)}, 0x3eaaaaaa},
       {"div.full.f32 %r0, %r1, %r2", {f(1), f(4)}, f(0.25)},
       {"div.approx.ftz.f32 %r0, %r1, %r2", {f(0x1p127F), f(0x1p127F)}, 0},
       {"rcp.approx.ftz.f32 %r0, %r1", {1}, infinity},
       {"sqrt.rn.f64 %d0, %d1", {d(2)}, 0x3ff6a09e667f3bcd},
       {"rsqrt.approx.f32 %r0, %r1", {f(4)}, f(0.5)},
       {"ex2.approx.ftz.f32 %r0, %r1", {f(-130)}, 0},
       {"ex2.approx.f32 %r0, %r1", {infinity | 1U << 31}, 0},
       {"ex2.approx.f16x2 %r0, %r1", {0x40000000}, 0x44003c00},
       {"lg2.approx.f32 %r0, %r1", {0}, infinity | 1U << 31},
       {"tanh.approx.f32 %r0, %r1", {infinity}, f(1)},
       {"max.f32 %r0, %r1, %r2", {nan, f(2)}, f(2)},
       {"max.NaN.f32 %r0, %r1, %r2", {f(2), 0x7fc00000}, nan},
       {"min.f32 %r0, %r1, %r2", {0, f(-0.0F)}, f(-0.0F)},
       {"max.bf16x2 %r0, %r1, %r2", {0x3f80bf80, 0x40007fc0}, 0x4000bf80},
       {"copysign.f32 %r0, %r1, %r2", {f(-1), f(2)}, f(-2)},
       {"neg.f16x2 %r0, %r1", {0xbc003c00}, 0x3c00bc00},
       {"abs.f64 %d0, %d1", {d(-2)}, d(2)},
       {"add.f16 %h0, %h1, %h2", {0x7bff, 0x4c00}, 0x7c00},
       {"mul.rn.bf16x2 %r0, %r1, %r1", {0x40403f81}, 0x41103f82},
       {"fma.rn.relu.f16x2 %r0, %r1, %r2, %r3", {0x4000c000, 0x40004000, 0x3c003c00}, 0x45000000}});
}

TEST_P(Scalar, Comparisons) {
  expectResults(*rig, {{"setp.lt.s32 %p0, %r1, %r2", {i(-1), 0}, 1},
                       {"setp.lt.u32 %p0, %r1, %r2", {i(-1), 0}, 0},
                       {"setp.hs.u64 %p0, %d1, %d2", {l(-1), 0}, 1},
                       {"setp.eq.b16 %p0, %h1, -1", {0xffff}, 1},
                       {"setp.ne.f32 %p0, %r1, %r2", {nan, 0}, 0},
                       {"setp.neu.f32 %p0, %r1, %r2", {nan, 0}, 1},
                       {"setp.nan.f64 %p0, %d1, %d1", {l(-1)}, 1},
                       {"setp.eq.ftz.f32 %p0, %r1, %r2", {1, f(-0.0F)}, 1},
                       {"setp.gt.s32 %p1|%p0, %r1, %r2", {1, 2}, 1},
                       {"setp.gt.and.s32 %p0, %r1, %r2, !%p0", {2, 1}, 1},
                       {"setp.gt.f16x2 %p1|%p0, %r1, %r2", {0x3c000000, 0}, 1},
                       {"set.lt.f32.s32 %r0, %r1, %r2", {1, 2}, f(1)},
                       {"set.gt.u32.f16x2 %r0, %r1, %r2", {0x3c000000, 0}, 0xffff0000},
                       {"selp.f32 %r0, 1.5, 0f40000000, %p0", {}, f(2)},
                       {"testp.subnormal.f32 %p0, %r1", {1}, 1},
                       {"testp.finite.f32 %p0, %r1", {infinity}, 0}});
}

TEST_P(Scalar, Conversions) {
  expectResults(*rig,
                {{"cvt.s64.s32 %d0, %r1", {i(-2)}, l(-2)},
                 {"cvt.s32.s8 %r0, %r1", {0x180}, i(-128)},
                 {"cvt.u32.u16 %r0, %h1", {l(-1)}, 0xffff},
                 {"cvt.sat.u8.s32 %r0, %r1", {300}, 255},
                 {"cvt.sat.s8.s32 %r0, %r1", {i(-300)}, i(-128)},
                 {"cvt.pack.sat.s8.s32.b32 %r0, %r1, %r2, %r3", {200, i(-1), 0xabcd}, 0xabcd7fff},
                 {"cvt.rni.s32.f32 %r0, %r1", {f(2.5)}, 2},
                 {"cvt.rmi.s32.f32 %r0, %r1", {f(-2.5)}, i(-3)},
                 {"cvt.rzi.s32.f32 %r0, %r1", {f(3e9F)}, 0x7fffffff},
                 {"cvt.rzi.u32.f32 %r0, %r1", {f(-5)}, 0},
                 {"cvt.rzi.s32.f32 %r0, %r1", {nan}, 0},
                 {"cvt.rzi.s64.f32 %d0, %r1", {nan}, 1ULL << 63},
                 {"cvt.rpi.f32.f32 %r0, %r1", {f(-0.5)}, f(-0.0F)},
                 {"cvt.sat.f32.f32 %r0, %r1", {f(7)}, f(1)},
                 {"cvt.rn.f32.s32 %r0, %r1", {(1 << 24) + 1}, f(0x1p24F)},
                 {"cvt.rn.f32.u64 %r0, %d1", {(1ULL << 63) + (1ULL << 39) + 1}, f(0x1p63F) + 1},
                 {"cvt.rp.f64.s64 %d0, %d1", {(1ULL << 53) + 1}, d(0x1p53) + 1},
                 {"cvt.rn.f32.f64 %r0, %d1", {d(1e300)}, infinity},
                 {"cvt.rz.f32.f64 %r0, %d1", {d(1e300)}, infinity - 1},
                 {"cvt.rn.f16.f32 %h0, %r1", {f(65519)}, 0x7bff},
                 {"cvt.rn.f16.f32 %h0, %r1", {f(65520)}, 0x7c00},
                 {"cvt.rn.f16.f32 %h0, %r1", {f(0x1.8p-24F)}, 2},
                 {"cvt.rn.f16.f32 %h0, %r1", {f(0x1p-25F)}, 0},
                 {"cvt.rn.satfinite.f16.f32 %h0, %r1", {infinity}, 0x7bff},
                 {"cvt.f32.f16 %r0, %h1", {0x8001}, f(-0x1p-24F)},
                 {"cvt.rn.bf16.f32 %h0, %r1", {0x3f818000}, 0x3f82},
                 {"cvt.rn.bf16.f32 %h0, %r1", {0xffc00001}, 0x7fff},
                 {"cvt.f32.bf16 %r0, %h1", {0xc000}, f(-2)},
                 {"cvt.rn.bf16x2.f32 %r0, %r1, %r2", {f(1), f(2)}, 0x3f804000},
                 {"cvt.rn.relu.f16x2.f32 %r0, %r1, %r2", {f(-1), f(2)}, 0x4000},
                 {"cvt.rna.tf32.f32 %r0, %r1", {0x3f801000}, 0x3f802000},
                 {"cvt.rn.tf32.f32 %r0, %r1", {0x3f801000}, 0x3f800000},
                 {"cvt.rn.satfinite.e4m3x2.f32 %h0, %r1, %r2", {f(1000), f(-0x1p-9F)}, 0x7e81},
                 {"cvt.rn.satfinite.e4m3x2.f32 %h0, %r1, %r2", {nan, f(17)}, 0x7f58},
                 {"cvt.rn.satfinite.e5m2x2.f32 %h0, %r1, %r2", {infinity, f(1)}, 0x7b3c},
                 {"cvt.rn.satfinite.e4m3x2.f16x2 %h0, %r1", {0x3c00c000}, 0x38c0},
                 {"cvt.rn.f16x2.e4m3x2 %r0, %h1", {0x7e78}, 0x5f005c00},
                 {"cvt.rn.f16x2.e5m2x2 %r0, %h1", {0x7c01}, 0x7c000100}});
}

TEST_P(Scalar, MemoryAndCalls) {
  expectResults(
      *rig,
      {{"ld.global.nc.L1::no_allocate.L2::128B.s8 %r0, [%in]", {0x80}, i(-128)},
       {"ld.const.u16 %r0, [table+2]", {}, 20},
       {"ld.const.u16 %r4, [table+6]; add.u32 %r0, %r4, 1", {}, 1},
       {"mov.u64 %d4, counter; cvta.global.u64 %d4, %d4; ld.u32 %r0, [%d4]", {}, 7},
       {R"(.local .align 8 .b8 frame[16]; mov.u64 %d4, frame; cvta.local.u64 %d5, %d4;
           st.v2.b32 [%d5+8], {%r1, %r2}; add.u64 %d4, %d4, 16; ld.local.b64 %d0, [%d4+-8])",
        {1, 2},
        0x200000001},
       {"st.shared.b32 [cell], %r1; cvta.shared.u64 %d4, cell; ld.u8 %h0, [%d4+1]", {0xab00}, 0xab},
       {"cvta.shared.u64 %d4, cell; isspacep.shared %p0, %d4", {}, 1},
       {"atom.global.add.u32 %r4, [counter], %r1; atom.global.exch.b32 %r0, [counter], 1", {3}, 10},
       {"atom.global.cas.b32 %r4, [counter], 2, 9; ld.global.u32 %r0, [counter]", {}, 1},
       {"atom.global.cas.b32 %r4, [counter], 1, 9; ld.global.u32 %r0, [counter]", {}, 9},
       {"red.global.add.f32 [counter], %r1; atom.global.exch.b32 %r0, [counter], 9", {1}, 0},
       {"red.global.inc.u32 [counter], 9; ld.global.u32 %r0, [counter]", {}, 0},
       {"red.relaxed.gpu.global.min.s32 [counter], %r1; ld.global.u32 %r0, [counter]",
        {i(-4)},
        i(-4)},
       // The operand is read back as 32 bits. Given the low word of a 64-bit load, as `%r1` is,
       // ptxas 13.0 takes the second number of this pair from that load's high word.
       {R"(st.shared.b32 [cell], %r1; ld.volatile.shared.b32 %r4, [cell];
           red.shared.add.noftz.f16x2 [cell], %r4; ld.shared.b32 %r0, [cell])",
        {0x3c004000},
        0x40004400},
       {R"(.param .b32 x; .param .b32 y; st.param.b32 [x], %r1; call.uni (y), twice, (x);
           ld.param.b32 %r0, [y])",
        {21},
        42},
       {R"(targets: .branchtargets A, B; brx.idx %r1, targets;
           A: add.u32 %r0, %r0, 10; B: add.u32 %r0, %r0, 1)",
        {1},
        1}},
      R"(.const .align 2 .u16 table[4] = {10, 20, 30};
         .global .align 4 .u32 counter = 7;
         .shared .align 4 .b8 cell[4];
         .func (.param .b32 result) twice(.param .b32 value) {
           .reg .b32 %r<2>;
           ld.param.b32 %r1, [value];
           add.u32 %r0, %r1, %r1;
           st.param.b32 [result], %r0;
           ret;
         })");
}

} // namespace
} // namespace heddle::test
