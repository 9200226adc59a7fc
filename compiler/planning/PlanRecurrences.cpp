// Decides how a recurrence runs, and what of it is stored. A wavefront takes in the readers that
// need one value of each problem, such as a maximum or the last cell, and stores only what is still
// read after that. Any other recurrence keeps a ring of its latest steps, if those are all that is
// read later; and is unfolded if a step is too much for threads that work alone.

#include "compiler/analysis/Cycle.h"
#include "compiler/equations/Inlining.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// A reduction of one point of the members, or that point alone.
struct Reader {
  EquationOp equation;
  ReadOp read;
  /// Null for a single point.
  ReduceOp loop;
};

} // namespace

static SmallVector<ReadOp> readsOf(const Cycle &cycle, Operation *scope) {
  return llvm::filter_to_vector(collect<ReadOp>(scope), [&](ReadOp read) {
    return cycle.memberOf(read.getTensor()).has_value();
  });
}

/// Whether all that these operations read is known before the recurrence runs, or is a member.
static bool isReady(ArrayRef<Operation *> cone, const Cycle &cycle, bool mayReadMembers) {
  return llvm::all_of(cone, [&](Operation *op) {
    auto read = dyn_cast<ReadOp>(op);
    if (!read || cycle.memberOf(read.getTensor()))
      return !isa<ReduceOp>(op) && (!read || mayReadMembers);
    return llvm::all_of(read.getTensor().getUsers(), [&](Operation *user) {
      return !isa<WriteOp>(user) ||
             cycle.op->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(cycle.op);
    });
  });
}

static bool canFuse(Reader reader, const Cycle &cycle) {
  ValueRange subscripts = reader.read.getSubscripts();
  ValueSet batch, walked;
  auto takes = [&](int d, Block *owner, ValueSet &taken) {
    return llvm::is_contained(owner->getArguments(), subscripts[d]) &&
           extentOf(subscripts[d]) == cycle.extents[d] && taken.insert(subscripts[d]);
  };
  if (!llvm::all_of(cycle.parallel,
                    [&](int d) { return takes(d, reader.equation.getBody(), batch); }))
    return false;
  Dependence dependence;
  for (int d : cycle.sweeps) {
    if (reader.loop && takes(d, reader.loop.getBody(), walked))
      continue;
    if ((reader.loop && reader.read.getGuarded()) ||
        !llvm::all_of(dependence.of(subscripts[d]), [&](Value i) { return batch.contains(i); }) ||
        !isReady(coneOf(subscripts[d], reader.equation), cycle, /*mayReadMembers=*/false))
      return false;
  }
  if (!reader.loop)
    return llvm::is_contained({DType::i32, DType::i64, DType::f32, DType::f64},
                              dtypeOf(reader.read));
  return batch.size() == reader.equation.getIndices().size() &&
         walked.size() == reader.loop.getIndices().size() &&
         soleWriteOf(reader.equation).getValue() == reader.loop.getResult(0) &&
         isReady(coneOf(reader.loop.getBody()->back().getOperands(), reader.equation), cycle,
                 /*mayReadMembers=*/true) &&
         llvm::all_of(readsOf(cycle, reader.equation), [&](ReadOp other) {
           return llvm::equal(other.getSubscripts(), subscripts) &&
                  other.getGuarded() == reader.read.getGuarded();
         });
}

/// Writes the reader as a reduction over both sweeps, in which a fixed subscript is a condition.
static void fuse(Reader reader, const Cycle &cycle) {
  auto specsOf = [&](ArrayRef<int> dimensions) {
    return llvm::map_to_vector(dimensions, [&](int d) {
      return Builder::specOf(EquationOp(cycle.members.front()).getIndices()[d]);
    });
  };
  Builder b = Builder::atEnd(&cycle.op->getRegion(0).front());
  ValueRange subscripts = reader.read.getSubscripts();
  Type type = reader.loop ? reader.loop.getType(0) : reader.read.getType();
  EquationOp fused = b.equation(specsOf(cycle.parallel));
  ReduceOp loop = b.reduction(specsOf(cycle.sweeps), type);
  SmallVector<Value> point(cycle.rank()), batch;
  IRMapping mapping;
  for (auto [d, index] : llvm::zip(cycle.parallel, fused.getIndices())) {
    mapping.map(subscripts[d], point[d] = index);
    batch.push_back(subscripts[d]);
  }
  auto copy = [&](Value value) { return rebuild(b, value, reader.equation, mapping); };
  Value where;
  for (auto [d, index] : llvm::zip(cycle.sweeps, loop.getIndices())) {
    point[d] = index;
    if (reader.loop && llvm::is_contained(reader.loop.getIndices(), subscripts[d]))
      mapping.map(subscripts[d], index);
    else
      where = b.both(where, b.apply(Function::Equal, {b.convert(index, dtypeOf(subscripts[d])),
                                                      copy(subscripts[d])}));
  }
  for (ReadOp read : reader.loop ? readsOf(cycle, reader.equation) : SmallVector{reader.read})
    mapping.map(read.getResult(), ReadOp::create(b, read.getType(), read.getTensor(), point));

  if (reader.loop) {
    auto accumulator = *reader.loop.getOps<AccumulateOp>().begin();
    auto mask = accumulator.getTerms().front().getDefiningOp<MaskOp>();
    where = b.both(where, mask.getWhere() ? copy(mask.getWhere()) : Value());
    Value result = b.finishReduction(loop, accumulator.getCombiner(), copy(mask.getValue()), where);
    WriteOp write = soleWriteOf(reader.equation);
    WriteOp::create(b, result, skipSoleCopy(write.getTensor()),
                    llvm::map_to_vector(write.getSubscripts(), copy));
    reader.equation.erase();
    return simplify(fused);
  }
  Value cell = b.temporary(declarationOf(reader.read.getTensor()).getName() + ".cell",
                           llvm::map_to_vector(batch, extentOf), type);
  WriteOp::create(b, b.finishReduction(loop, Combiner::Max, copy(reader.read), where), cell,
                  fused.getIndices());
  simplify(fused);
  b.setInsertionPoint(reader.read);
  Value value = ReadOp::create(b, type, cell, batch);
  for (int d : cycle.sweeps)
    if (reader.read.getGuarded())
      value = b.select(b.isInRange(subscripts[d], cycle.extents[d]), value, b.like(value, 0));
  reader.read.replaceAllUsesWith(value);
  reader.read.erase();
}

static void fuseReaders(const Cycle &cycle) {
  constexpr int mostReaders = 8;
  // The later the recurrence stands, the more of what its readers need is ready.
  for (Operation *next; (next = cycle.op->getNextNode()) && readsOf(cycle, next).empty();)
    cycle.op->moveAfter(next);
  int room = mostReaders;
  auto equations =
      llvm::filter_to_vector(cycle.op->getBlock()->getOps<EquationOp>(), [&](EquationOp equation) {
        return !readsOf(cycle, equation).empty();
      });
  for (EquationOp equation : equations)
    for (ReadOp read : readsOf(cycle, equation)) {
      Reader reader{equation, read, dyn_cast<ReduceOp>(read->getParentOp())};
      if (room == 0 || !canFuse(reader, cycle))
        continue;
      fuse(reader, cycle);
      --room;
      if (reader.loop)
        break;
    }
}

static ReadOp readBehind(Value value) {
  while (auto conversion = value.getDefiningOp<CastOp>())
    value = conversion.getInput();
  return value.getDefiningOp<ReadOp>();
}

/// Whether it is read from a table at places that the data names.
static bool isLookup(Value value) {
  ReadOp read = readBehind(value);
  return read && read.getSubscripts().size() > 1 && llvm::all_of(read.getSubscripts(), readBehind);
}

/// Where cells already share `H - open`, it serves for `H + score` too, as `(H - open) + (score +
/// open)`. The second sum goes into the table for free, and lanes need not keep `H` as well.
static void shiftLookups(const Cycle &cycle) {
  using enum Function;
  auto sumAfter = [](ReadOp read) {
    auto op = read->hasOneUse() ? dyn_cast<ApplyOp>(*read->user_begin()) : nullptr;
    bool isSum = op && llvm::is_contained({Add, Sub}, op.getFunction());
    return isSum && op.getType().isInteger(32) ? op : nullptr;
  };
  for (ReadOp read : cycle.reads) {
    ApplyOp sum = sumAfter(read);
    int side = sum && sum.getInputs()[0] == read;
    if (!sum || sum.getFunction() != Add || !isLookup(sum.getInputs()[side]))
      continue;
    SmallVector<std::pair<Function, plan::Expr>> shifts;
    for (ReadOp other : cycle.reads)
      if (ApplyOp op = sumAfter(other); op && other.getTensor() == read.getTensor())
        if (std::optional<plan::Expr> size = sizeOf(op.getInputs()[1]))
          shifts.emplace_back(op.getFunction(), *size);
    if (shifts.size() < 2 || !llvm::all_equal(shifts))
      continue;
    Builder b(sum);
    auto [shift, size] = shifts.front();
    sum->setOperands({b.apply(shift, {read, b.size(size)}),
                      b.apply(shift == Add ? Sub : Add, {sum.getInputs()[side], b.size(size)})});
  }
}

static void shorten(Value tensor, int dimension, int64_t size) {
  TensorType type = tensorTypeOf(tensor);
  auto shape = llvm::map_to_vector(type.getShape(), [](SizeAttr each) { return each.getValue(); });
  shape[dimension] = size;
  tensor.setType(TensorType::getPadded(shape, type.getElementType()));
}

static void keepLatestSteps(const Cycle &cycle, Value tensor) {
  constexpr int64_t longestRing = 1024;
  int d = cycle.sweeps.front();
  plan::Expr extent = tensorTypeOf(tensor).getSize(d);
  int64_t ring = 1;
  SmallVector<std::pair<ReadOp, plan::Expr>> later;
  for (Operation *user : tensor.getUsers()) {
    auto read = dyn_cast<ReadOp>(user);
    if (!read)
      continue;
    std::optional<int64_t> age;
    if (cycle.op->isAncestor(read)) {
      age = cycle.stepsBack(read, d);
    } else if (std::optional<Shift> at = shiftOf(read.getSubscripts()[d]); at && !at->index) {
      age = (cycle.isDescending(d) ? at->offset : extent - 1 - at->offset).constant();
      later.emplace_back(read, at->offset);
    }
    if (!age || *age < 0 || *age >= longestRing)
      return;
    ring = std::max(ring, *age + 1);
  }
  if (extent.constant() && *extent.constant() <= ring)
    return;
  shorten(tensor, d, ring);
  for (auto [read, at] : later)
    read.getSubscriptsMutable()[d].set(
        Builder(read).size(select(both(atMost(0, at), less(at, extent)), mod(at, ring), -1)));
}

static void unfoldIf(Operation *work, int isUnfolded, Context &) {
  cast<RecurrenceOp>(work).setUnfolded(isUnfolded);
}

void planRecurrences(KernelOp kernel, Context &context) {
  for (auto recurrence : llvm::to_vector(kernel.getOps<RecurrenceOp>())) {
    if (recurrence.getScan())
      continue;
    for (auto member : recurrence.getOps<EquationOp>())
      inlineElementwise(member);
    Cycle cycle(recurrence);
    bool isWavefront = cycle.isPointwise() && cycle.isWavefront();
    if (isWavefront) {
      recurrence.setWavefront(true);
      shiftLookups(cycle);
      fuseReaders(cycle);
    }
    for (int member : llvm::seq<int>(cycle.members.size())) {
      Value tensor = cycle.tensorOf(member);
      if (isWavefront && !cycle.isNeededOutside(member))
        shorten(tensor, cycle.sweeps.front(), 0);
      else if (!isWavefront && declarationOf(tensor).getRole() == Role::Temporary)
        keepLatestSteps(cycle, tensor);
    }
    if (!cycle.isPointwise())
      recurrence.setUnfolded(true);
    else if (!isWavefront && !cycle.isLong() && !collect<ReduceOp>(recurrence).empty())
      unfoldIf(recurrence, context.estimator->choose(recurrence, planRecurrences, {0, 1}, unfoldIf),
               context);
  }
}

} // namespace heddle::compiler
