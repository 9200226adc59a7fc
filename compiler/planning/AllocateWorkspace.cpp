// Gives each stored temporary a place in the workspace. The workspace is a row of slots, each as
// large as its largest tenant. Tenants that live at the same time share a slot only if their sizes
// are constants, so that offsets stay short expressions. The largest choose first.

#include "compiler/analysis/Concurrency.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

namespace {

struct Lifetime {
  int first = 0, last = 0;
};

struct Tenant {
  TensorOp tensor;
  Lifetime lifetime;
  plan::Expr units;
  int64_t offset = 0;
};

struct Slot {
  plan::Expr units;
  /// In the order of their offsets.
  std::vector<Tenant> tenants;

  bool admit(Tenant tenant) {
    for (const Tenant &other : tenants) {
      if (tenant.lifetime.first > other.lifetime.last ||
          other.lifetime.first > tenant.lifetime.last)
        continue;
      std::optional<int64_t> own = tenant.units.constant(), theirs = other.units.constant();
      if (!own || !theirs)
        return false;
      if (tenant.offset + *own > other.offset)
        tenant.offset = std::max(tenant.offset, other.offset + *theirs);
      if (tenant.offset + *own > units.constant().value_or(0))
        return false;
    }
    units = max(units, tenant.units);
    tenants.insert(std::ranges::upper_bound(tenants, tenant.offset, {}, &Tenant::offset), tenant);
    return true;
  }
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
    Tenant tenant{tensor, lifetimes[tensor], unitsOf(tensor.getType())};
    if (llvm::none_of(slots, [&](Slot &slot) { return slot.admit(tenant); }))
      slots.push_back({tenant.units, {tenant}});
  }

  plan::Expr end = 0;
  for (const Slot &slot : slots) {
    for (Tenant tenant : slot.tenants)
      tenant.tensor.setOffsetAttr(
          SizeAttr::get(kernel.getContext(), end + tenant.offset * plan::workspaceAlignment));
    end = end + slot.units * plan::workspaceAlignment;
  }
  context.variant.workspaceBytes = end;
}

} // namespace heddle::compiler
