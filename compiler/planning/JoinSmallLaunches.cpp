// A launch takes a microsecond to start and end, even beside another. So neighbours that have few
// points and need nothing of each other become one, in which a thread does one point of each:
//
//     A[i < 8, j < 4] = f(i, j)        A[t // 4, t % 4] = f(t // 4, t % 4)    for t < 32
//     B[k < 5] = g(k)                  B[t] = g(t)                            for t < 5

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Concurrency.h"
#include "compiler/analysis/Cycle.h"
#include "compiler/equations/Rewriting.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

static plan::Expr pointsOf(EquationOp equation) {
  return productOf(llvm::map_to_vector(equation.getIndices(), extentOf));
}

/// An update that is joined could neither wait for the readers of what it overwrites, nor be seen
/// to read only its own point. Either would cost a copy.
static bool overwritesWhatIsRead(EquationOp equation, const Context &context) {
  auto kernel = cast<KernelOp>(equation->getParentOp());
  auto isLate = [&](Operation *user) {
    Operation *work = kernel.getBody()->findAncestorOpInBlock(*user);
    return isa<ViewOp>(user) || equation->isBeforeInBlock(work) ||
           (work == equation && equation.getIndices().size() != 1);
  };
  for (auto write : equation.getOps<WriteOp>())
    for (const plan::InPlace &pair : context.options.inPlace)
      if (declarationOf(write.getTensor()).getName() == pair.output)
        if (TensorOp input = findParameter(kernel, pair.input);
            input && llvm::any_of(input->getUsers(), isLate))
          return true;
  return false;
}

static bool isSmall(EquationOp equation, Context &context) {
  constexpr double mostPoints = 1 << 15, mostTerms = 16;
  Facts &facts = context.facts;
  auto isShort = [&](ReduceOp loop) {
    return loop->getParentOp() == equation && productsIn(loop).empty() && !loop.getChunk() &&
           !loop->getNumOperands() && loop.getOps<WriteOp>().empty() &&
           estimatePoints(loop.getIndices(), facts) <= mostTerms;
  };
  auto isPlain = [](WriteOp write) {
    return !write.getSubscripts().empty() && !write.getTensor().getType().isEncoded();
  };
  return !equation.getCopy() && estimatePoints(equation.getIndices(), facts) <= mostPoints &&
         llvm::all_of(collect<ReduceOp>(equation), isShort) &&
         llvm::all_of(equation.getOps<WriteOp>(), isPlain) &&
         !overwritesWhatIsRead(equation, context);
}

static void join(ArrayRef<EquationOp> equations, Facts &facts) {
  constexpr int64_t farMore = 1 << 24;
  plan::Expr most = 0;
  for (EquationOp equation : equations)
    most = max(most, pointsOf(equation));
  if (!facts.holds(atMost(most, farMore)))
    return;
  Builder b(equations.front());
  EquationOp joined = b.equation(Builder::IndexSpec{"point", most});
  Value point = joined.getIndices().front();
  for (EquationOp equation : equations) {
    Value isOwn = pointsOf(equation) == most ? Value() : b.isInRange(point, pointsOf(equation));
    IRMapping mapping;
    mapping.map(equation.getIndices(),
                digitsOf(b, point, llvm::map_to_vector(equation.getIndices(), extentOf)));
    for (Operation &op : *equation.getBody()) {
      Operation *copy = b.clone(op, mapping);
      copy->walk([&](ReadOp read) { read.setGuarded(read.getGuarded() || isOwn); });
      if (auto write = dyn_cast<WriteOp>(copy); write && isOwn) {
        Builder before(write);
        mlir::OpOperand &first = write.getSubscriptsMutable()[0];
        first.set(before.select(isOwn, first.get(), before.like(first.get(), -1)));
      }
    }
    addCovered(joined, coveredBy(equation));
    equation.erase();
  }
  simplify(joined);
}

void joinSmallLaunches(KernelOp kernel, Context &context) {
  constexpr size_t mostJoined = 8;
  // What is the same at every step of a recurrence must stay out of its loop.
  if (!collect<StepOp>(kernel).empty())
    return;
  SmallVector<SmallVector<EquationOp>> runs(1);
  Uses ofRun;
  for (Operation &work : *kernel.getBody()) {
    if (isa<TensorOp, ViewOp>(work))
      continue;
    auto equation = dyn_cast<EquationOp>(work);
    bool joins = equation && isSmall(equation, context);
    Uses own = joins ? Uses(&work, context) : Uses();
    if (!joins || own.conflictsWith(ofRun) || runs.back().size() == mostJoined)
      runs.emplace_back(), ofRun = {};
    if (joins)
      runs.back().push_back(equation), ofRun.add(own);
  }
  for (ArrayRef<EquationOp> run : runs)
    if (run.size() > 1)
      join(run, context.facts);
}

} // namespace heddle::compiler
