// Splits a launch that stages tiles into a producer and consumers. Both walk the same loops: the
// producer copies each staged tile into a slot of a ring, and the consumers wait for the slot where
// they first use the tile and release it where they last do. That is the whole pipeline, since the
// producer runs ahead by itself for as long as there are free slots. Where a block can spare no
// warps for a producer, the consumers make the same copies, some steps early.

#include "compiler/mapping/Resources.h"
#include "compiler/tiles/Grid.h"
#include "compiler/tiles/Passes.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace tile;
namespace scf = mlir::scf;

namespace {

/// Tiles that are wanted together, and so share a slot.
struct Group {
  SmallVector<StageOp> stages;
  Operation *firstUser, *lastUser;
  Value channel;
};

} // namespace

static Group groupOf(StageOp stage) {
  SmallVector<Operation *> users = readersOf(stage);
  llvm::append_range(users, stage->getUsers());
  for (Operation *&user : users)
    user = stage->getBlock()->findAncestorOpInBlock(*user);
  auto [first, last] =
      std::ranges::minmax(users, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return {{stage}, first, last};
}

/// Whether nothing that comes out of a product is used between the first uses of two groups.
static bool areWantedTogether(Group &a, Group &b) {
  if (a.firstUser->getBlock() != b.firstUser->getBlock() ||
      a.stages.front().getDepth() != b.stages.front().getDepth())
    return false;
  auto [first, last] = a.firstUser->isBeforeInBlock(b.firstUser)
                           ? std::pair(a.firstUser, b.firstUser)
                           : std::pair(b.firstUser, a.firstUser);
  for (Operation *op = first; op != last; op = op->getNextNode())
    if (isa<scf::ForOp>(op) ||
        (isa<DotOp>(op) &&
         llvm::is_contained(coneOf(last->getOperands(), last->getParentOp()), op)))
      return false;
  return true;
}

static std::vector<Group> findGroups(LaunchOp launch) {
  std::vector<Group> groups;
  for (StageOp stage : collect<StageOp>(launch)) {
    if (stage->getParentOfType<scf::IfOp>())
      fail("internal error: a tile is staged inside a branch");
    Group own = groupOf(stage);
    auto same = llvm::find_if(groups, [&](Group &group) { return areWantedTogether(group, own); });
    if (same == groups.end()) {
      groups.push_back(own);
      continue;
    }
    same->stages.push_back(stage);
    if (own.firstUser->isBeforeInBlock(same->firstUser))
      same->firstUser = own.firstUser;
    if (same->lastUser->isBeforeInBlock(own.lastUser))
      same->lastUser = own.lastUser;
  }
  // The producer needs to know where all tiles of a slot are when it fills the slot.
  for (Group &group : groups)
    for (StageOp stage : group.stages)
      for (Operation *op : coneOf(stage->getOperands(), stage->getParentOp()))
        if (group.firstUser->isBeforeInBlock(op))
          op->moveBefore(group.firstUser);
  return groups;
}

/// Whether `later` runs in another loop after `earlier`, and wants the same tiles. If so, its
/// stages are put in the same order.
static bool tryFollow(Group &earlier, Group &later) {
  Operation *first = earlier.firstUser->getParentOp(), *second = later.firstUser->getParentOp();
  if (first == second || first->getBlock() != second->getBlock() ||
      earlier.stages.size() != later.stages.size())
    return false;
  SmallVector<StageOp> ordered;
  for (StageOp model : earlier.stages) {
    StageOp *same = llvm::find_if(later.stages, [&](StageOp stage) {
      return stage.getType() == model.getType() && stage.getDepth() == model.getDepth() &&
             stage.getPeers() == model.getPeers() && !llvm::is_contained(ordered, stage);
    });
    if (same == later.stages.end())
      return false;
    ordered.push_back(*same);
  }
  later.stages = ordered;
  return true;
}

static SmallVector<Type> tilesOf(const Group &group) {
  return SmallVector<Type>(cast<ChannelType>(group.channel.getType()).getTiles());
}

static void produce(Builder &b, Group &group, function_ref<Value(Value)> obtain) {
  auto slot = AcquireOp::create(b, tilesOf(group), group.channel);
  for (auto [stage, tile] : llvm::zip(group.stages, slot.getTiles())) {
    Access access = Access::of(stage);
    for (Subscript &subscript : access.subscripts) {
      subscript.base = obtain(subscript.base);
      if (!subscript.base)
        fail(
            "an operand's place depends on a reduction in the same launch, which cannot be staged");
    }
    mlir::OperationState state = access.state(b.getLoc(), CopyOp::getOperationName());
    state.addOperands(tile);
    state.addAttribute("peers", b.getI32IntegerAttr(stage.getPeers()));
    b.create(state);
  }
  CommitOp::create(b, group.channel);
}

/// Copies the loops of `block` that stage tiles, the scalars that can be had without consumers, and
/// the `places` of gathered rows.
static void buildProducer(Builder &b, Block &block, std::vector<Group> &groups,
                          const DenseSet<Operation *> &places, IRMapping &mapping) {
  auto isAvailable = [&](Value value) {
    return mapping.contains(value) || isa<expr::TensorType>(value.getType());
  };
  for (Operation &op : block) {
    for (Group &group : groups)
      if (group.firstUser == &op)
        produce(b, group, [&](Value base) { return mapping.lookupOrNull(base); });
    auto loop = dyn_cast<scf::ForOp>(op);
    if (loop && !collect<StageOp>(loop).empty()) {
      scf::ForOp own =
          startLoop(b, mapping.lookup(loop.getLowerBound()), mapping.lookup(loop.getUpperBound()),
                    {}, mapping.lookup(loop.getStep()));
      mapping.map(loop.getInductionVar(), own.getInductionVar());
      buildProducer(b, *loop.getBody(), groups, places, mapping);
      b.setInsertionPointAfter(own);
    } else if (!op.getNumRegions() && op.getNumResults() == 1 &&
               (op.getResult(0).getType().isIntOrFloat() || places.contains(&op)) &&
               llvm::all_of(op.getOperands(), isAvailable)) {
      b.clone(op, mapping);
    }
  }
}

/// Has the consumers fill the ring: a loop's first slots before it, and another after each step.
/// A long ring keeps a slot free, so that no warp waits for the others to end the same step.
static void feedAhead(Group &group, WaitOp wait, ReleaseOp release) {
  auto loop = dyn_cast<scf::ForOp>(release->getParentOp());
  if (!loop) {
    Builder b(wait);
    return produce(b, group, [](Value base) { return base; });
  }
  Builder b(loop);
  auto produceAt = [&](Value step) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), step);
    auto needsProducts = [](Operation *op) { return isa<scf::ForOp, DotOp>(op); };
    produce(b, group, [&](Value base) {
      return llvm::any_of(coneOf(base, loop), needsProducts) ? Value()
                                                             : rebuild(b, base, loop, mapping);
    });
  };
  int depth = group.stages.front().getDepth();
  Value distance = b.mul(loop.getStep(), depth > 2 ? depth - 1 : depth);
  Value end = b.min(b.add(loop.getLowerBound(), distance), loop.getUpperBound());
  produceAt(startLoop(b, loop.getLowerBound(), end, {}, loop.getStep()).getInductionVar());

  b.setInsertionPointAfter(release);
  Value remains = b.less(loop.getInductionVar(), b.sub(loop.getUpperBound(), distance));
  b.setInsertionPoint(scf::IfOp::create(b, remains, /*withElseRegion=*/false).thenYield());
  produceAt(b.add(loop.getInductionVar(), distance));
}

/// Gives the two consumers every other tile. One that passes over a tile waits until the other has
/// started its last product there, so the two take turns at the tensor cores and at the ring.
static void alternateConsumers(LaunchOp launch, Block &consumer) {
  scf::ForOp work = *consumer.getOps<scf::ForOp>().begin();
  scf::ForOp steps = *work.getOps<scf::ForOp>().begin();
  auto original = llvm::to_vector(llvm::make_pointer_range(work.getBody()->without_terminator()));
  Builder b(work.getBody()->getTerminator());
  Value round = b.quotient(work.getInductionVar(), work.getStep());
  Value isMine = b.apply(expr::Function::Equal, {b.remainder(round, b.size(launch.getConsumers())),
                                                 b.identity(Identity::Consumer)});
  auto branch = scf::IfOp::create(b, isMine, /*withElseRegion=*/true);
  for (Operation *op : original)
    op->moveBefore(branch.thenYield());
  b.setInsertionPointAfter(steps);
  PassTurnOp::create(b);

  b.setInsertionPoint(branch.elseYield());
  IRMapping mapping;
  Value count = b.sub(rebuild(b, steps.getUpperBound(), branch, mapping),
                      rebuild(b, steps.getLowerBound(), branch, mapping));
  for (WaitOp wait : collect<WaitOp>(branch))
    SkipOp::create(b, wait.getChannel(), steps->isAncestor(wait) ? count : b.size(1));
  TakeTurnOp::create(b);
}

static void formChannels(LaunchOp launch, const Target &target) {
  std::vector<Group> groups = findGroups(launch);
  if (groups.empty())
    return;
  Builder b = Builder::atStart(launch.getBody());
  Operation *firstOfBody = &launch.getBody()->front();
  for (Group &group : groups) {
    auto host = llvm::find_if(
        groups, [&](Group &other) { return other.channel && tryFollow(other, group); });
    if (host != groups.end()) {
      group.channel = host->channel;
      continue;
    }
    auto tiles = llvm::map_to_vector(group.stages, [](StageOp stage) { return stage.getType(); });
    bool isMulticast =
        llvm::any_of(group.stages, [](StageOp stage) { return stage.getPeers() != 1; });
    group.channel =
        ChannelOp::create(b, ChannelType::get(b.getContext(), tiles),
                          group.stages.front().getDepth(), isMulticast, nullptr, nullptr);
  }
  auto roles = RolesOp::create(b, groups.front().stages.front().getEngine());
  Block *consumer = launch.getBody()->splitBlock(firstOfBody);
  consumer->moveBefore(&roles.getConsumer(), roles.getConsumer().end());
  b.createBlock(&roles.getProducer());
  WarpRoles warps(launch.getWarps() * launch.getConsumers(), roles.getEngine() == Engine::Tma,
                  target);
  DenseSet<Operation *> places;
  for (StageOp stage : collect<StageOp>(roles))
    places.insert_range(coneOf(stage->getOperands(), roles));
  if (IRMapping mapping; warps.producerThreads)
    buildProducer(b, *consumer, groups, places, mapping);

  for (Group &group : groups) {
    b.setInsertionPoint(group.firstUser);
    auto slot = WaitOp::create(b, tilesOf(group), group.channel);
    b.setInsertionPointAfter(group.lastUser);
    auto release = ReleaseOp::create(b, group.channel);
    if (!warps.producerThreads)
      feedAhead(group, slot, release);
    for (auto [stage, tile] : llvm::zip(group.stages, slot.getTiles())) {
      stage.replaceAllUsesWith(tile);
      stage.erase();
    }
  }
  if (launch.getConsumers() > 1)
    alternateConsumers(launch, *consumer);
  simplify(launch);
}

void formChannels(expr::KernelOp kernel, Context &context) {
  for (auto launch : kernel.getOps<LaunchOp>())
    formChannels(launch, context.target);
}

} // namespace heddle::compiler
