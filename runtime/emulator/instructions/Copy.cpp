// Asynchronous copies: `cp.async`, and the bulk copies with and without a tensor map.
//
// A copy is checked and stamped when it is issued, and moves its bytes when it lands.

#include "runtime/emulator/Grid.h"
#include "runtime/emulator/TensorMap.h"
#include "runtime/emulator/instructions/Instructions.h"
#include "runtime/emulator/instructions/Place.h"

#include <cstring>

namespace heddle::emulator {
namespace {

CopyQueue &queueOf(Warp &warp, int lane, bool isBulk) {
  CopyQueue &queue = (isBulk ? warp.bulkCopies : warp.copies)[lane];
  if (!queue.agent)
    queue.agent = warp.block.cluster.addAgent(
        {isBulk ? "a bulk copy of thread " : "a cp.async of thread ",
         static_cast<uint32_t>(warp.index * warpSize + lane), warp.block.rank});
  return queue;
}

void enqueue(Warp &warp, CopyQueue &queue, std::function<void()> land) {
  queue.inFlight.push_back(std::move(land));
  queue.lastPc = warp.pc;
  ++queue.issued;
  if (warp.grid.landsEarly())
    queue.landUpTo(queue.issued);
}

void decodeCommit(Decoder &d, bool isBulk) {
  d.emitForEachLane([=](Warp &warp, int lane) {
    CopyQueue &queue = queueOf(warp, lane, isBulk);
    queue.groups.push_back(queue.issued);
  });
}

void decodeWait(Decoder &d, bool isBulk, bool waitsForAll) {
  if (isBulk)
    d.take("read");
  size_t left = waitsForAll ? 0 : d.immediate();
  d.emitForEachLane([=](Warp &warp, int lane) {
    CopyQueue &queue = queueOf(warp, lane, isBulk);
    if (waitsForAll)
      queue.groups.push_back(queue.issued);
    for (; queue.groups.size() > left; queue.groups.pop_front())
      queue.awaited = queue.groups.front();
    queue.landUpTo(queue.awaited);
    warp.clock.learn(queue.agent, queue.awaited);
  });
}

void decodeSmallCopy(Decoder &d) {
  bool needsChunk = d.expectOneOf({"ca", "cg"}), hasPolicy = d.take("L2::cache_hint");
  d.takePrefixed("L2::");
  Address to = d.address(d.takeSpace());
  Address from = d.address(d.takeSpace());
  int64_t size = d.immediate();
  if (size != 16 && (needsChunk || (size != 4 && size != 8)))
    d.reject("cp.async copies 16 bytes, or with .ca also 4 or 8");
  // Either how many bytes to read, or a predicate that says to read none.
  Address amount = d.operandsLeft() > hasPolicy ? d.address(Space::Global)
                                                : Address{d.constant(size), 0, lowBits(32)};
  if (hasPolicy)
    d.source(u64Type);
  d.emitForEachLane([=](Warp &warp, int lane) {
    uint64_t count = amount.of(warp, lane);
    if (amount.significantBits == 1)
      count = count ? 0 : size;
    if (count > static_cast<uint64_t>(size))
      fault(illegalUse, "cp.async cannot read ", count, " of ", size, " bytes");
    Place place(warp, lane, to, size);
    const uint8_t *source = count ? Place(warp, lane, from, count, size).bytes : nullptr;
    CopyQueue &queue = queueOf(warp, lane, false);
    place.sharedOwner().shared.noteWrite(
        place.offset, size, {warp.clock, queue.agent, queue.issued + 1, warp.pc, Accessor::Copy});
    enqueue(warp, queue, [=, bytes = place.bytes] {
      std::fill(std::copy_n(source, count, bytes), bytes + size, 0);
    });
  });
}

/// `cp.async.mbarrier.arrive`: an arrival that follows the thread's copies so far.
void decodeArriveAfterCopies(Decoder &d) {
  d.expect("arrive");
  bool isCounted = d.take("noinc");
  d.takeType();
  d.emitForEachLane([=, address = d.address(d.takeSpace())](Warp &warp, int lane) {
    Place place(warp, lane, address, 8);
    Mbarrier &barrier = place.sharedOwner().mbarrier(place.offset, warp);
    CopyQueue &queue = queueOf(warp, lane, false);
    if (!isCounted)
      barrier.expectArrival();
    // A thread's arrivals come in the order in which it asked for them.
    queue.inFlight.emplace_back([&barrier, agent = queue.agent, copy = ++queue.issued] {
      barrier.arrivals.learn(agent, copy);
      barrier.arrive(1);
    });
    warp.release(barrier.arrivals);
    warp.grid.defer(warp, [&queue, copy = queue.issued] { queue.landUpTo(copy); });
  });
}

/// What a bulk copy moves, as pieces that are contiguous on both sides. `near` is the side in
/// shared memory that a load writes or a store reads.
struct Transfer {
  struct Piece {
    uint32_t near;
    uint32_t size;
    uint8_t *far;
    uint32_t farSize; ///< A load fills the rest.
  };
  std::vector<Piece> pieces;
  Type type;
  bool fillsWithNan = false;

  /// Returns the number of bytes that the copy counts for.
  uint32_t load(Block &block, std::optional<Reduction> reduction) const {
    constexpr uint16_t nanFill = 0x7ff7;
    uint32_t total = 0;
    for (const Piece &piece : pieces) {
      uint8_t *bytes = block.shared.at(piece.near, piece.size);
      if (piece.farSize)
        reduceInto(bytes, piece.far, piece.farSize, reduction, type);
      for (uint32_t i = 0; type.format == &tf32Format && i < piece.farSize; i += sizeof(float)) {
        float value;
        std::memcpy(&value, bytes + i, sizeof value);
        Word rounded = tf32Format.encode(value) << tf32Padding;
        std::memcpy(bytes + i, &rounded, sizeof value);
      }
      for (uint32_t i = piece.farSize; i < piece.size; ++i)
        bytes[i] = fillsWithNan ? nanFill >> i % 2 * 8 : 0;
      total += piece.size;
    }
    return total;
  }
};

TensorMap readTensorMap(Warp &warp, int lane, const Address &address, size_t rank) {
  TensorMap map;
  Place place(warp, lane, address, sizeof(CUtensorMap), 64);
  std::memcpy(&map, place.bytes, sizeof map);
  if (place.space != Space::Param && place.space != Space::Global)
    fault(illegalUse, "a tensor map must lie in a parameter or in global memory");
  if (map.mark != TensorMap::validMark)
    fault(illegalUse, "the address holds no tensor map");
  if (map.rank != rank)
    fault(illegalUse, "the tensor map has ", int{map.rank}, " dimensions, not ", rank);
  if (map.swizzleSpan > chunkBytes && map.counts[0] * map.strides[0] != map.swizzleSpan)
    fault(illegalUse, "the emulator does not model a box that is narrower than its swizzle");
  return map;
}

/// Cuts the box at `corner` into chunks, which lie one after another from `start` but for the
/// swizzle. A store writes whole chunks, even one that crosses the end of a row.
Transfer cutBox(const TensorMap &map, const std::vector<int64_t> &corner, uint32_t start,
                bool isStore, GlobalMemory &memory) {
  auto elementBytes = static_cast<int64_t>(map.strides[0]);
  int64_t first = corner[0] * elementBytes, end = static_cast<int64_t>(map.sizes[0]) * elementBytes;
  if (first % chunkBytes)
    fault(misaligned, "the box starts ", first, " bytes into its row, not at a multiple of 16");
  if (isStore && std::ranges::min(corner) < 0)
    fault(illegalUse, "a box that is stored cannot start at a negative coordinate");
  uint64_t rows = 1;
  for (int axis = 1; axis < map.rank; ++axis)
    rows *= map.counts[axis];
  if (rows * map.counts[0] * elementBytes >> rankShift)
    fault(outOfRange, "the box is larger than shared memory");

  Transfer transfer{{}, map.type(), map.fillsWithNan};
  transfer.pieces.reserve(rows * map.counts[0] * elementBytes / chunkBytes);
  for (uint64_t row = 0; row < rows; ++row) {
    uint64_t address = map.base, rest = row;
    bool isInside = true;
    for (int axis = 1; axis < map.rank; rest /= map.counts[axis++]) {
      uint64_t coordinate = corner[axis] + rest % map.counts[axis] * map.steps[axis];
      isInside &= coordinate < map.sizes[axis];
      address += coordinate * map.strides[axis];
    }
    for (int64_t at = first; at < first + map.counts[0] * elementBytes; at += chunkBytes) {
      uint32_t size = isInside && at >= 0 ? std::clamp<int64_t>(end - at, 0, chunkBytes) : 0;
      size = isStore && size ? chunkBytes : size;
      if (size || !isStore)
        transfer.pieces.push_back({swizzle(start, map.swizzleSpan), chunkBytes,
                                   size ? memory.at(address + at, size) : nullptr, size});
      start += chunkBytes;
    }
  }
  return transfer;
}

class BulkCopy {
public:
  BulkCopy(Decoder &d, bool reduces) {
    int rank = d.take("tensor") ? 1 + d.expectOneOf({"1d", "2d", "3d", "4d", "5d"}) : 0;
    d.take("tile");
    d.take("noftz");
    isLoad = d.expectOneOf({"bulk_group", "mbarrier::complete_tx::bytes"});
    if (reduces) {
      reduction = d.takeReduction();
      type = rank ? type : d.takeType();
      if (!reduction || (!rank && type.bits < 16))
        d.reject("the reduction is missing or unknown");
    }
    Space to = d.takeSpace(), from = d.takeSpace();
    if (isLoad)
      near = d.address(to);
    // A tensor map's address is generic, whatever the space of its tensor.
    far = rank ? d.address(Space::Generic, &corner) : d.address(isLoad ? from : to);
    if (!isLoad)
      near = d.address(from);
    if (corner.size() != static_cast<size_t>(rank))
      d.reject(concat("expected ", rank, " coordinates"));
    if (!rank)
      size = d.source();
    if (isLoad)
      signal = d.address(to);
    if (d.take("multicast::cluster"))
      receivers = d.source();
    if (d.take("L2::cache_hint"))
      d.source(u64Type);
  }

  void operator()(Warp &warp, int lane) const {
    Place place(warp, lane, near, 0, corner.empty() ? chunkBytes : 128);
    Block &block = place.sharedOwner();
    auto transfer = std::make_shared<const Transfer>(plan(warp, lane, place.offset));
    for (const Transfer::Piece &piece : transfer->pieces)
      if (piece.far && (!corner.empty() || far.space == Space::Global))
        warp.block.cluster.noteGlobal(piece.far, piece.farSize, !isLoad);
    if (!isLoad)
      return store(warp, lane, transfer);
    Place barrier(warp, lane, signal, 8);
    if (!receivers && barrier.block != &block)
      fault(misusedBarrier, "the mbarrier is not in the block that is written");
    for (int rank : EachLane{receivers ? static_cast<uint16_t>(warp[*receivers][lane])
                                       : Mask{1} << block.rank})
      load(warp, lane, transfer, warp.block.owner(rank << rankShift), barrier.offset);
  }

private:
  using SharedTransfer = std::shared_ptr<const Transfer>;

  Transfer plan(Warp &warp, int lane, uint32_t start) const {
    if (!corner.empty()) {
      std::vector<int64_t> coordinates;
      coordinates.reserve(corner.size());
      for (Slot slot : corner)
        coordinates.push_back(static_cast<int32_t>(warp[slot][lane]));
      return cutBox(readTensorMap(warp, lane, far, corner.size()), coordinates, start, !isLoad,
                    warp.grid.memory);
    }
    auto bytes = static_cast<uint32_t>(warp[size][lane]);
    if (bytes % chunkBytes)
      fault(misaligned, "a bulk copy of ", bytes, " bytes, which is not a multiple of 16");
    return {{{start, bytes, Place(warp, lane, far, bytes, chunkBytes).bytes, bytes}}, type};
  }

  void load(Warp &warp, int lane, const SharedTransfer &transfer, Block &block,
            uint32_t barrierOffset) const {
    Mbarrier &barrier = block.mbarrier(barrierOffset, warp);
    Accessor accessor{warp.clock, barrier.agent, barrier.time, warp.pc, Accessor::Proxy};
    bool readsShared = far.space == Space::Shared;
    if (readsShared)
      warp.block.shared.noteRead(sharedOffset(far.of(warp, lane)), transfer->pieces[0].size,
                                 accessor);
    accessor.kind = reduction ? Accessor::Strong : Accessor::Proxy;
    for (const Transfer::Piece &piece : transfer->pieces) {
      block.shared.at(piece.near, piece.size);
      block.shared.noteWrite(piece.near, piece.size, accessor);
    }
    warp.release(barrier.arrivals);
    barrier.beginCopy();
    warp.grid.defer(warp, [=, this, &warp, &block, &barrier] {
      block.requireRunning();
      if (readsShared)
        warp.block.requireRunning();
      barrier.endCopy(transfer->load(block, reduction));
    });
  }

  void store(Warp &warp, int lane, const SharedTransfer &transfer) const {
    CopyQueue &queue = queueOf(warp, lane, true);
    SharedMemory &shared = warp.block.shared;
    for (const Transfer::Piece &piece : transfer->pieces) {
      shared.at(piece.near, piece.size);
      shared.noteRead(piece.near, piece.size,
                      {warp.clock, queue.agent, queue.issued + 1, warp.pc, Accessor::Proxy});
    }
    enqueue(warp, queue, [this, transfer, &shared] {
      for (const Transfer::Piece &piece : transfer->pieces)
        reduceInto(piece.far, shared.at(piece.near, piece.size), piece.size, reduction,
                   transfer->type);
    });
  }

  bool isLoad;
  std::optional<Reduction> reduction;
  Type type;
  Address near{}, far{}, signal{};
  std::vector<Slot> corner;
  Slot size = sinkSlot;
  std::optional<Slot> receivers;
};

void decodeBulkPrefetch(Decoder &d) {
  std::vector<Slot> corner;
  bool hasMap = d.take("tensor");
  d.takeOneOf({"1d", "2d", "3d", "4d", "5d"});
  d.take("tile");
  d.expect("L2");
  d.take("L2::cache_hint");
  d.address(d.takeSpace(), hasMap ? &corner : nullptr);
  while (d.operandsLeft())
    d.source();
  d.emit([](Warp &, Mask) {});
}

} // namespace

bool decodeCopy(Decoder &d) {
  if (d.opcode != "cp")
    return false;
  d.expect("async");
  bool isBulk = d.take("bulk");
  d.needs(isBulk ? 90 : 80);
  if (d.take("commit_group"))
    decodeCommit(d, isBulk);
  else if (int wait = d.takeOneOf({"wait_group", "wait_all"}); wait >= 0)
    decodeWait(d, isBulk, wait == 1);
  else if (isBulk && d.take("prefetch"))
    decodeBulkPrefetch(d);
  else if (isBulk)
    d.emitForEachLane(BulkCopy(d, d.take("reduce")));
  else if (d.take("mbarrier"))
    decodeArriveAfterCopies(d);
  else
    decodeSmallCopy(d);
  return true;
}

} // namespace heddle::emulator
