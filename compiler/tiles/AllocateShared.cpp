// Gives a place in shared memory to each ring, store buffer, transposition, reduction and scan.

#include "compiler/tiles/Passes.h"
#include "compiler/tiles/Scratch.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace tile;

static void allocateShared(LaunchOp launch, const Target &target) {
  // A program of single threads has placed its own.
  int64_t end = launch.getSharedBytes();
  auto take = [&](int64_t bytes) { return std::exchange(end, end + llvm::alignTo(bytes, 16)); };

  // Swizzled tiles come first, since they must start on 1024 bytes and are multiples of that.
  for (auto channel : launch.getOps<ChannelOp>())
    channel.setScratch(take(int64_t(channel.getDepth()) * channel.getType().getSlotBytes()));
  // The loops of a peeled reduction put their tiles in the same places.
  DenseMap<std::pair<Block *, Type>, int> counts;
  DenseMap<std::pair<Type, int>, int64_t> tiles;
  for (PutOp put : collect<PutOp>(launch)) {
    auto [place, isNew] =
        tiles.try_emplace({put.getType(), counts[{put->getBlock(), put.getType()}]++});
    if (isNew)
      place->second = take(put.getType().getBytes());
    put.setScratch(place->second);
  }
  int64_t buffers = 0;
  for (StoreOp store : collect<StoreOp>(launch))
    if (store.getBuffers()) {
      store.setScratch(end);
      buffers = *store.getBuffers();
    }
  take(buffers * storeBufferBytes(launch) * launch.getWarps() * launch.getConsumers());
  for (auto channel : launch.getOps<ChannelOp>())
    channel.setBarriers(take(2 * sizeof(uint64_t) * channel.getDepth()));

  // A product's slices of one type take their turns in one place.
  DenseMap<Type, int64_t> places;
  for (RenameOp rename : collect<RenameOp>(launch)) {
    RenameScratch scratch(rename);
    if (!scratch.movesRuns || !places.contains(rename.getType()))
      places[rename.getType()] = take(scratch.bytes() * launch.getConsumers());
    rename.setScratch(places[rename.getType()]);
  }
  for (ReduceOp reduce : collect<ReduceOp>(launch))
    if (int64_t bytes = ReduceScratch(reduce).bytes())
      reduce.setScratch(take(bytes));
  for (ScanOp scan : collect<ScanOp>(launch))
    if (int64_t bytes = ScanScratch(scan).bytes())
      scan.setScratch(take(bytes));

  std::optional<int64_t> barriers;
  for (PutOp put : collect<PutOp>(launch))
    if (put.getLoose())
      put.setBarriers(barriers ? *barriers : barriers.emplace(take(2 * sizeof(uint64_t))));
  if (auto orders = collect<OrderOp>(launch); !orders.empty())
    orders.front().setScratch(take(OrderScratch::bytes(launch.getWarps(), buffers)));
  if (end > target.sharedBytesPerBlock)
    fail("the launch '", launch.getName().str(), "' needs ", end,
         " bytes of shared memory, and the limit is ", target.sharedBytesPerBlock,
         "; lower stages or tile");
  launch.setSharedBytes(end);
}

void allocateShared(expr::KernelOp kernel, Context &context) {
  for (auto launch : kernel.getOps<LaunchOp>())
    allocateShared(launch, context.target);
}

} // namespace heddle::compiler
