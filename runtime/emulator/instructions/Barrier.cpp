// Barriers of a warp, a block and a cluster; mbarriers; fences.

#include "runtime/emulator/Grid.h"
#include "runtime/emulator/instructions/Instructions.h"
#include "runtime/emulator/instructions/Place.h"

namespace heddle::emulator {
namespace {

/// Keys under which lanes meet that are at different instructions. No program counter is so high.
constexpr uint32_t warpBarrierKey = UINT32_MAX, namedBarrierKey = UINT32_MAX - 64;

void decodeWarpBarrier(Decoder &d) {
  d.expect("sync");
  d.emit([members = d.source()](Warp &warp, Mask lanes) {
    Mask everyone = 0;
    for (int lane : EachLane{lanes})
      everyone |= static_cast<Mask>(warp[members][lane]);
    warp.resume(warp.meetAnywhere(lanes, everyone, warpBarrierKey));
  });
}

NamedBarrier &arriveAtNamedBarrier(Warp &warp, uint32_t name, uint32_t count) {
  NamedBarrier &barrier = warp.block.barriers[name];
  if (count % warpSize)
    fault(misusedBarrier, "barrier ", name, " cannot count ", count, " threads");
  uint32_t everyone = warp.block.warps.size() * warpSize;
  if (barrier.arrivedThreads &&
      (count ? count : everyone) != (barrier.expectedThreads ? barrier.expectedThreads : everyone))
    fault(misusedBarrier, "warps disagree on how many threads barrier ", name, " counts");
  barrier.expectedThreads = count;
  barrier.arrivedThreads += warpSize;
  warp.release(barrier.clock);
  return barrier;
}

void decodeNamedBarrier(Decoder &d) {
  enum Mode : uint8_t { Sync, Arrive, Reduce };
  d.take("cta");
  bool isAligned = d.take("aligned") || d.opcode == "bar";
  int mode = d.expectOneOf({"sync", "arrive", "red"});
  int tally = mode == Reduce ? d.expectOneOf({"popc", "and", "or"}) : 0;
  d.takeOptionalType();
  Slot result = mode == Reduce ? d.destination() : sinkSlot, nameSlot = d.source();
  Slot count = d.operandsLeft() > (mode == Reduce) ? d.source() : d.constant(0);
  Condition vote = mode == Reduce ? d.condition() : Condition{};
  d.emit([=](Warp &warp, Mask lanes) {
    int lane = firstLane(lanes);
    auto name = static_cast<uint32_t>(warp[nameSlot][lane]);
    if (name >= warp.block.barriers.size())
      fault(misusedBarrier, "there is no barrier ", name);
    lanes = isAligned || mode == Reduce
                ? warp.meet(lanes)
                : warp.meetAnywhere(lanes, allLanes, namedBarrierKey + name);
    if (!lanes)
      return;
    NamedBarrier &barrier = arriveAtNamedBarrier(warp, name, warp[count][lane]);
    if (mode == Reduce) {
      barrier.voters += std::popcount(lanes);
      barrier.ayes += std::popcount(lanes & vote.lanes(warp));
      barrier.tellers.emplace_back([=, &warp](uint32_t voters, uint32_t ayes) {
        std::fill_n(warp[result], warpSize,
                    std::array<Word, 3>{ayes, ayes == voters, ayes > 0}[tally]);
      });
    }
    if (mode == Arrive)
      warp.resume(lanes);
    else
      barrier.await(warp, lanes);
    warp.block.completeIfDone(barrier);
  });
}

void arriveAtClusterBarrier(Warp &warp, Mask lanes) {
  Cluster &cluster = warp.block.cluster;
  if (lanes & warp.inClusterBarrier)
    fault(misusedBarrier, "a second arrival at the cluster's barrier with no wait between");
  warp.inClusterBarrier |= lanes;
  cluster.arrivedThreads += std::popcount(lanes);
  warp.release(cluster.barrier.clock);
  cluster.completeBarrierIfDone();
}

void waitAtClusterBarrier(Warp &warp, Mask lanes) {
  Cluster &cluster = warp.block.cluster;
  if (lanes & ~warp.inClusterBarrier)
    fault(misusedBarrier, "a wait at the cluster's barrier with no arrival before it");
  Mask through = lanes & warp.throughClusterBarrier;
  warp.clock.join(cluster.completedBarrier);
  warp.inClusterBarrier &= ~through;
  warp.throughClusterBarrier &= ~through;
  if (lanes != through)
    cluster.barrier.await(warp, lanes & ~through);
}

void decodeClusterBarrier(Decoder &d) {
  d.needs(90);
  bool waits = d.expectOneOf({"arrive", "wait"}), isAligned = d.take("aligned");
  d.takeOrdering();
  d.emit([=](Warp &warp, Mask lanes) {
    if (isAligned)
      lanes = warp.meet(lanes);
    if (lanes)
      (waits ? waitAtClusterBarrier : arriveAtClusterBarrier)(warp, lanes);
  });
}

Mbarrier &mbarrierAt(Warp &warp, int lane, const Address &address) {
  Place place(warp, lane, address, 8);
  return place.sharedOwner().mbarrier(place.offset, warp);
}

void decodeArrive(Decoder &d, Space space, bool drops) {
  bool expectsBytes = d.take("expect_tx");
  d.take("noComplete");
  Slot state = d.destination();
  Address address = d.address(space);
  Slot bytes = expectsBytes ? d.source() : sinkSlot;
  Slot count = d.operandsLeft() ? d.source() : d.constant(1);
  if (expectsBytes)
    d.needs(90);
  d.emitForEachLane([=](Warp &warp, int lane) {
    Mbarrier &barrier = mbarrierAt(warp, lane, address);
    auto arrivals = static_cast<uint32_t>(warp[count][lane]);
    if (expectsBytes)
      barrier.expectBytes(static_cast<uint32_t>(warp[bytes][lane]));
    if (drops)
      barrier.drop(arrivals);
    warp[state][lane] = barrier.phase();
    warp.release(barrier.arrivals);
    barrier.arrive(arrivals);
  });
}

/// A wait that fails blocks rather than spins, which a GPU's `try_wait` may do as well.
void decodeWait(Decoder &d, Space space) {
  bool byParity = d.take("parity");
  Slot result = d.destination();
  Address address = d.address(space);
  Slot phase = d.source();
  if (d.operandsLeft())
    d.source();
  d.emit([=](Warp &warp, Mask lanes) {
    while (lanes) {
      int lane = warp.culprit = firstLane(lanes);
      Mask alike = 0;
      for (int other : EachLane{lanes})
        alike |= Mask{address.of(warp, other) == address.of(warp, lane) &&
                      warp[phase][other] == warp[phase][lane]}
                 << other;
      lanes &= ~alike;
      Place place(warp, lane, address, 8);
      if (&place.sharedOwner() != &warp.block)
        fault(misusedBarrier, "a thread can wait only on an mbarrier of its own block");
      Mbarrier &barrier = warp.block.mbarrier(place.offset, warp);
      bool isDone = byParity ? (barrier.phase() ^ warp[phase][lane]) & 1
                             : barrier.phase() != static_cast<uint32_t>(warp[phase][lane]);
      Mask answered = isDone ? alike : alike & warp.timedOut;
      if (isDone)
        warp.clock.join(barrier.completed);
      for (int other : EachLane{answered})
        warp[result][other] = isDone;
      warp.timedOut &= ~alike;
      if (answered != alike)
        barrier.await(warp, alike & ~answered);
    }
  });
}

void decodeMbarrier(Decoder &d) {
  enum Form : uint8_t { Init, Inval, Expect, Complete, Arrive, Drop, TestWait, TryWait };
  int form = d.expectOneOf({"init", "inval", "expect_tx", "complete_tx", "arrive", "arrive_drop",
                            "test_wait", "try_wait"});
  Space space = d.takeSpace();
  d.takeOrdering();
  d.takeType();
  if (form == Expect || form == Complete || form == TryWait)
    d.needs(90);
  if (form == Arrive || form == Drop)
    return decodeArrive(d, space, form == Drop);
  if (form == TestWait || form == TryWait)
    return decodeWait(d, space);
  Address address = d.address(space);
  Slot operand = form == Inval ? sinkSlot : d.source();
  d.emitForEachLane([=](Warp &warp, int lane) {
    Place place(warp, lane, address, 8);
    int64_t count = static_cast<uint32_t>(warp[operand][lane]);
    Word nothing = 0;
    if (form == Init)
      place.sharedOwner().initializeMbarrier(place.offset, count, warp);
    else if (form == Inval)
      place.store(&nothing, warp.accessor());
    else
      mbarrierAt(warp, lane, address).expectBytes(form == Expect ? count : -count);
  });
}

void decodeFence(Decoder &d) {
  if (d.take("proxy")) {
    d.needs(90);
    bool coversShared = d.expectOneOf({"alias", "async"}) == 1 && d.takeSpace() != Space::Global;
    d.emit([=](Warp &warp, Mask) {
      if (coversShared)
        warp.clock.fence();
      warp.tick();
    });
    return;
  }
  // Barriers already carry the initialisation of mbarriers here, even relaxed ones.
  bool ordersAccesses = !d.take("mbarrier_init");
  d.takeOrdering();
  d.take("gl");
  d.takePrefixed("sync_restrict::");
  d.emit([=](Warp &warp, Mask) {
    if (ordersAccesses)
      warp.synchroniseThroughMemory();
  });
}

} // namespace

bool decodeBarrier(Decoder &d) {
  std::string_view op = d.opcode;
  if (op == "bar" && d.take("warp"))
    decodeWarpBarrier(d);
  else if (op == "barrier" && d.take("cluster"))
    decodeClusterBarrier(d);
  else if (op == "bar" || op == "barrier")
    decodeNamedBarrier(d);
  else if (op == "mbarrier")
    decodeMbarrier(d);
  else if (op == "fence" || op == "membar")
    decodeFence(d);
  else
    return false;
  return true;
}

} // namespace heddle::emulator
