#include "tuner/worker/Comparer.h"

#include <cmath>

namespace heddle::tuner {
namespace {

constexpr std::size_t suspectLimit = 8;
constexpr int threadsPerBlock = 256, blocksPerSm = 8;

struct Tally {
  std::int64_t untouched, unwritten, differing, suspectCount, suspects[suspectLimit];
};

// One kernel serves every type. Shifted up to the mantissa's place in an f64, the magnitude of any
// narrower float is its value over a power of two, subnormals included.
constexpr std::string_view source = R"ptx(
.version 7.0
.target sm_80
.address_size 64

.visible .entry compare(
    .param .u64 adopted, .param .u64 checked, .param .u64 count, .param .u64 tally,
    .param .u64 width, .param .u64 adoptedPoison, .param .u64 checkedPoison,
    .param .u64 magnitudeMask, .param .u64 firstSpecial, .param .u64 firstNan, .param .u32 shift,
    .param .f64 scale, .param .f64 absolute, .param .f64 relative, .param .u32 suspectsNan)
{
  .reg .pred %p, %q, %isPoison, %excusesNan;
  .reg .b32 %block, %threads, %thread, %blocks, %shift, %narrowA, %narrowB;
  .reg .b64 %adopted, %checked, %count, %tally, %width, %adoptedPoison, %checkedPoison;
  .reg .b64 %magnitudeMask, %firstSpecial, %firstNan, %i, %step, %atA, %atB, %a, %b, %ma, %mb, %t;
  .reg .b64 %untouched, %unwritten, %differing;
  .reg .f64 %scale, %absolute, %relative, %x, %y, %allowed;

  ld.param.u64 %adopted, [adopted];
  ld.param.u64 %checked, [checked];
  ld.param.u64 %count, [count];
  ld.param.u64 %tally, [tally];
  ld.param.u64 %width, [width];
  ld.param.u64 %adoptedPoison, [adoptedPoison];
  ld.param.u64 %checkedPoison, [checkedPoison];
  ld.param.u64 %magnitudeMask, [magnitudeMask];
  ld.param.u64 %firstSpecial, [firstSpecial];
  ld.param.u64 %firstNan, [firstNan];
  ld.param.u32 %shift, [shift];
  ld.param.f64 %scale, [scale];
  ld.param.f64 %absolute, [absolute];
  ld.param.f64 %relative, [relative];
  ld.param.u32 %narrowA, [suspectsNan];
  setp.eq.u32 %excusesNan, %narrowA, 0;
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mov.u32 %thread, %tid.x;
  mov.u32 %threads, %ntid.x;
  mad.lo.u32 %thread, %block, %threads, %thread;
  cvt.u64.u32 %i, %thread;
  mul.wide.u32 %step, %blocks, %threads;
  mov.u64 %untouched, 0;
  mov.u64 %unwritten, 0;
  mov.u64 %differing, 0;

Loop:
  setp.ge.u64 %p, %i, %count;
  @%p bra Report;
  mad.lo.u64 %atA, %i, %width, %adopted;
  mad.lo.u64 %atB, %i, %width, %checked;
  setp.eq.u64 %p, %width, 1;
  @%p ld.global.u8 %narrowA, [%atA];
  @%p ld.global.u8 %narrowB, [%atB];
  setp.eq.u64 %p, %width, 2;
  @%p ld.global.u16 %narrowA, [%atA];
  @%p ld.global.u16 %narrowB, [%atB];
  setp.eq.u64 %p, %width, 4;
  @%p ld.global.u32 %narrowA, [%atA];
  @%p ld.global.u32 %narrowB, [%atB];
  setp.eq.u64 %p, %width, 8;
  @%p ld.global.u64 %a, [%atA];
  @%p ld.global.u64 %b, [%atB];
  @!%p cvt.u64.u32 %a, %narrowA;
  @!%p cvt.u64.u32 %b, %narrowB;
  setp.eq.and.u64 %p, %a, %b, %excusesNan;
  @%p bra Next;

  setp.eq.u64 %isPoison, %b, %checkedPoison;
  @!%isPoison bra Written;
  setp.eq.u64 %p, %a, %adoptedPoison;
  @%p add.u64 %untouched, %untouched, 1;
  @%p bra Next;
  add.u64 %unwritten, %unwritten, 1;
  bra Differs;

Written:
  and.b64 %ma, %a, %magnitudeMask;
  and.b64 %mb, %b, %magnitudeMask;
  min.u64 %t, %ma, %mb;
  setp.ge.u64 %p, %t, %firstNan;
  @%p bra BothNan;
  setp.eq.u64 %p, %a, %b;
  @%p bra Next;
  max.u64 %t, %ma, %mb;
  setp.ge.u64 %p, %t, %firstSpecial;
  @%p bra Differs;
  shl.b64 %t, %ma, %shift;
  mov.b64 %x, %t;
  mul.f64 %x, %x, %scale;
  shl.b64 %t, %mb, %shift;
  mov.b64 %y, %t;
  mul.f64 %y, %y, %scale;
  fma.rn.f64 %allowed, %x, %relative, %absolute;
  xor.b64 %t, %a, %b;
  setp.gt.u64 %q, %t, %magnitudeMask;
  @%q neg.f64 %y, %y;
  sub.f64 %x, %x, %y;
  abs.f64 %x, %x;
  setp.le.f64 %p, %x, %allowed;
  @%p bra Next;
  bra Differs;

BothNan:
  @%excusesNan bra Next;

Differs:
  add.u64 %differing, %differing, 1;
  setp.ne.u64 %p, %differing, 1;
  @%p bra Next;
  atom.global.add.u64 %t, [%tally+24], 1;
  setp.ge.u64 %p, %t, 8;
  @%p bra Next;
  mad.lo.u64 %t, %t, 8, %tally;
  st.global.u64 [%t+32], %i;

Next:
  add.u64 %i, %i, %step;
  bra Loop;

Report:
  setp.ne.u64 %p, %untouched, 0;
  @%p atom.global.add.u64 %t, [%tally], %untouched;
  setp.ne.u64 %p, %unwritten, 0;
  @%p atom.global.add.u64 %t, [%tally+8], %unwritten;
  setp.ne.u64 %p, %differing, 0;
  @%p atom.global.add.u64 %t, [%tally+16], %differing;
  ret;
}

// Each block replaces one word, which numbers an element, by that element's bytes.
.visible .entry gather(.param .u64 start, .param .u64 width, .param .u64 words)
{
  .reg .pred %p;
  .reg .b32 %block, %byte;
  .reg .b64 %start, %width, %word, %element, %i, %at;

  ld.param.u64 %start, [start];
  ld.param.u64 %width, [width];
  ld.param.u64 %word, [words];
  mov.u32 %block, %ctaid.x;
  mad.wide.u32 %word, %block, 8, %word;
  ld.global.u64 %element, [%word];
  mad.lo.u64 %start, %element, %width, %start;
  mov.u64 %i, 0;
  st.global.u64 [%word], %i;
Byte:
  add.u64 %at, %start, %i;
  ld.global.u8 %byte, [%at];
  add.u64 %at, %word, %i;
  st.global.u8 [%at], %byte;
  add.u64 %i, %i, 1;
  setp.lt.u64 %p, %i, %width;
  @%p bra Byte;
  ret;
}
)ptx";

/// As it stands, that of an integer type: all values are special, so only equal ones agree.
struct Format {
  std::uint64_t magnitudeMask = 0, firstSpecial = 0, firstNan = 1;
  std::uint32_t shift = 0;
  double scale = 0;
};

Format formatOf(DType type) {
  if (!isFloat(type))
    return {};
  DType stored = type == DType::tf32 ? DType::f32 : type;
  int bits = storageBits(stored);
  // The bits of 1 are the exponent's bias, just above the mantissa.
  std::uint64_t one = encode(1.0, stored), mask = ~std::uint64_t{0} >> (65 - bits);
  int mantissaBits = std::countr_zero(one);
  std::uint64_t infinity = mask >> mantissaBits << mantissaBits;
  bool hasInfinity = type != DType::e4m3;
  return {mask, hasInfinity ? infinity : mask, hasInfinity ? infinity + 1 : mask,
          static_cast<std::uint32_t>(52 - mantissaBits),
          std::ldexp(1.0, 1023 - static_cast<int>(one >> mantissaBits))};
}

} // namespace

std::string_view Comparer::ptx() { return source; }

Comparer::Comparer(const runtime::Device &device)
    : device(device), tally(device, sizeof(Tally)), gathered(device, 0) {
  runtime::Device::Scope scope(device);
  const runtime::Driver &driver = device.driver();
  CUmodule module = nullptr;
  check(driver, driver.cuModuleLoadDataEx(&module, source.data(), 0, nullptr, nullptr),
        "loading the comparison");
  for (auto [function, name] : {std::pair(&comparing, "compare"), {&gathering, "gather"}})
    check(driver, driver.cuModuleGetFunction(function, module, name), "loading the comparison");
}

Finding Comparer::compare(CUdeviceptr adopted, CUdeviceptr checked, std::int64_t count, DType type,
                          const Probe &probe) {
  runtime::Device::Scope scope(device);
  const runtime::Driver &driver = device.driver();
  std::uint64_t width = storageBits(type) / 8, eachByte = 0x0101010101010101 >> (64 - 8 * width);
  std::uint64_t poisons[] = {adoptedPoison * eachByte, checkedPoison(type) * eachByte};
  Format format = formatOf(type);
  CUdeviceptr tallyAddress = tally.address();
  double absolute = probe.absolute, relative = probe.relative;
  std::uint32_t suspectsNan = probe.suspectsNan;
  void *arguments[] = {&adopted,
                       &checked,
                       &count,
                       &tallyAddress,
                       &width,
                       &poisons[0],
                       &poisons[1],
                       &format.magnitudeMask,
                       &format.firstSpecial,
                       &format.firstNan,
                       &format.shift,
                       &format.scale,
                       &absolute,
                       &relative,
                       &suspectsNan};
  auto blocks = static_cast<unsigned>(std::clamp<std::int64_t>(
      count / (8 * threadsPerBlock), 1, device.facts().smCount * blocksPerSm));
  CUlaunchConfig launch{blocks, 1, 1, threadsPerBlock, 1, 1};
  tally.fill(0);
  check(driver, driver.cuLaunchKernelEx(&launch, comparing, arguments, nullptr),
        "comparing outputs");
  device.synchronize();

  Tally found{};
  tally.read(std::as_writable_bytes(std::span(&found, 1)));
  return {.untouched = found.untouched,
          .unwritten = found.unwritten,
          .differing = found.differing,
          .suspects = {found.suspects,
                       found.suspects + std::min<std::size_t>(found.suspectCount, suspectLimit)}};
}

std::vector<std::uint64_t> Comparer::gather(CUdeviceptr start, DType type,
                                            std::span<const std::int64_t> elements) {
  std::vector<std::uint64_t> bits(elements.size());
  if (elements.empty())
    return bits;
  runtime::Device::Scope scope(device);
  if (gathered.size() < elements.size_bytes())
    gathered = runtime::DeviceBuffer(device, elements.size_bytes());
  gathered.write(std::as_bytes(elements));
  std::uint64_t width = storageBits(type) / 8;
  CUdeviceptr words = gathered.address();
  void *arguments[] = {&start, &width, &words};
  CUlaunchConfig launch{static_cast<unsigned>(elements.size()), 1, 1, 1, 1, 1};
  check(device.driver(), device.driver().cuLaunchKernelEx(&launch, gathering, arguments, nullptr),
        "reading samples");
  gathered.read(std::as_writable_bytes(std::span(bits)));
  return bits;
}

} // namespace heddle::tuner
