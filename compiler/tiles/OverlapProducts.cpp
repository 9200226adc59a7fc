// `wgmma` is asynchronous. This pass says where each product is awaited, as late as it can:
//
//   - in general, before anything uses its result or frees its operands;
//   - in a loop that only accumulates, one step later, so that the tensor cores never drain;
//   - for a back-to-back product under `overlap`, after the scalar work of the next step.
//
// Under `overlap`, `mma.sync` too keeps the end of each step for the next.

#include "compiler/tiles/Grid.h"
#include "compiler/tiles/Passes.h"

namespace heddle::compiler {

using namespace tile;
namespace scf = mlir::scf;

static Type pendingType(Type tile) {
  return PendingType::get(tile.getContext(), cast<RegistersType>(tile));
}

/// Makes values pending, and gives their present users what an await at `b` returns.
static AwaitOp awaitAt(Builder &b, ValueRange values, int allow) {
  SmallVector<Type> tiles(values.getTypes());
  auto await = AwaitOp::create(b, tiles, values, allow);
  for (auto [value, result] : llvm::zip(SmallVector<Value>(values), await.getResults())) {
    value.replaceAllUsesExcept(result, await);
    value.setType(pendingType(value.getType()));
  }
  return await;
}

static SmallVector<Value> resultsOf(ArrayRef<DotOp> dots) {
  return llvm::map_to_vector(dots, [](DotOp dot) -> Value { return dot; });
}

static bool readsPut(DotOp dot) {
  return llvm::any_of(coneOf(dot->getOperands(), dot->getParentOp()), [&](Operation *op) {
    return isa<PutOp>(op) && llvm::is_contained(readersOf(op), dot);
  });
}

/// The exponentials that the first of the running products alone decides can overlap the others.
/// Moves them in front of `op`, and gives the first thing that they need.
static Operation *hoistExponentials(ArrayRef<DotOp> running, Operation *op) {
  Block *block = op->getBlock();
  auto isEarlier = [&](Value value) {
    Operation *source = value.getDefiningOp();
    return !source || source->getBlock() != block || source->isBeforeInBlock(op);
  };
  for (Operation &later : llvm::make_range(op->getIterator(), block->end())) {
    if (!later.getNumResults() || (!expr::matchApply(later.getResult(0), expr::Function::Exp) &&
                                   !expr::matchApply(later.getResult(0), expr::Function::Exp2)))
      continue;
    auto cone = coneOf(later.getResult(0), block->getParentOp(), isEarlier);
    auto uses = [&](DotOp dot) {
      return llvm::any_of(dot->getUsers(),
                          [&](Operation *user) { return llvm::is_contained(cone, user); });
    };
    if (!uses(running.front()) || llvm::any_of(running.drop_front(), uses) ||
        !llvm::all_of(cone, llvm::IsaPred<expr::ApplyOp, expr::CastOp, FetchOp, LoadOp, IotaOp>) ||
        llvm::is_contained(cone, op))
      return nullptr;
    for (Operation *each : cone)
      each->moveBefore(op);
    return cone.front();
  }
  return nullptr;
}

/// Awaits each run of independent products at its end, and holds back the releases within it.
static void awaitPromptly(Block &block) {
  SmallVector<DotOp> running;
  SmallVector<Operation *> releases;
  auto awaitFirst = [&](size_t count, Operation *before) {
    Builder b(before);
    awaitAt(b, resultsOf(ArrayRef(running).take_front(count)), running.size() - count);
    running.erase(running.begin(), running.begin() + count);
  };
  auto isUsedBy = [](Operation &op) {
    return [&](DotOp dot) { return llvm::is_contained(op.getOperands(), dot.getResult()); };
  };
  for (Operation *next : llvm::to_vector(llvm::make_pointer_range(block))) {
    Operation &op = *next;
    auto *used = llvm::find_if(running, isUsedBy(op));
    if (isa<StoreOp>(op) && running.end() - used > 1)
      awaitFirst(used + 1 - running.begin(), &op);
    else if (used != running.end() && running.size() > 1)
      if (Operation *first = hoistExponentials(running, &op))
        awaitFirst(1, first);
    // A wait could be for the very slot that is held back.
    if (!running.empty() &&
        (llvm::any_of(running, isUsedBy(op)) || op.getNumRegions() ||
         isa<WaitOp, scf::YieldOp>(op) || (isa<PutOp>(op) && llvm::any_of(running, readsPut)))) {
      awaitFirst(running.size(), &op);
      for (Operation *release : std::exchange(releases, {}))
        release->moveBefore(&op);
    }
    if (auto dot = dyn_cast<DotOp>(op); dot && !isa<PendingType>(dot.getType()) && !dot.getScale())
      running.push_back(dot);
    else if (isa<ReleaseOp>(op) && !running.empty())
      releases.push_back(&op);
  }
}

/// The position among the loop's carried values that the product only adds to, if it does.
static std::optional<unsigned> carriedBy(DotOp dot, scf::ForOp loop, Value carried) {
  auto argument = dyn_cast_if_present<BlockArgument>(carried);
  if (!argument || argument.getOwner() != loop.getBody() || !argument.hasOneUse() ||
      !dot->hasOneUse() || loop.getTiedLoopYieldedValue(argument)->get() != dot)
    return std::nullopt;
  return argument.getArgNumber() - 1;
}

static void when(Builder &b, Value condition, function_ref<void()> build) {
  Builder::InsertionGuard guard(b);
  b.setInsertionPoint(scf::IfOp::create(b, condition, /*withElseRegion=*/false).thenYield());
  build();
}

/// Makes the sums of a loop's products pending from step to step, and gives the loop's results.
static SmallVector<Value> lendSums(scf::ForOp loop) {
  Builder b(loop);
  SmallVector<Value> results;
  for (auto dot : loop.getOps<DotOp>()) {
    unsigned position = *carriedBy(dot, loop, dot.getAddend());
    Type pending = pendingType(dot.getType());
    mlir::OpOperand &initial = loop.getInitArgsMutable()[position];
    initial.set(LendOp::create(b, pending, initial.get()));
    dot.getAddend().setType(pending);
    dot.getResult().setType(cast<PendingType>(pending));
    results.push_back(loop.getResult(position));
  }
  return results;
}

static bool onlyAccumulates(scf::ForOp loop) {
  auto dots = loop.getOps<DotOp>();
  return !dots.empty() && loop.getOps<scf::ForOp>().empty() && llvm::all_of(dots, [&](DotOp dot) {
    return !dot.getMetadata() && !dot.getScale() && carriedBy(dot, loop, dot.getAddend());
  });
}

static void keepInFlight(scf::ForOp loop) {
  auto dots = llvm::to_vector(loop.getOps<DotOp>());
  auto releases = llvm::to_vector(loop.getOps<ReleaseOp>());
  auto isShort = [](ReleaseOp op) {
    return op.getChannel().getDefiningOp<ChannelOp>().getDepth() < 3;
  };
  // Registers that hold an operand could not be refilled, and a short ring has no slot to spare.
  if (!onlyAccumulates(loop) || !loop.getOps<PutOp>().empty() || llvm::any_of(releases, isShort) ||
      llvm::any_of(dots, std::mem_fn(&DotOp::clearsAgain)) ||
      !llvm::all_of(dots, [](DotOp dot) { return isa<SharedType>(dot.getA().getType()); }))
    return;

  SmallVector<Value> results = lendSums(loop);
  Builder b(loop.getBody()->getTerminator());
  auto releaseAll = [&] {
    for (ReleaseOp release : releases)
      b.clone(*release);
  };
  awaitAt(b, {}, dots.size());
  when(b, b.less(loop.getLowerBound(), loop.getInductionVar()), releaseAll);

  b.setInsertionPointAfter(isa<PassTurnOp>(loop->getNextNode()) ? loop->getNextNode() : loop);
  awaitAt(b, results, 0);
  when(b, b.less(loop.getLowerBound(), loop.getUpperBound()), releaseAll);
  for (ReleaseOp release : releases)
    release.erase();
}

/// What `mma.sync` has in flight is in registers, so its slots are released as before.
static void keepFragments(scf::ForOp loop) {
  if (!onlyAccumulates(loop))
    return;
  Builder b(loop->getNextNode());
  awaitAt(b, lendSums(loop), 0);
}

namespace {

/// Moves a loop's last product into its next step. With S the first products, f the scalar work and
/// O the last product, `S f O, S f O, ...` becomes `S f, S O f, ..., O`, where O runs beside f.
class Rotation {
public:
  static void tryOn(scf::ForOp loop, bool alternates);

private:
  Rotation(scf::ForOp loop, DotOp last, unsigned position, bool alternates);
  SmallVector<Value> emitStep(Value step, ValueRange carried, bool isFirst);
  DotOp emitTail(ValueRange carried);
  void finishTail(DotOp dot, SmallVector<Value> &carried);
  void run();

  scf::ForOp loop;
  DotOp last;
  unsigned position;
  bool alternates;
  Builder b;
  /// The last product, with its wait, its rescaling and its release.
  llvm::SetVector<Operation *> tail;
  /// What the rest of a step hands to the tail.
  ValueSet handed;
};

} // namespace

Rotation::Rotation(scf::ForOp loop, DotOp last, unsigned position, bool alternates)
    : loop(loop), last(last), position(position), alternates(alternates), b(loop) {
  auto wait = last.getB().getDefiningOp<WaitOp>();
  for (Operation &op : *loop.getBody()) {
    auto release = dyn_cast<ReleaseOp>(op);
    if (&op == wait || &op == last || &op == last.getAddend().getDefiningOp() ||
        (release && release.getChannel() == wait.getChannel()))
      tail.insert(&op);
  }
  for (Operation *op : tail)
    for (Value operand : op->getOperands())
      if (Operation *source = operand.getDefiningOp(); isDefinedIn(operand, loop) &&
                                                       !tail.contains(source) &&
                                                       operand != loop.getRegionIterArg(position))
        handed.insert(operand);
}

/// `carried` holds the loop's own values, and then those that were handed on.
DotOp Rotation::emitTail(ValueRange carried) {
  IRMapping mapping;
  mapping.map(loop.getRegionIterArgs(), carried);
  mapping.map(handed, carried.take_back(handed.size()));
  for (Operation *op : tail)
    if (!isa<ReleaseOp>(op))
      b.clone(*op, mapping);
  return cast<DotOp>(mapping.lookup(last.getOperation()));
}

void Rotation::finishTail(DotOp dot, SmallVector<Value> &carried) {
  carried[position] = awaitAt(b, dot.getResult(), 0).getResult(0);
  ReleaseOp::create(b, last.getB().getDefiningOp<WaitOp>().getChannel());
}

SmallVector<Value> Rotation::emitStep(Value step, ValueRange carried, bool isFirst) {
  IRMapping mapping;
  mapping.map(loop.getInductionVar(), step);
  mapping.map(loop.getRegionIterArgs(), carried);
  auto firsts = llvm::to_vector(loop.getOps<DotOp>());
  firsts.pop_back();
  // The new operand is written only once the product that reads the old one is done.
  Operation *operand = last.getA().getDefiningOp();
  bool defersOperand = loop->isAncestor(operand) && operand->hasOneUse();
  SmallVector<Operation *> releases;
  DotOp delayed;
  SmallVector<Value> ended(carried);
  for (Operation &op : loop.getBody()->without_terminator()) {
    if (tail.contains(&op) || (&op == operand && defersOperand))
      continue;
    if (delayed && isa<scf::IfOp>(op) &&
        llvm::is_contained(op.getResultTypes(), last.getA().getType()))
      finishTail(std::exchange(delayed, nullptr), ended);
    if (&op == firsts.front() && alternates)
      TakeTurnOp::create(b);
    if (isa<ReleaseOp>(op) && op.isBeforeInBlock(firsts.back()) &&
        firsts.front()->isBeforeInBlock(&op))
      releases.push_back(&op);
    else
      b.clone(op, mapping);
    if (&op != firsts.back())
      continue;
    // A warpgroup that clears an operand waits for the others, so it must not hold the turn.
    if (alternates && last.clears())
      PassTurnOp::create(b);
    if (!isFirst)
      delayed = emitTail(carried);
    if (alternates && !last.clears())
      PassTurnOp::create(b);
    auto started =
        llvm::map_to_vector(firsts, [&](DotOp dot) { return mapping.lookup(dot.getResult()); });
    mapping.map(resultsOf(firsts), awaitAt(b, started, !isFirst).getResults());
    for (Operation *release : releases)
      b.clone(*release);
  }
  auto next = llvm::map_to_vector(loop.getYieldedValues(),
                                  [&](Value v) { return mapping.lookupOrDefault(v); });
  next[position] = ended[position];
  if (delayed)
    finishTail(delayed, next);
  if (defersOperand)
    b.clone(*operand, mapping);
  for (Value value : handed)
    next.push_back(mapping.lookup(value));
  return next;
}

void Rotation::run() {
  auto branch = scf::IfOp::create(b, loop.getResultTypes(),
                                  b.less(loop.getLowerBound(), loop.getUpperBound()),
                                  /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, loop.getInitArgs());

  b.setInsertionPointToStart(branch.thenBlock());
  SmallVector<Value> carried = emitStep(loop.getLowerBound(), loop.getInitArgs(), /*isFirst=*/true);
  scf::ForOp steady =
      startLoop(b, b.add(loop.getLowerBound(), loop.getStep()), loop.getUpperBound(), carried);
  scf::YieldOp::create(
      b, emitStep(steady.getInductionVar(), steady.getRegionIterArgs(), /*isFirst=*/false));
  b.setInsertionPointAfter(steady);
  carried = steady.getResults();
  finishTail(emitTail(carried), carried);
  scf::YieldOp::create(b, ValueRange(carried).drop_back(handed.size()));
  loop.replaceAllUsesWith(branch.getResults());
  loop.erase();
}

void Rotation::tryOn(scf::ForOp loop, bool alternates) {
  auto dots = llvm::to_vector(loop.getOps<DotOp>());
  if (dots.size() < 2 || !loop.getOps<scf::ForOp>().empty() || !dots.back().getAddend())
    return;
  DotOp last = dots.pop_back_val();
  Value carried = last.getAddend();
  for (expr::Function function : {expr::Function::Rescale, expr::Function::Mul})
    if (expr::ApplyOp rescaling = expr::matchApply(last.getAddend(), function))
      carried = rescaling.getInputs().front();
  std::optional<unsigned> position = carriedBy(last, loop, carried);
  auto wait = last.getB().getDefiningOp<WaitOp>();
  auto isUsedLater = [&](DotOp dot) {
    return llvm::all_of(dot->getUsers(), [&](Operation *user) {
      return dots.back()->isBeforeInBlock(loop.getBody()->findAncestorOpInBlock(*user));
    });
  };
  if (position && isa<RegistersType>(last.getA().getType()) && wait &&
      wait->getParentOp() == loop && wait->hasOneUse() && llvm::all_of(dots, isUsedLater))
    Rotation(loop, last, *position, alternates).run();
}

/// The first warpgroup starts with the turn, and takes back the one that the last passes at the
/// end.
static void openAndCloseTurns(LaunchOp launch, Block &consumer) {
  Builder b = Builder::atStart(&consumer);
  auto isGroup = [&](int group) {
    return b.apply(expr::Function::Equal, {b.identity(Identity::Warpgroup), b.size(group)});
  };
  when(b, isGroup(launch.getWarps() / warpsPerGroup - 1), [&] { PassTurnOp::create(b); });
  b.setInsertionPointToEnd(&consumer);
  when(b, isGroup(0), [&] { TakeTurnOp::create(b); });
}

/// A product that is added to a total at once can be done in parts, which need few registers.
static void absorbAddition(DotOp dot) {
  auto takesRegisters = [](DotOp other) { return !isa<SharedType>(other.getA().getType()); };
  if (dot.getAddend() || dot.getMetadata() || !dot->hasOneUse() ||
      !dot.getTileType().getElementType().isF32() ||
      llvm::any_of(dot->getBlock()->getOps<DotOp>(), takesRegisters))
    return;
  auto sum = dyn_cast<expr::ApplyOp>(*dot->user_begin());
  if (!sum || sum->getBlock() != dot->getBlock() || sum.getType() != dot.getType())
    return;
  SmallVector<Value> others(sum.getInputs());
  llvm::erase(others, dot.getResult());
  bool isScaled = sum.getFunction() == expr::Function::Fma && sum.getInputs().back() != dot;
  auto between = llvm::make_range(dot->getIterator(), sum->getIterator());
  if ((!isScaled && sum.getFunction() != expr::Function::Add) ||
      !isa<BlockArgument>(others.back()) || others.back().getType() != dot.getType() ||
      llvm::any_of(between, [](Operation &op) { return isa<WaitOp, scf::ForOp>(op); }))
    return;
  for (Operation &op : llvm::make_early_inc_range(between))
    if (isa<ReleaseOp>(op))
      op.moveAfter(sum);
  dot->moveBefore(sum);
  dot.getAddendMutable().assign(others.back());
  dot.getScaleMutable().assign(isScaled ? others.front() : Builder(dot).constant(1.0, DType::f32));
  sum.getResult().replaceAllUsesWith(dot);
  sum.erase();
}

/// Puts a tile before the products that add to sums start, so that a warpgroup has those to run
/// while the other finishes its part.
static void putEarly(PutOp put) {
  Block *block = put->getBlock();
  auto dots = block->getOps<DotOp>();
  auto first = llvm::find_if(dots, [](DotOp dot) { return bool(dot.getAddend()); });
  auto isThere = [&](Value value) {
    Operation *source = value.getDefiningOp();
    return !source || source->getBlock() != block || source->isBeforeInBlock(*first);
  };
  if (first != dots.end())
    for (DotOp sum = *first; Operation *op : coneOf(put.getResult(), block->getParentOp(), isThere))
      op->moveBefore(sum);
}

void overlapProducts(expr::KernelOp kernel, Context &) {
  for (auto launch : kernel.getOps<LaunchOp>()) {
    auto dots = collect<DotOp>(launch);
    if (!dots.empty() && dots.front().getUnit() == Unit::Mma && launch.getOverlap())
      llvm::for_each(collect<scf::ForOp>(launch), keepFragments);
    if (dots.empty() || dots.front().getUnit() != Unit::Wgmma)
      continue;
    Block &consumer = dots.front()->getParentOfType<RolesOp>().getConsumer().front();
    if (dots.front().clears() || llvm::any_of(llvm::drop_end(dots), std::mem_fn(&DotOp::clears)))
      launch.setAlternate(false);

    for (PutOp put : collect<PutOp>(launch))
      if (put.getLoose())
        putEarly(put);
    if (!launch.getOverlap())
      llvm::for_each(dots, absorbAddition);
    else
      Rotation::tryOn(cast<scf::ForOp>(dots.back()->getParentOp()), launch.getAlternate());
    if (launch.getAlternate()) {
      if (collect<TakeTurnOp>(launch).empty()) {
        Builder b(dots.front());
        TakeTurnOp::create(b);
        b.setInsertionPointAfter(dots.front());
        PassTurnOp::create(b);
      }
      openAndCloseTurns(launch, consumer);
    }
    for (scf::ForOp loop : collect<scf::ForOp>(launch))
      if (llvm::none_of(loop.getOps<DotOp>(),
                        [](DotOp dot) { return isa<PendingType>(dot.getType()); }))
        keepInFlight(loop);
    launch.walk([](Block *block) { awaitPromptly(*block); });
  }
}

} // namespace heddle::compiler
