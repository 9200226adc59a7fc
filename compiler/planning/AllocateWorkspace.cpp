// Gives each stored temporary a place in the workspace. The workspace is a row of slots, each as
// large as its largest tenant, and its tenants never live at the same time. The largest choose
// first.

#include "compiler/analysis/Concurrency.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

namespace {

struct Lifetime {
  int first = 0, last = 0;
};

struct Slot {
  plan::Expr units;

  SmallVector<TensorOp> tenants;
};

} // namespace

/// In units of the workspace's alignment.
static plan::Expr unitsOf(TensorType type) {
  plan::Expr bits = type.getRank() ? type.getSize(0) * type.getStrideBits(0)
                                   : storageBits(dtypeOf(type.getElementType()));
  // Never empty, since a tensor map needs an address.
  return max(ceilDiv(bits, 8 * plan::workspaceAlignment), 1);
}

void allocateWorkspace(KernelOp kernel, Context &context) {
  MapVector<Operation *, Lifetime> lifetimes;
  for (auto [launch, group] : findGroups(kernel, context))
    for (Value input : inputsOf(launch))
      if (TensorOp tensor = declarationOf(input); tensor.getRole() == Role::Temporary)
        lifetimes.try_emplace(tensor, Lifetime{static_cast<int>(group), 0}).first->second.last =
            group;

  std::vector<Slot> slots;
  auto tensors = llvm::map_to_vector(lifetimes.keys(), llvm::CastTo<TensorOp>);
  DenseMap<Operation *, double> sizes;
  for (TensorOp tensor : tensors)
    sizes[tensor] = context.facts.estimate(unitsOf(tensor.getType()));
  llvm::stable_sort(tensors, [&](TensorOp x, TensorOp y) { return sizes[x] > sizes[y]; });
  for (TensorOp tensor : tensors) {
    auto overlaps = [&, own = lifetimes[tensor]](TensorOp other) {
      return own.first <= lifetimes[other].last && lifetimes[other].first <= own.last;
    };
    auto free = llvm::find_if(
        slots, [&](const Slot &slot) { return llvm::none_of(slot.tenants, overlaps); });
    Slot &slot = free == slots.end() ? slots.emplace_back(Slot{unitsOf(tensor.getType())}) : *free;
    slot.units = max(slot.units, unitsOf(tensor.getType()));
    slot.tenants.push_back(tensor);
  }

  plan::Expr end = 0;
  for (const Slot &slot : slots) {
    for (TensorOp tensor : slot.tenants)
      tensor.setOffsetAttr(SizeAttr::get(kernel.getContext(), end));
    end = end + slot.units * plan::workspaceAlignment;
  }
  context.variant.workspaceBytes = end;
}

} // namespace heddle::compiler
