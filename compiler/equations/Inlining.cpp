#include "compiler/equations/Inlining.h"

#include "compiler/equations/Ranks.h"

namespace heddle::compiler {

using namespace expr;

Value inlineAt(EquationOp equation, ReadOp read) {
  Builder b(read);
  IRMapping mapping;
  Value isInside;
  for (auto [index, subscript] : llvm::zip(equation.getIndices(), read.getSubscripts())) {
    if (read.getGuarded())
      isInside = b.both(isInside, b.isInRange(subscript, extentOf(index)));
    mapping.map(index, b.convert(subscript, DType::i32, /*isExact=*/true));
  }
  for (Operation &op : *equation.getBody())
    if (!isa<WriteOp>(op))
      b.clone(op, mapping)->walk([&](ReadOp inner) {
        inner.setGuarded(inner.getGuarded() || isInside);
      });
  Value value = mapping.lookup(soleWriteOf(equation).getValue());
  if (isInside)
    value = b.select(isInside, value, b.like(value, 0));
  read.replaceAllUsesWith(value);
  addCovered(read->getParentOfType<EquationOp>(), coveredBy(equation));
  read.erase();
  return value;
}

static EquationOp findElementwiseWriter(Value tensor) {
  constexpr size_t mostOperations = 100;
  auto writes = llvm::filter_to_vector(tensor.getUsers(), llvm::IsaPred<WriteOp>);
  if (writes.size() != 1 || declarationOf(tensor).getRole() != Role::Temporary)
    return nullptr;
  auto writer = cast<EquationOp>(writes.front()->getParentOp());
  bool isSimple = isa<KernelOp>(writer->getParentOp()) && writer.getOps<ReduceOp>().empty() &&
                  writer.getOps<RankOp>().empty() && !writer.getCopy() &&
                  writer.getBody()->getOperations().size() <= mostOperations;
  return isSimple ? writer : nullptr;
}

/// Such as a residual sum, which others store anyway. Inlining a chain of those would read, and so
/// keep, every term of it.
static bool gathersSharedWork(EquationOp writer, Operation *scope) {
  auto isReadElsewhere = [&](Operation *user) {
    return isa<ReadOp>(user) && !scope->isAncestor(user);
  };
  auto isLargeResult = [&](ReadOp read) {
    return declarationOf(read.getTensor()).getRole() != Role::Input &&
           read.getSubscripts().size() >= writer.getIndices().size();
  };
  return llvm::any_of(soleWriteOf(writer).getTensor().getUsers(), isReadElsewhere) &&
         llvm::count_if(writer.getOps<ReadOp>(), isLargeResult) > 2;
}

void inlineElementwise(Operation *scope, Value except) {
  constexpr int mostInlined = 64;
  auto inlineOne = [&] {
    for (ReadOp read : collect<ReadOp>(scope)) {
      EquationOp writer = findElementwiseWriter(read.getTensor());
      auto reader = read->getParentOfType<EquationOp>();
      // A table that a reduction reads at every point is worth computing once.
      if (!writer || read.getTensor() == except || gathersSharedWork(writer, scope) ||
          (read->getParentOp() != reader &&
           writer.getIndices().size() <= reader.getIndices().size()))
        continue;
      inlineAt(writer, read);
      if (soleWriteOf(writer).getTensor().hasOneUse())
        writer.erase();
      simplify(reader);
      return true;
    }
    return false;
  };
  for (int count = 0; count < mostInlined && inlineOne();)
    ++count;
}

Value skipSoleCopy(Value tensor) {
  auto reads = llvm::filter_to_vector(tensor.getUsers(), llvm::IsaPred<ReadOp>);
  auto copy = reads.size() == 1 ? dyn_cast<EquationOp>(reads.front()->getParentOp()) : nullptr;
  if (!copy || !isa<KernelOp>(copy->getParentOp()) ||
      declarationOf(tensor).getRole() != Role::Temporary)
    return tensor;
  auto read = cast<ReadOp>(reads.front());
  WriteOp write = soleWriteOf(copy);
  if (write.getValue() != read || !llvm::equal(read.getSubscripts(), write.getSubscripts()) ||
      read.getTensor().getType().getShape() != write.getTensor().getType().getShape())
    return tensor;
  Value target = write.getTensor();
  copy.erase();
  return target;
}

void settleHelpers(RecurrenceOp recurrence, const DenseSet<Value> &members) {
  for (auto equation : llvm::to_vector(recurrence.getOps<EquationOp>())) {
    Value tensor = soleWriteOf(equation).getTensor();
    simplify(equation);
    if (members.contains(tensor))
      continue;
    if (llvm::none_of(inputsOf(equation), [&](Value input) { return members.contains(input); })) {
      equation->moveBefore(recurrence);
      continue;
    }
    llvm::for_each(collect<RankOp>(equation), countRank);
    for (Operation *user : llvm::to_vector(tensor.getUsers()))
      if (auto read = dyn_cast<ReadOp>(user))
        inlineAt(equation, read);
    equation.erase();
  }
}

} // namespace heddle::compiler
