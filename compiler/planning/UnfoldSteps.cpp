// Makes ordinary equations of one step of a recurrence, so that they are fused and mapped as any
// others are: a step's product gets the tensor cores, and its reduction whole blocks. Their
// launches are then made once for each step.
//
//     z[t, b, j] = sum[k](h[t - 1, b, k] * W[j, k])    z'[b, j] = sum[k](h[step - 1, b, k] * ...)
//     h[t, b, j] = tanh(z[t, b, j])                    h'[b, j] = tanh(z'[b, j])
//
// Earlier steps are just inputs of this small program. Once it is fused, what later steps or
// launches need of it, here h', is put in its place: h[step, b, j].

#include "compiler/analysis/Cycle.h"
#include "compiler/equations/Isolation.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

namespace {

class Unfolder {
public:
  Unfolder(RecurrenceOp recurrence, int loop, Context &context);
  void run();

private:
  SmallVector<Value> buildPlace(Builder &b, int rank) const;
  SmallVector<Value> withoutSweeps(ValueRange subscripts) const;
  Value inRing(Builder &b, int member, Value subscript) const;
  void addSlice(const Cycle &cycle, SmallVector<Value> &slices);
  void putInPlace(int member, Value slice, Value tensor);

  Cycle whole;
  int loop;
  Context &context;
  plan::Expr count = 1;
  /// The extents of each member, which its tensor may be shorter than.
  SmallVector<SmallVector<plan::Expr>> shapes;
};

} // namespace

Unfolder::Unfolder(RecurrenceOp recurrence, int loop, Context &context)
    : whole(recurrence), loop(loop), context(context) {
  for (int d : whole.sweeps)
    count = count * whole.extents[d];
  for (EquationOp member : whole.members)
    shapes.push_back(llvm::map_to_vector(member.getIndices(), extentOf));
}

/// Subscripts that have the step's own place in the swept dimensions, and null in the others.
SmallVector<Value> Unfolder::buildPlace(Builder &b, int rank) const {
  SmallVector<Value> place(rank);
  Value number = StepOp::create(b, b.getI32Type(), SizeAttr::get(b.getContext(), count),
                                b.getI32IntegerAttr(loop));
  auto extents = llvm::map_to_vector(whole.sweeps, [&](int d) { return whole.extents[d]; });
  for (auto [d, digit] : llvm::zip(whole.sweeps, digitsOf(b, number, extents)))
    place[d] = whole.isDescending(d) ? b.sub(b.size(whole.extents[d] - 1), digit) : digit;
  return place;
}

SmallVector<Value> Unfolder::withoutSweeps(ValueRange subscripts) const {
  SmallVector<Value> others;
  for (auto [d, subscript] : llvm::enumerate(subscripts))
    if (!llvm::is_contained(whole.sweeps, int(d)))
      others.push_back(subscript);
  return others;
}

/// Where a step along the first sweep is kept. One that does not exist stays outside the tensor.
Value Unfolder::inRing(Builder &b, int member, Value subscript) const {
  int d = whole.sweeps.front();
  plan::Expr ring = tensorTypeOf(whole.tensorOf(member)).getSize(d);
  if (ring == shapes[member][d])
    return subscript;
  Value size = b.size(ring, dtypeOf(subscript));
  return b.select(b.isInRange(subscript, shapes[member][d]), b.remainder(subscript, size), size);
}

/// Gives each reduction an equation of its own, as fusion expects.
static void outlineReductions(EquationOp equation) {
  equation.walk([&](ReduceOp loop) {
    Value result = loop.getResult(0);
    if (result == soleWriteOf(equation).getValue())
      return;
    SmallVector<Value> indices;
    Dependence dependence;
    for (Operation *scope = loop->getParentOp(); !isa<KernelOp>(scope);
         scope = scope->getParentOp())
      indices.insert(indices.begin(), scope->getRegion(0).args_begin(),
                     scope->getRegion(0).args_end());
    llvm::erase_if(indices, [&](Value index) { return !dependence.uses(result, index); });
    result.replaceAllUsesWith(outline(
        result, indices, declarationOf(soleWriteOf(equation).getTensor()).getName() + ".reduced"));
  });
  simplify(equation);
}

/// For the next member of the copy that is being planned.
void Unfolder::addSlice(const Cycle &cycle, SmallVector<Value> &slices) {
  int member = slices.size();
  EquationOp full = cycle.members[member];
  SmallVector<Value> indices = withoutSweeps(full.getIndices());
  Builder b(cycle.op);
  b.setLoc(full.getLoc());
  slices.push_back(b.temporary(declarationOf(cycle.tensorOf(member)).getName() + ".step",
                               llvm::map_to_vector(indices, extentOf),
                               soleWriteOf(full).getValue().getType()));
  EquationOp slice = b.equation(llvm::map_to_vector(indices, Builder::specOf));
  addCovered(slice, coveredBy(full));
  IRMapping mapping;
  mapping.map(full.getIndices(), buildPlace(b, full.getIndices().size()));
  mapping.map(indices, slice.getIndices());
  WriteOp::create(b, rebuild(b, soleWriteOf(full).getValue(), full, mapping), slices.back(),
                  slice.getIndices());

  for (ReadOp read : cycle.reads) {
    auto copy = cast_if_present<ReadOp>(mapping.lookupOrNull(read.getOperation()));
    if (!copy)
      continue;
    int source = *cycle.memberOf(read.getTensor());
    SmallVector<Value> subscripts(copy.getSubscripts());
    b.setInsertionPoint(copy);
    if (!cycle.staysInStep(read)) {
      int d = cycle.sweeps.front();
      copy.getSubscriptsMutable()[d].set(inRing(b, source, subscripts[d]));
      continue;
    }
    Value value = ReadOp::create(b, read.getType(), slices[source], withoutSweeps(subscripts),
                                 read.getGuarded());
    for (int d : cycle.sweeps)
      if (shapes[source][d] != cycle.extents[d])
        value = b.select(b.isInRange(subscripts[d], shapes[source][d]), value, b.like(value, 0));
    copy.replaceAllUsesWith(value);
  }
  simplify(slice);
  outlineReductions(slice);
}

void Unfolder::putInPlace(int member, Value slice, Value tensor) {
  auto redirect = [&](auto access) {
    Builder b(access);
    SmallVector<Value> subscripts = buildPlace(b, shapes[member].size());
    auto own = access.getSubscripts().begin();
    for (Value &subscript : subscripts)
      subscript = subscript ? subscript : *own++;
    subscripts[whole.sweeps.front()] = inRing(b, member, subscripts[whole.sweeps.front()]);
    access.getTensorMutable().assign(tensor);
    access.getSubscriptsMutable().assign(subscripts);
  };
  for (Operation *user : llvm::to_vector(slice.getUsers()))
    TypeSwitch<Operation *>(user).Case<ReadOp, WriteOp>(redirect);
  slice.getDefiningOp()->erase();
}

void Unfolder::run() {
  context.facts.require(atMost(count, std::numeric_limits<int32_t>::max()),
                        "a recurrence would take more than 2^31 steps");
  mlir::OwningOpRef<KernelOp> step = isolate(whole.op);
  Cycle copy(cast<RecurrenceOp>(step->getBody()->back()));
  SmallVector<Value> slices, tensors;
  for (int member : llvm::seq<int>(shapes.size())) {
    tensors.push_back(copy.tensorOf(member));
    addSlice(copy, slices);
  }
  copy.op.erase();
  SmallVector<std::pair<int, StringAttr>> kept;
  for (auto [member, slice] : llvm::enumerate(slices))
    if (whole.isNeededOutside(member) || !tensors[member].use_empty()) {
      declarationOf(slice).setRole(Role::Output);
      kept.emplace_back(member, declarationOf(slice).getNameAttr());
    }
  for (PassFunction pass : {exposeProducts, typeOperands, fuseEquations})
    pass(*step, context);

  Builder b(whole.op);
  DenseMap<StringAttr, Value> declared;
  for (auto tensor : b.getBlock()->getOps<TensorOp>())
    declared[tensor.getNameAttr()] = tensor;
  SmallVector<Operation *> added;
  for (auto equation : step->getOps<EquationOp>())
    added.push_back(copyWork(b, equation, [&](TensorOp tensor) {
      Value &own = declared[tensor.getNameAttr()];
      return own ? own : own = Builder::atStart(b.getBlock()).clone(*tensor)->getResult(0);
    }));
  for (auto [member, name] : kept)
    putInPlace(member, declared[name], whole.tensorOf(member));
  llvm::for_each(added, simplify);
  whole.op.erase();
}

void unfoldSteps(KernelOp kernel, Context &context) {
  for (auto [loop, recurrence] : llvm::enumerate(llvm::to_vector(kernel.getOps<RecurrenceOp>())))
    if (recurrence.getUnfolded())
      Unfolder(recurrence, loop, context).run();
}

} // namespace heddle::compiler
