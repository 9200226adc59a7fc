#include "compiler/lanes/LaneBuilder.h"

#include "compiler/equations/Rewriting.h"

namespace heddle::compiler {

using namespace expr;
namespace scf = mlir::scf;

/// Leaves room for the step of any loop.
constexpr int64_t largestCount = std::numeric_limits<int32_t>::max() - (1 << 24);

LaneBuilder::LaneBuilder(Operation *work, Context &context, StringRef name,
                         const plan::Expr &clusters, int threads, int blocks, bool isDependent)
    : Builder(work->getParentOp()), context(context) {
  context.facts.require(atMost(clusters * blocks, largestCount),
                        "a launch would need more than 2^31 blocks");
  launch =
      tile::LaunchOp::create(*this, name, clusters, threads / tile::lanesPerWarp, /*consumers=*/1,
                             blocks, /*persistent=*/false, isDependent, /*overlap=*/false,
                             /*alternate=*/false, nullptr, 0, nullptr, nullptr);
  createBlock(&launch.getRegion());
}

void LaneBuilder::finish() { simplify(launch); }

DType LaneBuilder::counterFor(const plan::Expr &count) {
  return context.facts.holds(atMost(count, largestCount)) ? DType::i32 : DType::i64;
}

Scalars LaneBuilder::digitsOf(Value number, ArrayRef<plan::Expr> radices) {
  Scalars digits(radices.size());
  for (size_t d = radices.size(); d-- > 0;) {
    Value digit = number;
    if (d > 0) {
      Value radix = size(plan::max(radices[d], 1), dtypeOf(number));
      number = quotient(digit, radix);
      digit = sub(digit, mul(number, radix));
    }
    digits[d] = convert(digit, DType::i32, /*isExact=*/d > 0);
  }
  return digits;
}

Value LaneBuilder::isInside(ValueRange subscripts, ArrayRef<plan::Expr> extents) {
  Value all;
  for (auto [subscript, extent] : llvm::zip(subscripts, extents))
    all = both(all, isInRange(subscript, extent));
  return all;
}

Scalars LaneBuilder::loop(Value begin, Value end, Value step, ValueRange carried,
                          function_ref<Scalars(Value, ValueRange)> body) {
  auto op = scf::ForOp::create(*this, begin, end, step, carried);
  setInsertionPointToStart(op.getBody());
  Scalars next = body(op.getInductionVar(), op.getRegionIterArgs());
  if (!carried.empty())
    scf::YieldOp::create(*this, next);
  setInsertionPointAfter(op);
  return op.getResults();
}

void LaneBuilder::forEach(Value begin, Value end, Value step, function_ref<void(Value)> body) {
  loop(begin, end, step, {}, [&](Value index, ValueRange) { return body(index), Scalars(); });
}

Scalars LaneBuilder::update(Value condition, ValueRange otherwise, function_ref<Scalars()> body) {
  if (!condition)
    return body();
  auto op = scf::IfOp::create(*this, otherwise.getTypes(), condition, /*addThenBlock=*/true,
                              /*addElseBlock=*/true);
  setInsertionPointToEnd(op.thenBlock());
  scf::YieldOp::create(*this, body());
  setInsertionPointToEnd(op.elseBlock());
  scf::YieldOp::create(*this, otherwise);
  setInsertionPointAfter(op);
  return op.getResults();
}

void LaneBuilder::when(Value condition, function_ref<void()> body) {
  update(condition, {}, [&] { return body(), Scalars(); });
}

void LaneBuilder::outline(function_ref<void()> body) {
  auto op = lane::OutlineOp::create(*this);
  createBlock(&op.getRegion());
  body();
  setInsertionPointAfter(op);
  // As arguments, they let bodies that differ only in their constants share a function.
  for (ConstantOp constant : collect<ConstantOp>(op))
    constant->moveBefore(op);
}

void LaneBuilder::hoistFrom(Operation *loop) {
  for (Operation *op : collect<Operation *>(loop))
    if (op->getNumResults() && !op->getNumRegions() && mlir::isPure(op) &&
        llvm::none_of(op->getOperands(), [&](Value input) { return isDefinedIn(input, loop); }))
      op->moveBefore(loop);
}

CombinerAttr LaneBuilder::attributeOf(std::optional<Combiner> combiner) {
  return combiner ? CombinerAttr::get(getContext(), *combiner) : nullptr;
}

Scalars LaneBuilder::load(Value tensor, ValueRange subscripts, Value condition, int count) {
  return lane::LoadOp::create(*this, SmallVector(count, tensorTypeOf(tensor).getElementType()),
                              tensor, subscripts, condition ? condition : truth())
      .getResults();
}

void LaneBuilder::store(Value value, Value tensor, ValueRange subscripts, Value condition,
                        std::optional<Combiner> combiner) {
  lane::StoreOp::create(*this, value, tensor, subscripts, condition ? condition : truth(),
                        attributeOf(combiner));
}

Value LaneBuilder::allocateShared(int64_t bytes) {
  int64_t offset = launch.getSharedBytes();
  launch.setSharedBytes(offset + llvm::alignTo(bytes, 16));
  return size(offset);
}

Scalars LaneBuilder::loadShared(Value offset, DType type, int count) {
  return lane::LoadSharedOp::create(*this, SmallVector(count, typeOf(type)), offset).getResults();
}

void LaneBuilder::storeShared(Value value, Value offset, Value condition,
                              std::optional<Combiner> combiner, Value rank) {
  lane::StoreSharedOp::create(*this, value, offset, condition ? condition : truth(), rank,
                              attributeOf(combiner));
}

//===- Emitting points ------------------------------------------------------------------------===//

void PointEmitter::bind(Value value, Value to, bool isInside) {
  known[value] = to;
  if (isInside)
    inside.insert(value);
}

Value PointEmitter::operator[](Value value) {
  if (Value found = known.lookup(value))
    return found;
  Value made = override ? override(*this, value) : nullptr;
  if (!made)
    made = emit(value.getDefiningOp());
  return known[value] = made;
}

Scalars PointEmitter::operator[](ValueRange values) {
  return llvm::map_to_vector(values, [&](Value value) { return (*this)[value]; });
}

Value PointEmitter::emit(Operation *op) {
  PointEmitter &at = *this;
  return TypeSwitch<Operation *, Value>(op)
      .Case<ApplyOp, CastOp>(
          [&](Operation *) { return b.reapply(op, at[ValueRange(op->getOperands())]); })
      .Case([&](ReadOp read) { return emitRead(read); })
      .Case([&](MaskOp mask) {
        return b.unless(mask.getWhere() ? at[Value(mask.getWhere())] : Value(),
                        at[Value(mask.getValue())], at[Value(mask.getNeutral())]);
      })
      .Case([&](ReduceOp loop) {
        // What the body shares with the code after it must be computed outside.
        for (Value input : inputsOf(loop))
          if (!isa<TensorType>(input.getType()))
            at[input];
        auto accumulator = *loop.getOps<AccumulateOp>().begin();
        return emitReduction(loop, 0,
                             b.neutral(accumulator.getCombiner(), dtypeOf(loop.getType(0))));
      })
      .Default([&](Operation *) { return b.clone(*op)->getResult(0); });
}

Value PointEmitter::emitRead(ReadOp read) {
  tile::Access access{read.getTensor(), {}};
  for (auto [d, subscript] : llvm::enumerate(read.getSubscripts()))
    access.subscripts.push_back({.base = (*this)[subscript],
                                 .isInside = inside.contains(subscript) &&
                                             extentOf(subscript) == access.type().getSize(d)});
  mlir::OperationState state = access.state(b.getLoc(), tile::LoadOp::getOperationName());
  state.addTypes(read.getType());
  return b.create(state)->getResult(0);
}

Value PointEmitter::emitReduction(ReduceOp loop, size_t depth, Value soFar) {
  if (depth == loop.getIndices().size()) {
    auto accumulator = *loop.getOps<AccumulateOp>().begin();
    return b.combine(accumulator.getCombiner(), soFar, (*this)[accumulator.getTerms().front()]);
  }
  Value index = loop.getIndices()[depth];
  return b.loop(b.size(0), b.size(extentOf(index)), b.size(1), soFar,
                [&](Value position, ValueRange carried) -> Scalars {
                  bind(index, position, /*isInside=*/true);
                  return {emitReduction(loop, depth + 1, carried.front())};
                })[0];
}

} // namespace heddle::compiler
