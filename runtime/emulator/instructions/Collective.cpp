// Instructions by which the lanes of a warp exchange values.

#include "runtime/emulator/instructions/Instructions.h"

namespace heddle::emulator {
namespace {

struct Outcome {
  Word value;
  bool flag = false;
};

/// Takes the member mask, which comes last. Once the members have met, `compute(warp, lane,
/// members)` gives each its results.
template <typename Compute>
void emitCollective(Decoder &d, std::pair<Slot, Slot> results, Compute compute) {
  d.expect("sync");
  d.emit([=, members = d.source()](Warp &warp, Mask lanes) {
    Mask everyone = 0;
    for (int lane : EachLane{lanes})
      everyone |= static_cast<Mask>(warp[members][lane]);
    lanes = warp.meet(lanes, everyone);
    std::array<Outcome, warpSize> outcomes;
    for (int lane : EachLane{lanes})
      outcomes[lane] = compute(warp, lane, lanes & static_cast<Mask>(warp[members][lane]));
    for (int lane : EachLane{lanes}) {
      warp[results.first][lane] = outcomes[lane].value;
      warp[results.second][lane] = outcomes[lane].flag;
    }
  });
}

void decodeShuffle(Decoder &d) {
  int mode = d.expectOneOf({"up", "down", "bfly", "idx"});
  d.takeType();
  std::pair<Slot, Slot> results = d.destinationPair();
  Slot value = d.source(f32Type), operand = d.source(), limits = d.source();
  emitCollective(d, results, [=](Warp &warp, int lane, Mask members) {
    int b = static_cast<int>(warp[operand][lane] & 31), c = static_cast<int>(warp[limits][lane]);
    int segment = c >> 8 & 31, first = lane & segment, bound = first | (c & 31 & ~segment);
    int from = std::array{lane - b, lane + b, lane ^ b, first | (b & ~segment)}[mode];
    bool isInRange = mode == 0 ? from >= bound : from <= bound;
    from = isInRange ? from : lane;
    // A lane that takes no part gives no defined value.
    return Outcome{contains(members, from) ? warp[value][from] : lowBits(64), isInRange};
  });
}

void decodeVote(Decoder &d) {
  int mode = d.expectOneOf({"all", "any", "uni", "ballot"});
  d.takeType();
  std::pair<Slot, Slot> results = d.destinationPair();
  emitCollective(d, results, [mode, vote = d.condition()](Warp &warp, int, Mask members) {
    Mask ayes = vote.lanes(warp) & members;
    return Outcome{
        std::array<Word, 4>{ayes == members, ayes != 0, ayes == members || ayes == 0, ayes}[mode]};
  });
}

void decodeMatch(Decoder &d) {
  bool needsAll = d.expectOneOf({"any", "all"});
  Type type = d.takeType();
  std::pair<Slot, Slot> results = d.destinationPair();
  emitCollective(d, results, [=, value = d.source(type)](Warp &warp, int lane, Mask members) {
    Mask alike = 0;
    for (int other : EachLane{members})
      alike |= Mask{type.extend(warp[value][other] ^ warp[value][lane]) == 0} << other;
    return Outcome{needsAll && alike != members ? 0 : alike, alike == members};
  });
}

void decodeReduce(Decoder &d) {
  auto reduction = static_cast<Reduction>(d.expectOneOf({"add", "min", "max", "and", "or", "xor"}));
  Type type = d.takeType();
  std::pair<Slot, Slot> results = d.destinationPair();
  emitCollective(d, results, [=, value = d.source(type)](Warp &warp, int lane, Mask members) {
    Word total = warp[value][lane];
    for (int other : EachLane{members & ~(Mask{1} << lane)})
      total = reduce(reduction, type, total, warp[value][other]);
    return Outcome{total};
  });
}

void decodeElect(Decoder &d) {
  d.needs(90);
  emitCollective(d, d.destinationPair(), [](Warp &, int lane, Mask members) {
    return Outcome{static_cast<Word>(firstLane(members)), lane == firstLane(members)};
  });
}

void decodeActiveMask(Decoder &d) {
  d.takeType();
  d.emit([result = d.destination()](Warp &warp, Mask lanes) {
    for (int lane : EachLane{lanes})
      warp[result][lane] = lanes;
  });
}

} // namespace

bool decodeCollective(Decoder &d) {
  static constexpr std::pair<std::string_view, void (*)(Decoder &)> instructions[] = {
      {"shfl", decodeShuffle}, {"vote", decodeVote},   {"match", decodeMatch},
      {"redux", decodeReduce}, {"elect", decodeElect}, {"activemask", decodeActiveMask}};
  for (auto [name, decode] : instructions)
    if (name == d.opcode)
      decode(d);
  return d.instruction.action != nullptr;
}

} // namespace heddle::emulator
