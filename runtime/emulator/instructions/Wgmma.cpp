// The asynchronous matrix instructions of a warpgroup.
//
// The four warps meet at each `wgmma`, and the last to come computes it. No correct kernel can tell
// that this is early: the registers are marked, and the shared memory stamped, as in flight until a
// `wgmma.wait_group` covers the product.

#include "runtime/emulator/Grid.h"
#include "runtime/emulator/TensorMap.h"
#include "runtime/emulator/instructions/Instructions.h"
#include "runtime/emulator/instructions/Product.h"

#include <cstring>

namespace heddle::emulator {
namespace {

/// A matrix in shared memory is made of atoms: 8 lines, each as long as the swizzle's span. A line
/// runs along the major dimension. The two offsets step from atom to atom:
///
///                          along M or N     along K
///   K-major                stride           leading
///   MN-major, no swizzle   stride           leading
///   MN-major, swizzled     leading          stride
struct Descriptor {
  explicit Descriptor(Word bits)
      : start(field(bits, 0)), leading(field(bits, 16)), stride(field(bits, 32)),
        firstLine(bits >> 49 & 7), span(std::array{16, 128, 64, 32}[bits >> 62]) {}

  static uint32_t field(Word bits, int shift) { return (bits >> shift & lowBits(14)) * chunkBytes; }

  /// The address of the chunk that is `byte` bytes along line `line`.
  uint32_t addressOf(uint32_t line, uint32_t byte, bool isKMajor) const {
    bool isSwapped = !isKMajor && span == chunkBytes;
    return swizzle(start + line % 8 * span + byte % span +
                       line / 8 * (isSwapped ? leading : stride) +
                       byte / span * (isSwapped ? stride : leading),
                   span, firstLine);
  }

  uint32_t start, leading, stride, firstLine, span;
};

/// A part of an operand to read: `count` rows of A or columns of B from `first`, all `depth` deep.
struct Panel {
  int first, count, depth;
  int step, depthStep; ///< In the array that receives it.
};

void readPanel(SharedMemory &shared, const Descriptor &descriptor, bool isKMajor, Type type,
               const Panel &panel, const Accessor &reader, float *to) {
  int perChunk = static_cast<int>(chunkBytes) * 8 / type.bits;
  int stride = isKMajor ? panel.depthStep : panel.step;
  for (int i = 0; i < panel.count; i += isKMajor ? 1 : perChunk) {
    for (int k = 0; k < panel.depth; k += isKMajor ? perChunk : 1) {
      uint32_t address = isKMajor
                             ? descriptor.addressOf(panel.first + i, k * type.bits / 8, true)
                             : descriptor.addressOf(k, (panel.first + i) * type.bits / 8, false);
      std::array<Word, 2> words;
      std::memcpy(words.data(), shared.at(address, chunkBytes), chunkBytes);
      shared.noteRead(address, chunkBytes, reader);
      float *first = to + i * panel.step + k * panel.depthStep;
      unpack(type, words[0], 64, first, stride);
      unpack(type, words[1], 64, first + perChunk / 2 * stride, stride);
    }
  }
}

class Wgmma {
public:
  explicit Wgmma(Decoder &d) : form(d) {
    auto [m, n, k] = form.shape;
    bool isOddN = !form.a.isFloat() && n > 32 && n % 16;
    if (m != 64 || form.storedK() * form.a.bits != 256 || form.a.bits == 4 || form.a.bits == 64 ||
        isOddN)
      d.reject("the shape is unknown for these types");
    accumulator = d.destinations(form.registersOf(16 * n, form.result));
    isAInRegisters = d.peek().kind == syntax::Operand::List;
    a = d.sources(u64Type, isAInRegisters ? 4 : 1);
    b = d.source(u64Type);
    form.takeMetadata(d);
    accumulates = d.condition();
    for (int operand = 0; operand < 2 && form.a.isFloat(); ++operand) {
      int64_t sign = d.immediate();
      if (sign != 1 && sign != -1)
        d.reject("an operand's scale must be 1 or -1");
      scale *= static_cast<float>(sign);
    }
    if (form.a.bits == 16) {
      isAKMajor = isAInRegisters || d.immediate() == 0;
      isBKMajor = d.immediate() == 0;
    }
  }

  void operator()(Warp &warp, Mask lanes) const {
    if (!warp.meetWhole(lanes))
      return;
    if (!warp.products.isFenced)
      fault(illegalUse, "no wgmma.fence comes before the first wgmma");
    size_t number = warp.index / warpsPerWarpgroup;
    if ((number + 1) * warpsPerWarpgroup > warp.block.warps.size())
      fault(illegalUse, "the warp is not in a whole warpgroup");
    Warpgroup &group = warp.block.warpgroups[number];
    if (group.waiters.empty())
      group.pc = warp.pc;
    if (group.pc != warp.pc)
      fault(illegalUse, "another warp of the warpgroup is at another wgmma, at ",
            warp.grid.kernel.quote(group.pc));
    group.await(warp, allLanes);
    if (group.waiters.size() < warpsPerWarpgroup)
      return;
    if (!group.agent)
      group.agent = warp.block.cluster.addAgent(
          {"a wgmma of warpgroup ", static_cast<uint32_t>(number), warp.block.rank});
    issue(group, warp);
    group.resumeAll();
  }

private:
  static Descriptor commonDescriptor(const Warpgroup &group, Slot slot) {
    Word bits = (*group.waiters[0].first)[slot][0];
    for (auto [member, lanes] : group.waiters)
      if (std::count((*member)[slot], (*member)[slot] + warpSize, bits) != warpSize)
        fault(illegalUse, "the threads of the warpgroup give different descriptors");
    return Descriptor(bits);
  }

  void issue(Warpgroup &group, Warp &last) const {
    static thread_local std::vector<float> left, right;
    auto [m, n, k] = form.shape;
    int storedK = form.storedK();
    left.resize(std::max<size_t>(left.size(), size_t{16} * storedK));
    right.resize(std::max<size_t>(right.size(), static_cast<size_t>(k) * n));
    SharedMemory &shared = last.block.shared;
    uint32_t time = last.products.issued + 1, pc = last.pc;

    // Each warp reads all of B, so all four must know it to be ready.
    Clock knownToAll = last.clock, knownToAny;
    for (auto [member, lanes] : group.waiters) {
      knownToAll.intersect(member->clock);
      member->release(knownToAny);
    }
    knownToAny.learn(group.agent, time);
    readPanel(shared, commonDescriptor(group, b), isBKMajor, form.b, {0, n, k, 1, n},
              {knownToAll, group.agent, time, pc, Accessor::Proxy}, right.data());

    for (auto [member, lanes] : group.waiters) {
      if (isAInRegisters)
        gatherA(form, *member, a, left.data());
      else
        readPanel(shared, commonDescriptor(group, a[0]), isAKMajor, form.a,
                  {member->index % warpsPerWarpgroup * 16, 16, storedK, storedK, 1},
                  {member->clock, group.agent, time, pc, Accessor::Proxy}, left.data());
      markInFlight(*member, time);
      multiply(form, *member, left.data(), right.data(), scale,
               accumulates.lanes(*member) ? &accumulator : nullptr, accumulator);
      member->products.issued = time;
      member->products.clock = knownToAny;
    }
  }

  void markInFlight(Warp &warp, uint32_t time) const {
    Products &products = warp.products;
    for (size_t i = 0; i < a.size() && isAInRegisters; ++i) {
      if (products.uses[a[i]].isAccumulator && products.uses[a[i]].product > products.awaited)
        fault(registerInFlight, warp.grid.kernel.slotNames[a[i]],
              " is an operand before a wgmma.wait_group covers the wgmma that writes it");
      products.uses[a[i]] = {time, false};
    }
    for (Slot slot : accumulator)
      products.uses[slot] = {time, true};
  }

  ProductForm form;
  std::vector<Slot> accumulator, a;
  Slot b;
  Condition accumulates{};
  float scale = 1;
  bool isAInRegisters, isAKMajor = true, isBKMajor = true;
};

void waitForGroups(Warp &warp, size_t left) {
  Products &products = warp.products;
  if (products.groups.size() <= left)
    return;
  auto end = products.groups.end() - static_cast<ptrdiff_t>(left);
  products.awaited = end[-1].last;
  warp.clock.join(end[-1].clock);
  products.groups.erase(products.groups.begin(), end);
}

} // namespace

bool decodeWgmma(Decoder &d) {
  enum Form : uint8_t { Multiply, Fence, Commit, Wait };
  if (d.opcode != "wgmma")
    return false;
  d.needs(90, true);
  int form = d.expectOneOf({"mma_async", "fence", "commit_group", "wait_group"});
  if (form == Multiply) {
    d.instruction.role = Instruction::Accumulates;
    d.emit(Wgmma(d));
    return true;
  }
  d.expect("sync");
  d.expect("aligned");
  d.emit([form, left = form == Wait ? d.immediate() : 0](Warp &warp, Mask lanes) {
    if (!warp.meetWhole(lanes))
      return;
    if (form == Fence)
      warp.products.isFenced = true;
    else if (form == Commit)
      warp.products.groups.push_back({warp.products.issued, warp.products.clock});
    else
      waitForGroups(warp, left);
  });
  return true;
}

} // namespace heddle::emulator
