// Gives each stored temporary a place in the workspace. The workspace is a row of slots, each as
// large as its largest tenant, and a temporary takes over a slot whose last reader has run.

#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

namespace {

struct Lifetime {
  int first = 0, last = 0;
};

struct Slot {
  plan::Expr units;
  int busyUntil = -1;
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
  for (auto [launch, work] : numberLoops(kernel))
    for (Value input : inputsOf(work))
      if (TensorOp tensor = declarationOf(input); tensor.getRole() == Role::Temporary)
        lifetimes.try_emplace(tensor, Lifetime{static_cast<int>(launch), 0}).first->second.last =
            launch;

  std::vector<Slot> slots;
  for (auto [op, lifetime] : lifetimes) {
    auto tensor = cast<TensorOp>(op);
    plan::Expr units = unitsOf(tensor.getType());
    Slot *best = nullptr;
    auto misfit = [&](const Slot *slot) {
      return std::abs(context.facts.estimate(slot->units - units));
    };
    for (Slot &slot : slots)
      if (slot.busyUntil < lifetime.first && (!best || misfit(&slot) < misfit(best)))
        best = &slot;
    if (!best)
      best = &slots.emplace_back(Slot{units});
    best->units = max(best->units, units);
    best->busyUntil = lifetime.last;
    best->tenants.push_back(tensor);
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
