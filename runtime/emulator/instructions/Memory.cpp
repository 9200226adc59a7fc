// Loads, stores, atomics and the conversion of addresses.

#include "runtime/emulator/Grid.h"
#include "runtime/emulator/instructions/Instructions.h"
#include "runtime/emulator/instructions/Place.h"

#include <cstring>

namespace heddle::emulator {
namespace {

/// The modifiers that all accesses share.
struct Access {
  explicit Access(Decoder &d, bool isAtomic = false) : space(d.takeSpace()), type(d.takeType()) {
    auto [isStrong, isOrdering] = d.takeOrdering();
    kind = isStrong || isAtomic ? Accessor::Strong : Accessor::Plain;
    synchronises = isOrdering;
    count = size_t{1} << (1 + d.takeOneOf({"v2", "v4", "v8"}));
    d.takeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
    d.take("nc");
    hasPolicy = d.take("L2::cache_hint");
    while (!d.takePrefixed("L1::").empty() || !d.takePrefixed("L2::").empty())
      continue;
    if (type.bits < 8 || bytes() > 16)
      d.reject("an access has 1 to 16 bytes");
  }

  uint32_t bytes() const { return count * type.bytes(); }

  void takePolicy(Decoder &d) const {
    if (hasPolicy)
      d.source(u64Type);
  }

  void gather(const Warp &warp, int lane, const std::vector<Slot> &from, uint8_t *to) const {
    for (size_t i = 0; i < count; ++i)
      std::memcpy(to + i * type.bytes(), &warp[from[i]][lane], sizeof(Word));
  }

  Word element(const uint8_t *from, size_t i) const {
    Word word;
    std::memcpy(&word, from + i * type.bytes(), sizeof word);
    return type.count == 1 ? type.extend(word) : word;
  }

  void synchronise(Warp &warp) const {
    if (synchronises)
      warp.synchroniseThroughMemory();
  }

  Space space;
  Type type;
  size_t count;
  Accessor::Kind kind;
  bool synchronises, hasPolicy;
};

/// The widest access, and room to move its last element as a whole word.
using Buffer = std::array<uint8_t, 16 + sizeof(Word)>;

void decodeLoad(Decoder &d) {
  Access access(d);
  std::vector<Slot> results = d.destinations(access.count);
  Address address = d.address(access.space);
  access.takePolicy(d);
  d.emitForEachLane([=](Warp &warp, int lane) {
    Buffer buffer{};
    Place(warp, lane, address, access.bytes()).load(buffer.data(), warp.accessor(access.kind));
    for (size_t i = 0; i < access.count; ++i)
      warp[results[i]][lane] = access.element(buffer.data(), i);
    access.synchronise(warp);
  });
}

void decodeStore(Decoder &d) {
  Access access(d);
  Address address = d.address(access.space);
  std::vector<Slot> values = d.sources(access.type, access.count);
  access.takePolicy(d);
  d.emitForEachLane([=](Warp &warp, int lane) {
    Buffer buffer;
    access.gather(warp, lane, values, buffer.data());
    Place(warp, lane, address, access.bytes()).store(buffer.data(), warp.accessor(access.kind));
    access.synchronise(warp);
  });
}

/// `st.async` and `red.async`, which signal an mbarrier beside their destination.
void decodeAsyncStore(Decoder &d) {
  d.needs(90);
  d.expect("mbarrier::complete_tx::bytes");
  std::optional<Reduction> reduction = d.takeReduction();
  Access access(d);
  Address address = d.address(access.space);
  std::vector<Slot> values = d.sources(access.type, access.count);
  Address signal = d.address(access.space);
  d.emitForEachLane([=](Warp &warp, int lane) {
    Place place(warp, lane, address, access.bytes()), barrierPlace(warp, lane, signal, 8);
    if (&place.sharedOwner() != barrierPlace.block)
      fault(misusedBarrier, "the mbarrier is not in the block that is written");
    Mbarrier &barrier = place.block->mbarrier(barrierPlace.offset, warp);
    place.block->shared.noteWrite(place.offset, place.size,
                                  {warp.clock, barrier.agent, barrier.time, warp.pc,
                                   reduction ? Accessor::Strong : Accessor::Proxy});
    Buffer buffer{};
    access.gather(warp, lane, values, buffer.data());
    warp.release(barrier.arrivals);
    barrier.beginCopy();
    warp.grid.defer(warp, [=, &barrier] {
      place.block->requireRunning();
      reduceInto(place.bytes, buffer.data(), place.size, reduction, access.type);
      barrier.endCopy(place.size);
    });
  });
}

void flushFloats(Buffer &buffer, uint32_t size) {
  for (uint32_t at = 0; at < size; at += sizeof(float)) {
    float value;
    std::memcpy(&value, &buffer[at], sizeof value);
    value = static_cast<float>(f32Format.flush(value));
    std::memcpy(&buffer[at], &value, sizeof value);
  }
}

void decodeAtomic(Decoder &d) {
  std::optional<Reduction> reduction = d.takeReduction();
  if (!reduction)
    d.expect("cas");
  d.take("noftz");
  Access access(d, true);
  std::vector<Slot> results =
      d.opcode == "atom" ? d.destinations(access.count) : std::vector(access.count, sinkSlot);
  Address address = d.address(access.space);
  Slot expected = reduction ? sinkSlot : d.source(access.type);
  std::vector<Slot> values = d.sources(access.type, access.count);
  access.takePolicy(d);
  d.emitForEachLane([=](Warp &warp, int lane) {
    Place place(warp, lane, address, access.bytes());
    Buffer old{}, operand;
    place.load(old.data(), warp.accessor(access.kind));
    access.gather(warp, lane, values, operand.data());
    Buffer updated = old;
    // In global memory, the atomic sum of floats flushes subnormal inputs and results.
    bool flushes = access.type.format == &f32Format && place.space == Space::Global;
    if (flushes) {
      flushFloats(updated, place.size);
      flushFloats(operand, place.size);
    }
    if (reduction || access.element(old.data(), 0) == access.type.extend(warp[expected][lane]))
      reduceInto(updated.data(), operand.data(), place.size, reduction, access.type);
    if (flushes)
      flushFloats(updated, place.size);
    place.store(updated.data(), warp.accessor(access.kind));
    for (size_t i = 0; i < access.count; ++i)
      warp[results[i]][lane] = access.element(old.data(), i);
    access.synchronise(warp);
  });
}

void decodeConvertAddress(Decoder &d) {
  bool isToSpace = d.take("to");
  uint64_t window = windowOf(d.takeSpace());
  d.takeType();
  Slot result = d.destination();
  d.emitForEachLane([=, from = d.address(Space::Generic)](Warp &warp, int lane) {
    warp[result][lane] = from.of(warp, lane) + (isToSpace ? -window : window);
  });
}

void decodeTestSpace(Decoder &d) {
  d.lanewise(u64Type, [window = windowOf(d.takeSpace())](Word a) -> Word {
    return window ? (a & ~lowBits(32)) == window : a < windowOf(Space::Shared);
  });
}

/// `mapa` and `getctarank`.
void decodeRank(Decoder &d) {
  d.needs(90);
  d.takeSpace();
  Type type = d.takeType();
  if (d.opcode == "getctarank")
    d.lanewise(type, [](Word a) { return a >> rankShift & 0xff; });
  else
    d.lanewise(type, [](Word a, Word rank) {
      return (a & ~(Word{0xff} << rankShift)) | (rank & 0xff) << rankShift;
    });
}

} // namespace

bool decodeMemory(Decoder &d) {
  std::string_view op = d.opcode;
  if (op == "ld" || op == "ldu")
    decodeLoad(d);
  else if ((op == "st" || op == "red") && d.take("async"))
    decodeAsyncStore(d);
  else if (op == "st")
    decodeStore(d);
  else if (op == "atom" || op == "red")
    decodeAtomic(d);
  else if (op == "cvta")
    decodeConvertAddress(d);
  else if (op == "isspacep")
    decodeTestSpace(d);
  else if (op == "mapa" || op == "getctarank")
    decodeRank(d);
  else
    return false;
  return true;
}

} // namespace heddle::emulator
