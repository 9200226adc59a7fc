#include "compiler/planning/Moves.h"

namespace heddle::compiler {

using namespace expr;

bool writesFor(Operation *writer, Operation *user) {
  DenseSet<Operation *> used;
  for (Value tensor : inputsOf(user))
    used.insert(declarationOf(tensor));
  return llvm::any_of(collect<WriteOp>(writer), [&](WriteOp write) {
    return used.contains(declarationOf(write.getTensor()));
  });
}

/// Whether `moved` may pass everything up to `place` but those that go with it.
static bool canMove(EquationOp moved, EquationOp place, ArrayRef<EquationOp> together) {
  auto [first, last] =
      moved->isBeforeInBlock(place) ? std::pair(moved, place) : std::pair(place, moved);
  for (Operation *op = first; op != last; op = op->getNextNode())
    if (!llvm::is_contained(together, op) && (writesFor(op, moved) || writesFor(moved, op)))
      return false;
  return true;
}

EquationOp findMeetingPlace(ArrayRef<EquationOp> equations) {
  for (EquationOp place : equations)
    if (llvm::all_of(equations, [&](EquationOp each) { return canMove(each, place, equations); }))
      return place;
  return nullptr;
}

void anchorTo(ReduceOp loop) {
  for (Operation &op : *loop.getBody())
    TypeSwitch<Operation *>(&op).Case<MaskOp, AccumulateOp>(
        [&](auto anchored) { anchored.getOverMutable().set(loop.getIndices().front()); });
}

} // namespace heddle::compiler
