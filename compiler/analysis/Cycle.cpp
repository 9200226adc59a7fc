#include "compiler/analysis/Cycle.h"

namespace heddle::compiler {

using namespace expr;
using plan::Expr;

static Expr magnitudeOf(Value value, int depth) {
  constexpr int deepest = 6;
  constexpr int64_t huge = int64_t(1) << 31;
  if (isFloat(dtypeOf(value)))
    return huge;
  if (isa<BlockArgument>(value))
    return extentOf(value);
  if (std::optional<Expr> size = sizeOf(value))
    return min(max(*size, -max(*size, -huge)), huge);
  auto [low, high] = integerRange(dtypeOf(value));
  Expr any = high >= huge ? huge : std::max(-low, high);
  Operation *op = value.getDefiningOp();
  if (depth > deepest || !isa<ApplyOp, CastOp>(op))
    return any;
  auto of = [&](size_t operand) { return magnitudeOf(op->getOperand(operand), depth + 1); };
  if (isa<CastOp>(op))
    return min(of(0), any);
  using enum Function;
  switch (cast<ApplyOp>(op).getFunction()) {
  case Add:
  case Sub:
    return min(of(0) + of(1), any);
  case Mul:
    return min(of(0) * of(1), any);
  case Neg:
  case Abs:
    return of(0);
  case Min:
  case Max:
    return max(of(0), of(1));
  case Select:
    return max(of(1), of(2));
  default:
    return any;
  }
}

Expr magnitudeOf(Value value) { return magnitudeOf(value, 0); }

Cycle::Cycle(RecurrenceOp op) : op(op), sweeps(op.getSweeps()) {
  for (auto equation : op.getOps<EquationOp>()) {
    if (op.getWavefront() && equation.getIndices().size() < extents.size()) {
      readers.push_back(equation);
      continue;
    }
    for (auto [d, index] : llvm::enumerate(equation.getIndices()))
      if (d == extents.size())
        extents.push_back(extentOf(index));
      else if (extents[d] != extentOf(index))
        extents[d] = max(extents[d], extentOf(index));
    writers[soleWriteOf(equation).getTensor()] = members.size();
    members.push_back(equation);
  }
  for (EquationOp member : members)
    for (ReadOp read : collect<ReadOp>(member))
      if (memberOf(read.getTensor()))
        reads.push_back(read);
  for (auto [d, isDown] : llvm::zip(sweeps, op.getDescending()))
    if (isDown)
      descending.insert(d);
  for (int d : llvm::seq(rank()))
    if (!llvm::is_contained(sweeps, d))
      parallel.push_back(d);
}

std::optional<int> Cycle::memberOf(Value tensor) const {
  auto found = writers.find(tensor);
  return found == writers.end() ? std::nullopt : std::optional(found->second);
}

bool Cycle::isNeededOutside(int member) const {
  Value tensor = tensorOf(member);
  return declarationOf(tensor).getRole() == Role::Output ||
         llvm::any_of(tensor.getUsers(), [&](Operation *user) { return !op->isAncestor(user); });
}

std::optional<int64_t> Cycle::stepsBack(ReadOp read, int dimension) const {
  std::optional<Shift> shift = shiftOf(read.getSubscripts()[dimension]);
  if (!shift || shift->index != read->getParentOfType<EquationOp>().getIndices()[dimension])
    return std::nullopt;
  return (isDescending(dimension) ? shift->offset : -shift->offset).constant();
}

bool Cycle::isPrivate(int dimension) const {
  return llvm::all_of(reads, [&](ReadOp read) { return stepsBack(read, dimension) == 0; });
}

bool Cycle::staysInStep(ReadOp read) const {
  return llvm::all_of(sweeps, [&](int d) { return stepsBack(read, d) == 0; });
}

bool Cycle::isPointwise() const {
  auto hasRank = [&](EquationOp member) { return std::ssize(member.getIndices()) == rank(); };
  return llvm::all_of(members, hasRank) && llvm::all_of(reads, [&](ReadOp read) {
           return !staysInStep(read) ||
                  llvm::all_of(parallel, [&](int d) { return stepsBack(read, d) == 0; });
         });
}

bool Cycle::staysInPart(ReadOp read) const {
  Value reader = soleWriteOf(read->getParentOfType<EquationOp>()).getTensor();
  return writers.lookup(reader) / membersPerPart ==
         writers.lookup(read.getTensor()) / membersPerPart;
}

bool Cycle::isWavefront() const {
  constexpr int64_t longestStep = 4;
  constexpr size_t mostMembers = 8, mostOperations = 200;
  auto isSimple = [&](EquationOp member) {
    return member.getExtents() == EquationOp(members.front()).getExtents() &&
           member.getOps<ReduceOp>().empty();
  };
  auto isShort = [&](ReadOp read) {
    return llvm::all_of(sweeps, [&](int d) {
      int64_t steps = stepsBack(read, d).value_or(-1);
      return 0 <= steps && steps <= longestStep;
    });
  };
  size_t operations = 0;
  for (EquationOp member : members)
    operations += collect<ApplyOp>(member).size();
  return sweeps.size() == 2 && members.size() <= mostMembers && operations <= mostOperations &&
         llvm::all_of(members, isSimple) && llvm::all_of(reads, isShort) &&
         llvm::all_of(parallel, [&](int d) { return isPrivate(d); });
}

plan::Expr productOf(ArrayRef<plan::Expr> factors) {
  return std::accumulate(factors.begin(), factors.end(), plan::Expr(1), std::multiplies());
}

} // namespace heddle::compiler
