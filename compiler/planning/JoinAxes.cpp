// One launch works along the rows of a matrix, and another sums down its columns, as the gradients
// of a norm's input and of its gain do. The first can move into the loop of the second, and the
// matrix is then read once:
//
//     total[c] = sum[r]( { write y[r, c] = f(x[r, c], sum[k](g(x[r, k]))) }  h(x[r, c]) )

#include "compiler/analysis/Context.h"
#include "compiler/analysis/Dependence.h"
#include "compiler/equations/Rewriting.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Moves.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

static bool isPlain(EquationOp equation, size_t rank) {
  return equation.getIndices().size() == rank && productsIn(equation).empty() &&
         collect<StepOp>(equation).empty() && !isUpdate(equation) &&
         llvm::all_of(collect<ReduceOp>(equation), [&](ReduceOp loop) {
           return loop->getParentOp() == equation && loop.getIndices().size() == 1 &&
                  !loop->getNumOperands() && loop.getOps<WriteOp>().empty();
         });
}

/// The indices of `rows` that are those of the loop and of the equation of `totals`, as a tensor
/// that both walk shows.
static std::optional<std::pair<Value, Value>> matchIndices(EquationOp rows, EquationOp totals) {
  auto loops = llvm::to_vector(totals.getOps<ReduceOp>());
  if (loops.size() != 1 || !isPlain(totals, 1))
    return std::nullopt;
  std::array<Value, 2> own{loops[0].getIndices()[0], totals.getIndices()[0]};
  for (auto read : loops[0].getOps<ReadOp>())
    for (Operation *user : read.getTensor().getUsers()) {
      auto other = dyn_cast<ReadOp>(user);
      if (user->getParentOp() != rows || !llvm::equal(read.getSubscripts(), own) ||
          read.getTensor().getType().getStride(1) != 1)
        continue;
      ValueRange at = other ? other.getSubscripts() : cast<WriteOp>(user).getSubscripts();
      if (llvm::all_of(at, llvm::IsaPred<BlockArgument>) && at[0] != at[1] &&
          extentOf(at[0]) == extentOf(own[0]) && extentOf(at[1]) == extentOf(own[1]))
        return std::pair(at[0], at[1]);
    }
  return std::nullopt;
}

/// One equation before `place`, or null if some read needs a point that another thread writes.
static EquationOp join(EquationOp rows, ArrayRef<EquationOp> totals, EquationOp place) {
  auto [row, column] = *matchIndices(rows, totals.front());
  Builder b(place);
  EquationOp joined = b.equation(Builder::specOf(column));
  addCovered(joined, coveredBy(rows));
  SmallVector<Type> types;
  for (EquationOp each : totals)
    llvm::append_range(types, (*each.getOps<ReduceOp>().begin()).getResultTypes());
  ReduceOp loop = b.reduction(Builder::specOf(row), types);
  IRMapping mapping;
  mapping.map(std::array{row, column}, std::array{loop.getIndices()[0], joined.getIndices()[0]});
  for (Operation &op : *rows.getBody())
    b.clone(op, mapping);

  SmallVector<Value> yielded;
  for (EquationOp each : totals) {
    addCovered(joined, coveredBy(each));
    ReduceOp own = *each.getOps<ReduceOp>().begin();
    mapping.map(each.getIndices()[0], joined.getIndices()[0]);
    mapping.map(own.getIndices()[0], loop.getIndices()[0]);
    Builder before(loop), after = Builder::atEnd(joined.getBody());
    for (Value input : inputsOf(own))
      rebuild(before, input, each, mapping);
    for (Operation &op : own.getBody()->without_terminator())
      b.clone(op, mapping);
    for (auto [result, value] : llvm::zip(own.getResults(), own.getBody()->back().getOperands())) {
      mapping.map(result, loop.getResult(yielded.size()));
      yielded.push_back(mapping.lookup(value));
    }
    for (auto write : each.getOps<WriteOp>()) {
      for (Value operand : write->getOperands())
        rebuild(after, operand, each, mapping);
      after.clone(*write, mapping);
    }
  }
  YieldOp::create(b, yielded);

  for (WriteOp write : collect<WriteOp>(joined))
    for (ReadOp read : collect<ReadOp>(joined)) {
      if (declarationOf(read.getTensor()) != declarationOf(write.getTensor()))
        continue;
      if (read.getTensor() != write.getTensor() || read->getBlock() != write->getBlock() ||
          !write->isBeforeInBlock(read) ||
          !llvm::equal(read.getSubscripts(), write.getSubscripts())) {
        joined.erase();
        return nullptr;
      }
      read.replaceAllUsesWith(write.getValue());
    }
  simplify(joined);
  return joined;
}

static void tryJoin(EquationOp rows, Context &context) {
  SmallVector<EquationOp> all{rows};
  EquationOp place;
  for (auto totals : rows->getBlock()->getOps<EquationOp>()) {
    std::optional indices = matchIndices(rows, totals);
    if (!indices || (all.size() > 1 && indices != matchIndices(rows, all[1])))
      continue;
    all.push_back(totals);
    EquationOp found = findMeetingPlace(all);
    found ? void(place = found) : all.pop_back();
  }
  if (!place)
    return;
  auto [row, column] = *matchIndices(rows, all[1]);
  Dependence dependence;
  if (!context.facts.holds(less(0, extentOf(column))) ||
      llvm::any_of(rows.getOps<ReduceOp>(),
                   [&](ReduceOp loop) {
                     return extentOf(loop.getIndices()[0]) != extentOf(column) ||
                            dependence.of(loop.getResults()).contains(column);
                   }) ||
      llvm::any_of(rows.getOps<WriteOp>(),
                   [&](WriteOp write) { return !llvm::is_contained(write.getSubscripts(), row); }))
    return;
  EquationOp joined = join(rows, ArrayRef(all).drop_front(), place);
  if (!joined)
    return;
  auto secondsOf = [&](EquationOp each) {
    return context.estimator->estimate(each, joinAxes).seconds;
  };
  double apart = llvm::sum_of(llvm::map_range(all, secondsOf), 0.0);
  for (EquationOp loser :
       Estimator::isClearlyFaster(secondsOf(joined), apart) ? ArrayRef(all) : joined)
    loser.erase();
}

void joinAxes(KernelOp kernel, Context &context) {
  // A write in a loop cannot update in place.
  auto updates = [&](WriteOp write) {
    return llvm::any_of(context.options.inPlace, [&](const plan::InPlace &pair) {
      return declarationOf(write.getTensor()).getName() == pair.output;
    });
  };
  auto isMatrix = [&](EquationOp equation) {
    return isPlain(equation, 2) && llvm::none_of(equation.getOps<WriteOp>(), updates);
  };
  for (EquationOp rows : llvm::filter_to_vector(kernel.getOps<EquationOp>(), isMatrix))
    tryJoin(rows, context);
}

} // namespace heddle::compiler
