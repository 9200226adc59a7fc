#include "runtime/emulator/Mbarrier.h"

#include "runtime/emulator/Warp.h"

namespace heddle::emulator {

static constexpr int64_t largestCount = (1 << 20) - 1;

void Mbarrier::initialize(uint32_t count) {
  if (count == 0 || count > largestCount)
    fault(misusedBarrier, "an mbarrier cannot count ", count, " arrivals");
  if (copiesInFlight || !waiters.empty())
    fault(misusedBarrier, "initialised again while in use: ", describe());
  expected = pending = count;
  pendingBytes = 0;
  firstTime = time;
}

void Mbarrier::arrive(uint32_t count) {
  if (count > pending)
    fault(misusedBarrier, "more arrivals than are pending at ", describe());
  pending -= count;
  completeIfDone();
}

void Mbarrier::expectBytes(int64_t count) {
  pendingBytes += count;
  if (std::abs(pendingBytes) > largestCount)
    fault(misusedBarrier, "the byte count overflows at ", describe());
  completeIfDone();
}

void Mbarrier::endCopy(uint32_t count) {
  --copiesInFlight;
  expectBytes(-int64_t{count});
}

void Mbarrier::completeIfDone() {
  if (pending == 0 && pendingBytes < 0)
    fault(misusedBarrier, "more bytes landed than were expected at ", describe());
  if (pending || pendingBytes)
    return;
  if (copiesInFlight)
    fault(misusedBarrier, "too few bytes were expected: a copy is still in flight at the end of ",
          describe());
  arrivals.learn(agent, time++);
  completed = arrivals;
  pending = expected;
  for (auto [warp, lanes] : waiters)
    warp->retry(lanes);
  waiters.clear();
}

void Mbarrier::await(Warp &warp, Mask lanes) {
  warp.suspend(lanes);
  waiters.emplace_back(&warp, lanes);
}

void Mbarrier::timeOut() {
  for (auto [warp, lanes] : waiters) {
    warp->timedOut |= lanes;
    warp->retry(lanes);
  }
  waiters.clear();
}

bool Mbarrier::isAwaitedBy(const Warp &warp, int lane) const {
  return std::ranges::any_of(
      waiters, [&](auto waiter) { return waiter.first == &warp && contains(waiter.second, lane); });
}

std::string Mbarrier::describe() const {
  return concat("phase ", phase(), " of the mbarrier at ", Hex{offset}, ", with ", pending, " of ",
                expected, " arrivals and ", pendingBytes, " bytes pending");
}

} // namespace heddle::emulator
