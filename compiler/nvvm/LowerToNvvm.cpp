// Writes each launch as the program of one thread. A register tile becomes the list of the elements
// that the thread holds, and an operation on tiles one instruction for each.

#include "compiler/analysis/Concurrency.h"
#include "compiler/analysis/Dependence.h"
#include "compiler/nvvm/Handover.h"
#include "compiler/nvvm/Lowerings.h"
#include "compiler/nvvm/Passes.h"
#include "compiler/nvvm/Roles.h"
#include "compiler/nvvm/Scalars.h"
#include "compiler/nvvm/Turns.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

namespace scf = mlir::scf;

namespace {

class Lowering {
public:
  Lowering(tile::LaunchOp op, Context &context) : launch(op, context), b(launch.b) {}
  void run();

private:
  Values flatten(ValueRange values);
  void defineAll(ValueRange values, ValueRange elements, ValueRange like = {});
  /// Gives what the block yields.
  Values lowerBlock(Block &block);
  void lowerOp(Operation *op);
  void lowerApply(expr::ApplyOp op);
  void lowerScaledSub(expr::ApplyOp op);
  void lowerRescale(expr::ApplyOp op);
  void lowerLoop(scf::ForOp loop);
  void lowerSlice(tile::SliceOp op);
  void lowerDot(tile::DotOp op);
  Value identity(tile::Identity which);
  void follow();
  void waitAtEnd();

  Launch launch;
  Thread &b;
  std::optional<Roles> roles;
  std::optional<Turns> turns;
  std::optional<Handover> handover;
};

} // namespace

Values Lowering::flatten(ValueRange values) {
  Values elements;
  for (Value value : values)
    elements.append(launch.valuesOf(value));
  return elements;
}

/// A product in flight may have more elements than its type says, and then as many as `like`.
void Lowering::defineAll(ValueRange values, ValueRange elements, ValueRange like) {
  for (auto [position, value] : llvm::enumerate(values)) {
    size_t count = like.empty() ? launch.fragmentOf(value.getType()).size()
                                : launch.valuesOf(like[position]).size();
    launch.define(value, elements.take_front(count));
    elements = elements.drop_front(count);
  }
}

/// `a * c - b * c` takes one instruction for each element, but rounds `b * c`. Where that is too
/// large to round, a warp subtracts first.
void Lowering::lowerScaledSub(expr::ApplyOp op) {
  constexpr double largestShift = 128;
  auto wide = [&](int input) { return launch.broadcast(op.getInputs()[input], op.getType()); };
  Values terms = wide(0), bases = wide(1), scales = wide(2), shifts;
  Type type = terms.front().getType();
  MapVector<std::pair<Value, Value>, Value> products;
  Value isSmall;
  for (auto [base, scale] : llvm::zip(bases, scales)) {
    Value &shift = products[{base, scale}];
    if (!shift) {
      shift = LLVM::FNegOp::create(b, b.make<LLVM::FMulOp>(base, scale));
      isSmall = b.both(isSmall, LLVM::FCmpOp::create(b, LLVM::FCmpPredicate::olt,
                                                     LLVM::FAbsOp::create(b, shift),
                                                     b.real(type, largestShift)));
      shifts.push_back(shift);
    }
  }
  isSmall = b.inAllLanes(isSmall);
  auto subtractFirst = [&] {
    Values operands(shifts.size(), b.real(type, -0.0));
    for (auto [term, base] : llvm::zip(terms, bases))
      operands.push_back(b.make<LLVM::FSubOp>(term, base));
    return operands;
  };
  Values operands = b.choose(
      isSmall,
      [&]() -> Values { return llvm::to_vector_of<Value>(llvm::concat<Value>(shifts, terms)); },
      subtractFirst);
  for (auto [product, shift] : llvm::zip(products, operands))
    product.second = shift;
  launch.define(op, llvm::map_to_vector(llvm::seq(terms.size()), [&](size_t i) -> Value {
                  return LLVM::FMAOp::create(b, operands[shifts.size() + i], scales[i],
                                             products[{bases[i], scales[i]}]);
                }));
}

void Lowering::lowerRescale(expr::ApplyOp op) {
  Values sums = launch.broadcast(op.getInputs()[0], op.getType());
  Value areOnes;
  for (Value factor : launch.valuesOf(op.getInputs()[1]))
    areOnes = b.both(areOnes, LLVM::FCmpOp::create(b, LLVM::FCmpPredicate::oeq, factor,
                                                   b.real(factor.getType(), 1)));
  auto multiply = [&] {
    Values products;
    for (auto [sum, factor] : llvm::zip(sums, launch.broadcast(op.getInputs()[1], op.getType())))
      products.push_back(b.make<LLVM::FMulOp>(sum, factor));
    return products;
  };
  launch.define(op, b.choose(b.inAllLanes(areOnes), [&] { return sums; }, multiply));
}

void Lowering::lowerApply(expr::ApplyOp op) {
  if (op.getFunction() == expr::Function::ScaledSub)
    return lowerScaledSub(op);
  if (op.getFunction() == expr::Function::Rescale)
    return lowerRescale(op);
  if (op.getFunction() == expr::Function::Random)
    return lowerRandom(launch, op);
  if (tryLowerBand(launch, op))
    return;
  auto inputs = llvm::map_to_vector(
      op.getInputs(), [&](Value input) { return launch.broadcast(input, op.getType()); });
  DType type = expr::dtypeOf(op.getInputs().back());
  launch.define(op, llvm::map_to_vector(llvm::seq(inputs.front().size()), [&](size_t i) {
                  return applyFunction(
                      b, op.getFunction(),
                      llvm::map_to_vector(inputs, [&](const Values &input) { return input[i]; }),
                      type, op.getCoarse());
                }));
}

void Lowering::lowerLoop(scf::ForOp loop) {
  Values initial{launch.scalarOf(loop.getLowerBound())};
  initial.append(flatten(loop.getInitArgs()));
  auto goesOn = [&](ValueRange state) {
    return b.compare(LLVM::ICmpPredicate::slt, state.front(),
                     launch.scalarOf(loop.getUpperBound()));
  };
  Values last = b.loop(initial, goesOn, [&](ValueRange state) {
    launch.define(loop.getInductionVar(), {state.front()});
    defineAll(loop.getRegionIterArgs(), state.drop_front(), loop.getInitArgs());
    Values next = lowerBlock(*loop.getBody());
    next.insert(next.begin(), b.add(state.front(), launch.scalarOf(loop.getStep())));
    return next;
  });
  defineAll(loop.getResults(), ArrayRef(last).drop_front(), loop.getInitArgs());
}

void Lowering::lowerSlice(tile::SliceOp op) {
  Fragment whole = launch.fragmentOf(op.getInput().getType()),
           part = launch.fragmentOf(op.getType());
  launch.define(op, llvm::map_to_vector(llvm::seq(part.size()), [&](int i) {
                  Offsets at = part.offsetsOf(i);
                  int along = at[op.getPartAttr()];
                  at[op.getAxisAttr()] = along + op.getOffset();
                  return launch.valuesOf(op.getInput())[whole.elementAt(at)];
                }));
}

/// What stands before a scaled product but can wait until that has started.
static SmallVector<Operation *> findPostponed(tile::DotOp dot) {
  llvm::SetVector<Operation *> postponed;
  auto canWait = [&](mlir::OpOperand &use) {
    Operation *user = dot->getBlock()->findAncestorOpInBlock(*use.getOwner());
    return postponed.contains(user) || dot->isBeforeInBlock(user) ||
           (user == dot && use.get() == dot.getScale() && use.get() != dot.getAddend());
  };

  for (Operation *op = dot->getPrevNode(); op && dot.getScale() && !isa<tile::DotOp>(op);
       op = op->getPrevNode())
    if (mlir::isMemoryEffectFree(op) && llvm::all_of(op->getUses(), canWait))
      postponed.insert(op);
  return SmallVector<Operation *>(llvm::reverse(postponed));
}

void Lowering::lowerDot(tile::DotOp op) {
  clearExcluded(launch, op);
  if (handover)
    handover->before(op);
  switch (op.getUnit()) {
  case tile::Unit::Wgmma:
    return multiplyByWgmma(launch, op, [&] {
      for (Operation *other : findPostponed(op))
        lowerOp(other);
    });
  case tile::Unit::Mma:
    return multiplyByMma(launch, op);
  case tile::Unit::Fma:
    return multiplyByFma(launch, op);
  }
}

Value Lowering::identity(tile::Identity which) {
  Type type = b.getI32Type();
  int blocks = launch.op.getBlocks();
  switch (which) {
  case tile::Identity::Cluster:
    return turns ? turns->ticket : b.div(NVVM::BlockIdXOp::create(b, type), blocks);
  case tile::Identity::Clusters:
    return b.div(NVVM::GridDimXOp::create(b, type), blocks);
  case tile::Identity::Rank:
    return b.rem(NVVM::BlockIdXOp::create(b, type), blocks);
  case tile::Identity::Consumer:
    return b.div(launch.warp(), launch.op.getWarps());
  case tile::Identity::Warpgroup:
    return b.div(launch.warp(), tile::warpsPerGroup);
  }
}

/// The next launch may then do its own preparing, since it waits for this one in the same way.
void Lowering::follow() {
  Value waits;
  if (launch.context.mayRunBeside)
    waits = b.equal(launch.integer(besideVariable(), 32), 0);
  b.ptxIf(waits, "griddepcontrol.wait;", {});
  b.ptxIf(nullptr, "griddepcontrol.launch_dependents;", {});
}

/// Only in the last block, since one that waits keeps another from its SM.
void Lowering::waitAtEnd() {
  Value next = b.add(NVVM::BlockIdXOp::create(b, b.getI32Type()), 1);
  Value isLast = b.equal(next, NVVM::GridDimXOp::create(b, b.getI32Type()));
  b.ptxIf(isLast, "griddepcontrol.wait;", {});
}

void Lowering::lowerOp(Operation *op) {
  auto lowerBody = [&](Block &block) { lowerBlock(block); };
  if ((roles && roles->tryLower(op)) || tryLowerLane(launch, op, lowerBody))
    return;
  auto define = [&](Values elements) { launch.define(op->getResult(0), std::move(elements)); };
  TypeSwitch<Operation *>(op)
      .Case([&](expr::ConstantOp constant) {
        define({b.constant(*expr::constantOf(constant), expr::dtypeOf(constant.getType()))});
      })
      .Case([&](expr::SizeOp size) {
        define({launch.integer(size.getValue(), size.getType().getIntOrFloatBitWidth())});
      })
      .Case(
          [&](expr::ScalarOp scalar) { define({launch.real(scalar.getName(), scalar.getType())}); })
      .Case([&](expr::ApplyOp apply) { lowerApply(apply); })
      .Case([&](expr::CastOp conversion) {
        if (!tryLowerInPairs(launch, conversion))
          define(convertElements(b, launch.valuesOf(conversion.getInput()),
                                 expr::dtypeOf(conversion.getInput()),
                                 expr::dtypeOf(conversion.getType()), conversion.getExact()));
      })
      .Case([&](tile::IdOp id) { define({identity(id.getWhich())}); })
      .Case([&](tile::IotaOp iota) {
        StringAttr axis = iota.getType().getNames().front();
        Value first = b.add(launch.scalarOf(iota.getOrigin()), launch.positionAlong(axis));
        define(llvm::map_to_vector(launch.op.getLayout(axis).getRegisterOffsets(),
                                   [&](int offset) { return b.add(first, offset); }));
      })
      .Case([&](tile::BroadcastOp wide) {
        define(launch.broadcast(wide.getInput(), wide.getType()));
      })
      .Case([&](tile::AllOp all) {
        Value holds;
        for (Value each : launch.valuesOf(all.getInput()))
          holds = b.both(holds, each);
        define({b.inAllLanes(holds)});
      })
      .Case([&](tile::UndefinedOp any) {
        Type element = b.constant(int64_t(0), expr::dtypeOf(any.getType())).getType();
        define(Values(launch.fragmentOf(any.getType()).size(), LLVM::UndefOp::create(b, element)));
      })
      .Case([&](tile::SliceOp slice) { lowerSlice(slice); })
      .Case([&](tile::ViewOp view) { define(launch.valuesOf(view.getInput())); })
      .Case([&](tile::DotOp dot) { lowerDot(dot); })
      .Case([&](scf::ForOp loop) { lowerLoop(loop); })
      .Case([&](scf::IfOp branch) {
        auto otherwise = [&] {
          return branch.elseBlock() ? lowerBlock(*branch.elseBlock()) : Values();
        };
        defineAll(branch.getResults(),
                  b.choose(
                      launch.scalarOf(branch.getCondition()),
                      [&] { return lowerBlock(*branch.thenBlock()); }, otherwise));
      })
      .Case([&](tile::FollowOp) { follow(); })
      .Case([&](tile::OrderOp order) { turns->lower(order); })
      .Case([&](tile::RolesOp) { roles->run(lowerBody, turns ? &*turns : nullptr); })
      .Case([&](tile::StoreOp store) {
        store.getAdds() ? turns->lower(store) : lower(launch, store);
      })
      .Case([&](tile::PutOp put) { put.getLoose() ? handover->lower(put) : lower(launch, put); })
      .Case([&](tile::AwaitOp await) {
        lower(launch, await);
        if (handover)
          handover->after(await);
      })
      .Case<tile::LoadOp, tile::PrefetchOp, tile::FetchOp, tile::RenameOp, tile::ReduceOp,
            tile::ScanOp, tile::LendOp, tile::AllFiniteOp>(
          [&](auto typed) { lower(launch, typed); })
      .Default([](Operation *other) {
        fail("'", other->getName().getStringRef().str(), "' cannot be lowered");
      });
}

Values Lowering::lowerBlock(Block &block) {
  DenseSet<Operation *> postponed;
  for (auto dot : block.getOps<tile::DotOp>())
    postponed.insert_range(findPostponed(dot));
  for (Operation &op : block) {
    if (isa<scf::YieldOp>(op))
      return flatten(op.getOperands());
    if (!postponed.contains(&op))
      lowerOp(&op);
  }
  return {};
}

void Lowering::run() {
  for (tile::PutOp put : collect<tile::PutOp>(launch.op))
    if (put.getLoose() && !handover)
      handover.emplace(launch, *put.getBarriers());
  for (auto op : launch.op.getOps<tile::RolesOp>())
    roles.emplace(launch, op).prepare();
  prepareReductions(launch);
  if (launch.op.getDependent() && launch.op.getOps<tile::FollowOp>().empty())
    follow();
  if (auto orders = collect<tile::OrderOp>(launch.op); !orders.empty())
    turns.emplace(launch, orders.front());
  lowerBlock(*launch.op.getBody());
  if (launch.op.getDependent() && launch.context.mayRunBeside)
    waitAtEnd();
  finishOutlined(launch);
  launch.finish();
}

void lowerToNvvm(expr::KernelOp kernel, Context &context) {
  for (auto launch : kernel.getOps<tile::LaunchOp>())
    Lowering(launch, context).run();
  kernel.erase();
}

} // namespace heddle::compiler
