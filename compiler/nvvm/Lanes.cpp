// The operations of the `lane` dialect, most of which are one predicated instruction.

#include "compiler/nvvm/Lowerings.h"
#include "dialects/lane/Lane.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using Effect = Thread::Effect;
using expr::Combiner;

static unsigned bitsOf(Value value) { return value.getType().getIntOrFloatBitWidth(); }

static Value addressOf(Launch &launch, Value tensor, ValueRange subscripts) {
  Thread &b = launch.b;
  Value address = launch.integer(expr::addressOf(tensor), 64);
  for (auto [d, subscript] : llvm::enumerate(subscripts)) {
    plan::Expr stride = floorDiv(expr::tensorTypeOf(tensor).getStrideBits(d), 8);
    Value bytes = launch.integer(stride, launch.context.facts.fitsI32(stride, stride) ? 32 : 64);
    address = b.add(address, b.mul(b.resize(launch.scalarOf(subscript), 64, /*isSigned=*/true),
                                   b.resize(bytes, 64, /*isSigned=*/true)));
  }
  return address;
}

/// A value's bits, in a register that PTX has.
static Value asWord(Thread &b, Value value, unsigned leastBits) {
  return b.resize(b.bitcast(value, b.getIntegerType(bitsOf(value))),
                  std::max(bitsOf(value), leastBits));
}

static void lower(Launch &launch, lane::LoadOp op) {
  Thread &b = launch.b;
  DType type = expr::dtypeOf(op.getType(0));
  int bits = storageBits(type), total = bits * op.getNumResults();
  int wordBits = std::max(std::min(total, 32), bits), count = total / wordBits;
  Values words = b.ptx(
      concat("@$", count + 1, " ld.global", count > 1 ? concat(".v", count) : "", ".b", wordBits,
             " ", Thread::operandList(0, count), ", [$", count, "];"),
      Effect::Ordered, {}, Values(count, b.constant(b.getIntegerType(std::max(wordBits, 16)), 0)),
      {addressOf(launch, op.getTensor(), op.getSubscripts()), launch.scalarOf(op.getCondition())});
  for (Value &word : words)
    word = b.resize(word, wordBits);
  for (auto [result, value] : llvm::zip(op.getResults(), b.unpack(words, b.memoryType(type))))
    launch.define(result,
                  {type == DType::boolean ? b.compare(LLVM::ICmpPredicate::ne, value, 0) : value});
}

/// A store to `space`, or an atomic update within `scope`.
static void write(Thread &b, StringRef scope, StringRef space, std::optional<Combiner> combiner,
                  Value address, Value value, Value condition) {
  unsigned bits = std::max(bitsOf(value), 8U);
  bool isReal = isa<mlir::FloatType>(value.getType());
  auto reduce = [&](StringRef how, Value operand, Value where) {
    b.ptxIf(
        where,
        concat("red.relaxed.", scope.str(), ".", space.str(), ".", how.str(), bits, " [$0], $1;"),
        {address, operand});
  };
  if (!combiner)
    return b.ptxIf(condition, concat("st.", space.str(), ".b", bits, " [$0], $1;"),
                   {address, asWord(b, value, 16)});
  if (combiner == Combiner::Sum)
    return reduce(isReal ? "add.f" : "add.u", value, condition);
  bool isMax = combiner == Combiner::Max;
  if (!isReal)
    return reduce(isMax ? "max.s" : "min.s", value, condition);
  // As integers, positive floats are in order and negative ones in reverse. A NaN becomes the one
  // that no other value replaces.
  Value word = asWord(b, value, 32), ones = b.constant(word.getType(), -1);
  word = b.select(LLVM::FCmpOp::create(b, LLVM::FCmpPredicate::uno, value, value),
                  isMax ? b.shr(ones, 1) : ones, word);
  reduce(isMax ? "max.s" : "min.s", word,
         b.both(condition, b.compare(LLVM::ICmpPredicate::sge, word, 0)));
  reduce(isMax ? "min.u" : "max.u", word,
         b.both(condition, b.compare(LLVM::ICmpPredicate::slt, word, 0)));
}

static void lower(Launch &launch, lane::StoreOp op) {
  write(launch.b, "gpu", "global", op.getCombiner(),
        addressOf(launch, op.getTensor(), op.getSubscripts()), launch.scalarOf(op.getValue()),
        launch.scalarOf(op.getCondition()));
}

static void lower(Launch &launch, lane::LoadSharedOp op) {
  Thread &b = launch.b;
  Values values =
      launch.loadShared({b.add(launch.sharedAddress(0), launch.scalarOf(op.getOffset()))},
                        op.getType(0), op.getNumResults());
  for (auto [result, value] : llvm::zip(op.getResults(), values))
    launch.define(result, {value});
}

static void lower(Launch &launch, lane::StoreSharedOp op) {
  Value address = launch.b.add(launch.sharedAddress(0), launch.scalarOf(op.getOffset()));
  if (op.getRank())
    address = launch.inBlock(address, launch.scalarOf(op.getRank()));
  write(launch.b, op.getRank() ? "cluster" : "cta", op.getRank() ? "shared::cluster" : "shared",
        op.getCombiner(), address, launch.scalarOf(op.getValue()),
        launch.scalarOf(op.getCondition()));
}

static void lower(Launch &launch, lane::BarrierOp op) {
  switch (op.getScope()) {
  case lane::Scope::Warp:
    return launch.synchroniseWarp();
  case lane::Scope::Block:
    launch.synchroniseWarp();
    return launch.synchroniseGroup();
  case lane::Scope::Cluster:
    NVVM::ClusterArriveOp::create(launch.b, mlir::UnitAttr());
    NVVM::ClusterWaitOp::create(launch.b, mlir::UnitAttr());
  }
}

static void lower(Launch &launch, lane::ShuffleOp op) {
  auto kind = op.getMode() == lane::ShuffleMode::Up ? NVVM::ShflKind::up : NVVM::ShflKind::bfly;
  launch.define(op, {launch.b.shuffle(kind, launch.scalarOf(op.getValue()), op.getDistance())});
}

static void lowerBinary(Launch &launch, Operation *op, const std::string &text) {
  launch.define(op->getResult(0), launch.b.ptx(text, Effect::None, launch.b.getI32Type(), {},
                                               {launch.scalarOf(op->getOperand(0)),
                                                launch.scalarOf(op->getOperand(1))}));
}

static void lower(Launch &launch, lane::JoinOp op) {
  lowerBinary(
      launch, op,
      op.getMultiplies() && !op.getHigh()
          ? "{ .reg .b32 low; dp2a.lo.u32.u32 low, $1, 1, 0; mad.lo.u32 $0, $2, 65536, low; }"
          : concat("prmt.b32 $0, $1, $2, ", op.getHigh() ? 0x7632 : 0x5410, ";"));
}

bool tryLowerLane(Launch &launch, Operation *op, function_ref<void(Block &)> lowerBlock) {
  if (!isa<lane::LaneDialect>(op->getDialect()))
    return false;
  TypeSwitch<Operation *>(op)
      .Case([&](lane::ThreadIdOp thread) { launch.define(thread, {launch.thread}); })
      .Case([&](lane::LaunchIdOp step) {
        launch.description.repeats = step.getCount();
        launch.define(step, {launch.step()});
      })
      .Case([&](lane::OutlineOp outline) {
        callOutlined(launch, [&] { lowerBlock(*outline.getBody()); });
      })
      .Case([&](lane::BallotOp ballot) {
        Thread &b = launch.b;
        launch.define(ballot, {NVVM::VoteSyncOp::create(b, b.getI32Type(), b.i32(-1),
                                                        launch.scalarOf(ballot.getCondition()),
                                                        NVVM::VoteSyncKind::ballot)});
      })
      .Case([&](lane::PackedOp pair) {
        Combiner how = pair.getCombiner();
        lowerBinary(launch, pair,
                    concat(how == Combiner::Sum ? "add" : stringifyCombiner(how).str(),
                           ".u16x2 $0, $1, $2;"));
      })
      .Case<lane::LoadOp, lane::StoreOp, lane::LoadSharedOp, lane::StoreSharedOp, lane::BarrierOp,
            lane::ShuffleOp, lane::JoinOp>([&](auto typed) { lower(launch, typed); });
  return true;
}

} // namespace heddle::compiler
