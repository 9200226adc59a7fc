// The part of `fuse-equations` that joins launches: side by side where they read the same tensor,
// and one behind the other where the second only passes over what the first has stored.

#include "compiler/planning/Fuser.h"

#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

SmallVector<std::pair<EquationOp, Reads>> findReaders(Value tensor) {
  MapVector<EquationOp, Reads> byLaunch;
  for (Operation *user : tensor.getUsers())
    if (auto read = dyn_cast<ReadOp>(user); read && !isSettled(read))
      byLaunch[launchOf(read)].push_back(read);
  SmallVector<std::pair<EquationOp, Reads>> readers(byLaunch.begin(), byLaunch.end());
  llvm::sort(readers, [](auto &a, auto &b) { return a.first->isBeforeInBlock(b.first); });
  return readers;
}

bool readsWhatWrites(EquationOp reader, EquationOp writer) {
  return llvm::any_of(writer.getOps<WriteOp>(), [&](WriteOp write) {
    return llvm::any_of(write.getTensor().getUsers(),
                        [&](Operation *user) { return reader->isAncestor(user); });
  });
}

/// Makes one launch of two, if two reads of a tensor show how their indices correspond.
bool Fuser::tryMerge(ReadOp a, ReadOp b) {
  auto weight = [](ReadOp read) {
    return std::pair(launchOf(read).getIndices().size(), hasLoop(launchOf(read)));
  };
  if (weight(a) < weight(b))
    std::swap(a, b);
  EquationOp large = launchOf(a), small = launchOf(b);
  for (EquationOp launch : {large, small})
    for (auto write : launch.getOps<WriteOp>())
      if (decisions.apart.contains(nameOfTensor(write.getTensor())))
        return false;
  IRMapping mapping;
  ValueSet missing(llvm::from_range, large.getIndices());
  auto isIndexOf = [](Value value, EquationOp launch) {
    return llvm::is_contained(launch.getIndices(), value);
  };
  for (auto [x, y] : llvm::zip(a.getSubscripts(), b.getSubscripts()))
    if (isIndexOf(x, large) && isIndexOf(y, small) && extentOf(x) == extentOf(y) &&
        !mapping.contains(y) && missing.remove(x))
      mapping.map(y, x);
  // Two launches that both hold an index may name it only in what they write.
  if (held[small].size() == 1 && held[large].size() == 1 && !mapping.contains(held[small][0]) &&
      extentOf(held[small][0]) == extentOf(held[large][0]) && missing.remove(held[large][0]))
    mapping.map(held[small][0], held[large][0]);
  if (mapping.getValueMap().size() != small.getIndices().size() ||
      (!missing.empty() && (isUpdate(small) || isUpdate(large))))
    return false;
  // Elementwise work can join a reduction along its rows, by holding them.
  bool startsHolding = hasLoop(small) && !hasLoop(large);
  auto runsAlongRow = [&](ReduceOp loop) {
    return loop.getIndices().size() == 1 && extentOf(loop.getIndices()[0]) == extentOf(missing[0]);
  };
  if (startsHolding && (missing.size() != 1 || missing[0] != large.getIndices().back() ||
                        !llvm::all_of(small.getOps<ReduceOp>(), runsAlongRow) ||
                        !whyNotHeld(large, missing, small).empty()))
    return false;
  if (hasLoop(small) && hasLoop(large) &&
      (!llvm::set_is_subset(missing, held[large]) ||
       (!productsIn(small).empty() && held[small].empty())))
    return false;
  if (!llvm::all_of(held[small], [&](Value i) { return held[large].contains(mapping.lookup(i)); }))
    return false;

  auto [first, last] =
      small->isBeforeInBlock(large) ? std::pair(small, large) : std::pair(large, small);
  bool firstCanWait = true, lastCanHurry = true;
  for (Operation *op = first; op != last; op = op->getNextNode())
    if (isSettledWork(op)) {
      return false;
    } else if (auto between = dyn_cast<EquationOp>(op)) {
      firstCanWait &= between == first || !readsWhatWrites(between, first);
      lastCanHurry &= !readsWhatWrites(last, between);
    }
  if (readsWhatWrites(last, first) || !(firstCanWait || lastCanHurry) ||
      !llvm::all_of(missing, [&](Value index) { return facts.holds(less(0, extentOf(index))); }))
    return false;
  if (large != (firstCanWait ? last : first))
    large->moveBefore(small);
  Builder builder = Builder::atEnd(large.getBody());
  for (Operation &op : *small.getBody())
    builder.clone(op, mapping);
  addCovered(large, coveredBy(small));
  held.erase(small);
  if (startsHolding)
    held[large].insert_range(missing);
  small.erase();
  simplify(large);
  return true;
}

/// Elementwise work on a tensor that is stored anyway can be done where that is written.
void Fuser::tryAppend(EquationOp launch) {
  auto reads = llvm::to_vector(launch.getOps<ReadOp>());
  auto isWhole = [&](ReadOp read) {
    return read.getSubscripts().size() >= launch.getIndices().size();
  };
  if (hasLoop(launch) || isUpdate(launch) || launch.getCopy() ||
      llvm::count_if(reads, isWhole) != 1)
    return;
  ReadOp read = *llvm::find_if(reads, isWhole);
  auto writes = llvm::filter_to_vector(read.getTensor().getUsers(), llvm::IsaPred<WriteOp>);
  if (writes.size() != 1 || isSettled(writes[0]) ||
      !llvm::equal(read.getSubscripts(), launch.getIndices()))
    return;
  auto write = cast<WriteOp>(writes[0]);
  EquationOp writer = launchOf(write);
  auto isApart = [&](WriteOp each) {
    return decisions.apart.contains(nameOfTensor(each.getTensor()));
  };
  auto isLater = [&](ReadOp other) {
    return other != read && llvm::any_of(other.getTensor().getUsers(), [&](Operation *user) {
             return isa<WriteOp>(user) &&
                    !launch->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(writer);
           });
  };
  bool isStoredAnyway = declarationOf(read.getTensor()).getRole() == Role::Output ||
                        llvm::range_size(read.getTensor().getUsers()) > 2;
  if (!isStoredAnyway || isUpdate(writer) || writer.getCopy() || isApart(write) ||
      llvm::any_of(launch.getOps<WriteOp>(), isApart) || llvm::any_of(reads, isLater) ||
      !llvm::equal(write.getSubscripts(), writer.getIndices()) ||
      writer.getExtents() != launch.getExtents())
    return;

  IRMapping mapping;
  mapping.map(launch.getIndices(), writer.getIndices());
  mapping.map(read.getResult(), write.getValue());
  Builder b = Builder::atEnd(writer.getBody());
  for (Operation &op : *launch.getBody())
    if (&op != read)
      b.clone(op, mapping);
  addCovered(writer, coveredBy(launch));
  held.erase(launch);
  launch.erase();
  simplify(writer);
}

/// Launches that read the same tensor at the same points can read it once.
void Fuser::mergeNeighbours(KernelOp kernel) {
  constexpr size_t mostWrites = 8;
  auto isOpen = [&](EquationOp launch) {
    return productsIn(launch).empty() && llvm::range_size(launch.getOps<WriteOp>()) < mostWrites;
  };
  for (auto tensor : kernel.getOps<TensorOp>())
    for (size_t next = 1;;) {
      auto readers = findReaders(tensor);
      if (next >= readers.size())
        break;
      auto &[x, xReads] = readers[next - 1];
      auto &[y, yReads] = readers[next];
      // A small launch that rides along would be repeated for each point of a much larger one.
      bool isAlike = x.getIndices().size() == y.getIndices().size() || hasLoop(x) || hasLoop(y);
      auto pick = [](Reads &reads) {
        auto *outer =
            llvm::find_if(reads, [](ReadOp read) { return isa<EquationOp>(read->getParentOp()); });
        return outer == reads.end() ? reads.front() : *outer;
      };
      if (!isAlike || !isOpen(x) || !isOpen(y) || !tryMerge(pick(xReads), pick(yReads)))
        ++next;
    }
}

} // namespace heddle::compiler
